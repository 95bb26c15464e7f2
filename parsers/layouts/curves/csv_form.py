"""CSV with a column for each curve, as Lightning writes it or as a spreadsheet saves it again."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.curves.logged import Logged
from probe_tui.parsers.layouts.curves.names import names_a_curve, step_name
from probe_tui.parsers.layouts.curves.records import BATCH, Collector
from probe_tui.parsers.text import read_lines

_LINES_BEFORE_HEADER = 20
_LONGEST_NAME = 200
_DOWNLOADED = ["Wall time", "Step", "Value"]  # from TensorBoard's page. The file's name has the tag
_OF_TENSORS = {"vpp_stage", "param_name"}  # msprobe's tables have a line for each tensor of a step


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def is_csv(head: str) -> bool:
    return _find_header(enumerate(head.splitlines(), 1)) is not None


def _find_header(lines: Iterator[tuple[int, str]]) -> _Header | None:
    for number, line in islice(lines, _LINES_BEFORE_HEADER):
        delimiter = max(",;\t|", key=line.count)
        names = [name.strip() for name in _cells(line, delimiter)]
        if _OF_TENSORS.intersection(names):
            return None
        is_short = max(map(len, names), default=0) <= _LONGEST_NAME and "{" not in line
        if names == _DOWNLOADED or (is_short and step_name(names) and names_a_curve(names)):
            return _Header(number, delimiter, names)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    """A line at a time, so that a lost quote costs one row."""
    if '"' not in line:
        return line.rstrip("\n").split(delimiter)
    try:
        return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def read_csv(path: Path, logged: Logged) -> None:
    lines = enumerate(read_lines(path), 1)
    if (header := _find_header(lines)) is None:
        raise DumpError("no heading row with a step and a loss")
    names = (
        [*_DOWNLOADED[:2], path.stem.rpartition("-tag-")[2]] if header.names == _DOWNLOADED else header.names
    )
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise DumpError(f"two columns are headed {twice[0]}")
    collector = Collector(logged)
    rows = _rows(lines, header, logged, collector)
    while batch := list(islice(rows, BATCH)):
        places, cells = zip(*batch, strict=True)
        columns: dict[str, Sequence[str]] = dict(zip(names, zip(*cells, strict=True), strict=True))
        columns.pop("", None)
        if header.delimiter != ",":
            columns = {name: _with_decimal_points(column) for name, column in columns.items()}
        collector.add_columns(places, columns)
    collector.finish()


def _rows(
    lines: Iterator[tuple[int, str]], header: _Header, logged: Logged, collector: Collector
) -> Iterator[tuple[int, list[str]]]:
    width = len(header.names)
    for number, line in lines:
        cells = _cells(line, header.delimiter)
        if len(cells) == width and line[-1] == "\n":
            if cells != header.names:  # a resumed run may write it again
                yield number, cells
        elif not "".join(cells).strip():
            continue
        elif line[-1] != "\n":  # its last number may lack digits
            logged.note_cut(logged.source)
        else:
            collector.reject(number, f"{len(cells)} cells under {width} headings")


def _with_decimal_points(column: Sequence[str]) -> Sequence[str]:
    """Beside decimal points, a comma may separate thousands. It then stays, and is reported."""
    text = "\n".join(column)
    return column if "." in text else text.replace(",", ".").split("\n")
