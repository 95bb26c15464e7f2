"""JSON lines, and one JSON document: the Trainer's `trainer_state.json`, or a list of records."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jiter

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.curves.logged import Logged
from probe_tui.parsers.layouts.curves.names import names_a_curve, step_name
from probe_tui.parsers.layouts.curves.records import Collector
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.text import read_json, read_lines

STATE_FILE = "trainer_state.json"
_HISTORY = "log_history"
_KEY = re.compile(r'"([^"\n]{1,80})"\s*:')
_RECORD_LINE = re.compile(r'^[ \t]*\{ *".*', re.MULTILINE)
_STATE = re.compile(rf'\s*\{{[^\[]*"{_HISTORY}"\s*:\s*\[')


def is_document(head: str) -> bool:
    return bool(_STATE.match(head) or (re.match(r"\s*\[\s*\{", head) and _has_curves(head)))


def is_lines(head: str) -> bool:
    return _has_curves("\n".join(_RECORD_LINE.findall(head)))


def _has_curves(text: str) -> bool:
    names = list(dict.fromkeys(_KEY.findall(text)))
    return bool(step_name(names)) and names_a_curve(names)


def read_document(path: Path, logged: Logged) -> None:
    try:
        records = _history(read_json(path))
    except DumpError as error:
        # The last of what can be read may be cut within a number.
        if not (records := _history(read_json(path, may_be_cut=True))[:-1]):
            raise
        logged.is_cut = True
        logged.notices.append(
            LossNotice(f"{logged.source}: {error}; its first {len(records):,} records are read")
        )
    collector = Collector(logged, "record")
    collector.add_records((at, it) for at, it in enumerate(records, 1) if isinstance(it, dict))
    collector.finish()


def _history(content: Any) -> list[Any]:
    history = content.get(_HISTORY) if isinstance(content, dict) else content
    return history if isinstance(history, list) else []


def read_json_lines(path: Path, logged: Logged) -> None:
    collector = Collector(logged)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(read_lines(path), 1):
            try:
                record = jiter.from_json(line.encode(), allow_inf_nan=True)
            except ValueError as error:
                if not line.endswith("\n") and line.strip():
                    logged.note_cut(logged.source)
                elif "{" in line or "}" in line:  # any other line is something that the script printed
                    collector.reject(number, str(error).partition(" at line")[0])
                continue
            if isinstance(record, dict):
                yield number, record

    collector.add_records(records())
    collector.finish()
