"""Guesses which rows are copies of one tensor, from their figures on both sides."""

import numpy as np

from probe_tui.core.table.table import Table
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array


def fingerprints(table: Table, rows: Array, *also: Array) -> Array:
    """Equal for copies of a tensor that agree in the columns `also`. A row without figures has its own."""
    golden, test = table.golden, table.test
    # What survives a view, a transpose and the way in which the dump recorded it.
    figures = [column for s in (golden, test) for column in (s.min, s.max, s.nonfinite, s.text.codes)]
    blank = np.isnan(golden.max[rows]) & np.isnan(test.max[rows]) & (golden.text.codes[rows] == 0)
    return np.where(blank, rows.astype(np.uint64), digest(rows, table.numel, *figures, *also))


def distinct_failing(table: Table, mask: Array | None = None) -> Array:
    """The failing rows in cause order, less those that repeat an earlier tensor of their trace."""
    rows = table.in_order(table.failing if mask is None else table.failing & mask)
    keep = (table.call[rows] < 0) | table.scalar[rows]
    prints = fingerprints(table, rows, table.block, table.n_diff, table.verdict)
    keep[np.unique(prints, return_index=True)[1]] = True
    distinct: Array = rows[keep]
    return distinct
