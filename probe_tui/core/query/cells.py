"""The public columns, as plain Python values for showing and as arrays for filtering and sorting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probe_tui.core.query.notes import notes
from probe_tui.core.query.ratios import describe_marks, marks, ratio
from probe_tui.core.table.column_types import TextColumn
from probe_tui.core.table.columns import COUNTS, ENUMS, Verdict, label, of_both
from probe_tui.core.table.schema import SCHEMA
from probe_tui.core.table.table import Side, Table
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.dtypes import is_integer
from probe_tui.parsers.model.lazy import Array

Cell = str | int | float | bool | None

STORED_TEXTS = frozenset(name for name, column in SCHEMA.items() if isinstance(column, TextColumn))
COMPOSED_TEXTS = frozenset(("note", "marks", *of_both("source")))
_INTEGER_WITH = {
    "max_abs": ("golden", "test"),
    **{name: (name.partition("_")[0],) for name in of_both("min", "max")},
}


def is_text(name: str) -> bool:
    return name in STORED_TEXTS or name in COMPOSED_TEXTS or name in ENUMS


def numbers(table: Table, name: str, rows: Array | slice = slice(None)) -> Array:
    """A numeric column as floats, with NaN where it is empty."""
    if name.startswith("ratio_"):
        return ratio(table, name.removeprefix("ratio_"), rows)
    values = table.column(name)[rows].astype(np.float64, copy=False)
    if name == "error":  # the finite elements, or the statistics, may well agree
        values = np.where(table.failing[rows] & (values == 0), np.nan, values)
        return np.where(
            (table.verdict[rows] == Verdict.NONFINITE) & table.nonfinite_differs[rows], np.inf, values
        )
    return np.where(values < 0, np.nan, values) if name in ("step", "rank") else values


def cell(table: Table, name: str, row: int) -> Cell:
    value: Cell = cells(table, name, [row])[0]
    return value


def cells(table: Table, name: str, rows: Sequence[int] | Array) -> list[Any]:
    """Some rows of one column. An empty number is None, and an empty text is ""."""
    return coded_cells(table, name, np.asarray(rows, np.int64)).tolist()


def coded_cells(table: Table, name: str, rows: Array) -> Coded[Any]:
    """The same, with a value that recurs held once, where that is cheap to tell."""
    if name in STORED_TEXTS:
        stored: Coded[str] = table.column(name)
        return stored.take(rows)
    if name in ENUMS:
        return Coded(table.column(name)[rows], [label(member) for member in ENUMS[name]])
    if name == "failing":
        return Coded(table.failing[rows].astype(np.uint8), (False, True))
    if name == "note":
        return Coded.of(notes(table, rows), "")
    if name == "marks":
        return Coded.of(map(describe_marks, marks(table, rows).tolist()), "")
    if name.endswith("_source"):
        return Coded.listed(_sources(table.golden if name == "golden_source" else table.test, rows), "")
    figures = numbers(table, name, rows)
    known = ~np.isnan(figures)
    codes, figures = np.cumsum(known) * known, figures[known]
    if name in _INTEGER_WITH:
        values = figures.tolist()
        _restore_integers(table, name, rows[known], values)
        return Coded(codes, [None, *values])
    if len(figures) > 1:
        # By their bits, since 0.0 equals -0.0.
        bits, places = np.unique(figures.view(np.int64), return_inverse=True)
        codes[known], figures = places + 1, bits.view(np.float64)
    is_count = name in COUNTS or name in ("step", "rank")
    return Coded(codes, [None, *(map(int, figures.tolist()) if is_count else figures.tolist())])


def _sources(side: Side, rows: Array) -> list[str]:
    parts = zip(
        side.folder.take(rows).tolist(), side.file.take(rows).tolist(), side.line[rows].tolist(), strict=True
    )
    return [f"{folder}{file}:{line}" if line else folder + file for folder, file, line in parts]


def _restore_integers(table: Table, name: str, rows: Array, values: list[Any]) -> None:
    whole = np.ones(len(rows), bool)
    for side in _INTEGER_WITH[name]:
        whole &= table.column(f"{side}_dtype").take(rows).map(is_integer)
    for index in np.flatnonzero(whole).tolist():
        if values[index].is_integer():
            values[index] = table.exact.get((int(rows[index]), name), int(values[index]))
