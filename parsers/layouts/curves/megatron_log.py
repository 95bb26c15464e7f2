"""Megatron's stdout: `iteration 25/5000 | learning rate: 1.638E-08 | lm loss: 1.086954E+01 | ...`."""

import re
from collections.abc import Iterator
from pathlib import Path

from probe_tui.parsers.layouts.curves.logged import Logged
from probe_tui.parsers.layouts.curves.records import Collector
from probe_tui.parsers.text import read_lines

_TRAINING = re.compile(r"iteration\s+([0-9]+)/\s*[0-9]+\s*\|")
_VALIDATION = re.compile(r"validation loss at iteration\s+([0-9]+)\s*\|")
_FIELD = re.compile(r" ?([^|:]{1,200}):([^|]{0,200})\|")
_NAN_COUNT = "number of nan iterations"


def is_log(head: str) -> bool:
    return _TRAINING.search(head) is not None


def read_log(path: Path, logged: Logged) -> None:
    collector = Collector(logged)
    collector.add_records(_records(path, logged, collector))
    collector.finish()


def _records(path: Path, logged: Logged, collector: Collector) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in enumerate(read_lines(path), 1):
        if not (found := _TRAINING.search(line) or _VALIDATION.search(line)):
            if line[-1] != "\n" and "iteration" in line:
                logged.note_cut(logged.source)
            continue
        is_whole = line.rstrip().endswith("|")  # a bar ends each field
        if line[-1] != "\n" and not (is_whole and _NAN_COUNT in line):
            logged.note_cut(logged.source)
            continue
        if not is_whole and ":" in line.rpartition("|")[2]:
            collector.reject(number, "its last field has no end")
        record = dict(_FIELD.findall(line, found.end()))
        if found.re is _VALIDATION:
            record = {f"eval {name[:-6]}": it for name, it in record.items() if name.endswith(" value")}
        elif record.get(_NAN_COUNT, "").strip() not in ("", "0"):
            record.setdefault("lm loss", "nan")  # Megatron leaves such a loss out of the line
        record["iteration"] = found[1]
        yield number, record
