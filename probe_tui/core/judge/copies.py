"""Recognises copies of one tensor. Nothing in a dump links an output to the input it becomes."""

import numpy as np

from probe_tui.core.table.columns import of_both
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

# What survives a view, a transpose and the way in which the dump recorded it.
_FIGURES = ("numel", *of_both("min", "max", "nonfinite", "text"))
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def digest(table: Table, rows: Array, columns: tuple[str, ...]) -> Array:
    mixed = np.zeros(len(rows), np.uint64)
    for name in columns:
        values = table[name][rows].astype(np.float64)
        mixed = (mixed ^ np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)) * _MIXER
        mixed ^= mixed >> np.uint64(29)
    return mixed


def fingerprints(table: Table, rows: Array, *also: str) -> Array:
    """Equal for copies of a tensor that agree in the columns `also`. A row without figures has its own."""
    blank = (
        np.isnan(table["golden_max"][rows])
        & np.isnan(table["test_max"][rows])
        & (table["golden_text"][rows] == 0)
    )
    return np.where(blank, rows.astype(np.uint64), digest(table, rows, (*_FIGURES, *also)))


def distinct_failing(table: Table, mask: Array | None = None) -> Array:
    """The failing rows in cause order, less those that repeat an earlier tensor of their trace."""
    rows = table.in_order(table["failing"] if mask is None else table["failing"] & mask)
    keep = (table["call"][rows] < 0) | table["scalar"][rows]
    keep[np.unique(fingerprints(table, rows, "block", "n_diff", "verdict"), return_index=True)[1]] = True
    distinct: Array = rows[keep]
    return distinct
