"""The Trainer's stdout: `{'loss': '3.895', 'grad_norm': '1.266', 'epoch': '0.02'}`. It has no steps."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from probe_tui.parsers.layouts.curves.logged import MAX_STEP, Logged
from probe_tui.parsers.layouts.curves.names import step_name
from probe_tui.parsers.layouts.curves.records import Collector
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.text import read_lines

_START = re.compile(r"\{'(?:loss|eval_\w*loss|train_runtime)': ")
_FIELD = re.compile(r"'([^']+)': '?([^,'}]*)")
_CLOSING = ("train_runtime", "train_steps_per_second", "epoch")
_EXACT_WITHIN = 0.05


def is_log(head: str) -> bool:
    return _START.search(head) is not None


def read_log(path: Path, logged: Logged) -> None:
    """Reads it with line numbers as steps, and then works the steps out."""
    collector, has_steps = Collector(logged), None

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        nonlocal has_steps
        for number, line in enumerate(read_lines(path), 1):
            if (found := _START.search(line)) and (end := line.find("}", found.end())) > 0:
                record: dict[str, Any] = dict(_FIELD.findall(line, found.start(), end))
                if has_steps is None:  # some tools on top of the Trainer add them
                    has_steps = step_name(list(record)) is not None
                yield number, record if has_steps else record | {"global_step": number}
            elif line[-1] != "\n" and "{" in line:
                logged.note_cut(logged.source)
            elif found or "'epoch': " in line:
                collector.reject(number, "its record has no start or no end")

    collector.add_records(records())
    collector.finish()
    if not has_steps and logged.pieces:
        _number_steps(logged)


def _number_steps(logged: Logged) -> None:
    columns = {name: logged.column(name) for name in logged.pieces}
    lines = columns.get("loss", next(iter(columns.values())))[0]
    epochs = _at(lines, *columns["epoch"]) if "epoch" in columns else np.zeros(len(lines))
    counts, epochs_per_line = _count_lines(epochs, logged)
    interval = _logging_steps(columns, lines, counts, epochs_per_line)
    logged.counts_lines = interval is None
    logged.pieces.clear()
    for name, (own_lines, values) in columns.items():  # an evaluation follows the line of its step
        logged.add(name, _at(own_lines, lines, counts * (interval or 1)), values)
    if epochs_per_line:  # more exact than the last of them
        logged.pieces["epoch"] = [(counts[-1:] * (interval or 1), counts[-1:] * epochs_per_line)]


def _at(wanted: Array, lines: Array, values: Array) -> Array:
    """The value of the last line up to each that is wanted."""
    found: Array = values[np.maximum(np.searchsorted(lines, wanted, "right") - 1, 0)]
    return found


def _count_lines(epochs: Array, logged: Logged) -> tuple[Array, float]:
    """Each line's number in a run that was never interrupted, and the epochs from one line to the next."""
    rises = np.diff(epochs, prepend=0)
    forward = rises[1:][rises[1:] >= 0] if len(rises) > 1 else rises
    if not (forward > 0).any() or not 0 <= epochs.min() <= epochs.max() < MAX_STEP:
        return np.arange(1, len(epochs) + 1), 0.0
    usual = float(np.median(forward))
    is_usual = np.abs(forward - usual) < usual / 2
    # Epochs have four digits, or two decimals, so in a long run they no longer tell lines apart.
    is_fine = is_usual.mean() > 1 - _EXACT_WITHIN and (forward > 0).all()
    per_line = float(forward[is_usual].mean() if is_fine else forward.mean())
    moves = np.rint(np.clip(rises / per_line, -len(rises), 1e6)).astype(np.int64)
    if not is_fine:
        moves[1:][rises[1:] >= 0] = 1
        moves[0] = moves[0] if epochs[0] > forward.max() else 1
        if (rises < 0).any() or moves[0] > 1:
            logged.notices.append(
                LossNotice(f"{logged.source}: its epochs are too coarse to place the resumed steps exactly")
            )
    return np.maximum(np.cumsum(moves), 0), per_line


def _logging_steps(
    columns: dict[str, tuple[Array, Array]], lines: Array, counts: Array, epochs_per_line: float
) -> int | None:
    """The closing record of a run that started at step 1 tells how many steps it made."""
    if not epochs_per_line or counts[0] > 1 or not all(name in columns for name in _CLOSING):
        return None
    closing = columns[_CLOSING[0]][0][:1]
    if (np.diff(counts[lines < closing]) <= 0).any():
        return None
    seconds, speed, epoch = (float(_at(closing, *columns[name])[0]) for name in _CLOSING)
    interval = seconds * speed * epochs_per_line / epoch if epoch > 0 else 0
    is_whole = 0.5 < interval < 1e6 and abs(interval / round(interval) - 1) < _EXACT_WITHIN
    return round(interval) if is_whole else None
