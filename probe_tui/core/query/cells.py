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
    rows = np.asarray(rows, np.int64)
    if name in STORED_TEXTS:
        return list(table.column(name).take(rows).tolist())
    if name in ENUMS:
        labels = [label(member) for member in ENUMS[name]]
        return [labels[code] for code in table.column(name)[rows].tolist()]
    if name == "failing":
        return list(table.failing[rows].tolist())
    if name == "note":
        return notes(table, rows)
    if name == "marks":
        return [describe_marks(bits) for bits in marks(table, rows).tolist()]
    if name.endswith("_source"):
        return _sources(table.golden if name == "golden_source" else table.test, rows)
    figures = numbers(table, name, rows)
    known = ~np.isnan(figures)
    boxed = np.full(len(rows), None)
    is_count = name in COUNTS or name in ("step", "rank")
    boxed[known] = list(map(int, figures[known].tolist())) if is_count else figures[known]
    values: list[Any] = boxed.tolist()
    if name in _INTEGER_WITH:
        _restore_integers(table, name, rows, values)
    return values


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
        if values[index] is not None and values[index].is_integer():
            values[index] = table.exact.get((int(rows[index]), name), int(values[index]))
