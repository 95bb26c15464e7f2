"""The index of a dump: a header, then a line of JSON for each value, in the order of the calls."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jiter

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.text import read_lines

INDEX = "probe-dump.jsonl"
FORMAT_NAME, VERSION = "probe-tui dump", 1
_ARRAY_FILE = re.compile(r"[0-9]{6,}-[\w.-]*\.npy", re.ASCII)
_KINDS: tuple[dict[str, Any], ...] = (
    {"file": str, "dtype": str, "shape": list},
    {"value": bool | int | float | str},
    {"object": str},
)


def array_file(number: int, name: str) -> str:
    """The number makes it unique. The rest only helps a person to find it."""
    return f"{number:06}-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:80]}.npy"


def array_files(folder: Path) -> set[str]:
    return set(filter(_ARRAY_FILE.fullmatch, os.listdir(folder)))  # noqa: PTH208


def read_index(folder: Path) -> Iterator[dict[str, Any]]:
    """The entries up to the first that is damaged, at which it raises DumpError."""
    lines = ((number, line) for number, line in enumerate(read_lines(folder / INDEX), 1) if line.strip())
    header = _parse(*next(lines, (1, "{}")))
    if header.get("format") != FORMAT_NAME:
        raise DumpError("it does not start with the header that probe_tui.dump writes")
    if header.get("version") != VERSION:
        raise DumpError(f"it has version {header.get('version')!r}, and not {VERSION}; upgrade probe-tui")
    for number, line in lines:
        entry = _parse(number, line)
        kinds = [kind for kind in _KINDS if not kind.keys().isdisjoint(entry)]
        fields = {"name": str, **kinds[0]} if len(kinds) == 1 else {}
        if not fields or not all(isinstance(entry.get(field), kind) for field, kind in fields.items()):
            raise DumpError(f"line {number} does not describe a value")
        if "file" in entry and not _ARRAY_FILE.fullmatch(entry["file"]):
            raise DumpError(f"line {number} names {entry['file']!r}, which is no array file of this dump")
        yield entry


def _parse(number: int, line: str) -> dict[str, Any]:
    try:
        entry = jiter.from_json(line.encode(), allow_inf_nan=True)
    except ValueError:
        entry = None
    if not isinstance(entry, dict):
        raise DumpError(f"line {number} is damaged or cut off")
    return entry
