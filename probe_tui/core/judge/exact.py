"""Floats that are not rounded results, and so must be equal: ids, counts and exponents."""

import re

import numpy as np

from probe_tui.core.judge.precision import PRECISIONS
from probe_tui.core.table.columns import Evidence
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.dtypes import is_integer
from probe_tui.parsers.model.lazy import Array

_EXPONENTS = "float8_e8m0"  # a block's scale in MX formats: its smallest step is a factor of 2
# The whole of a name's last part, since `train_loss_step` is a loss.
_COUNTER = re.compile(
    r"(?:^|[/.@])(?:global_)?(?:steps?|iter|iterations?|epochs?|count)(?:\.[0-9]+)?$", re.IGNORECASE
)
# Below this, fp32 has room for a fraction, so a result is whole on both sides only if it is meant to be.
_ROOM_FOR_ONE, _ROOM_FOR_MANY = 2.0**20, 2.0**23
_MANY = 16


def exact_floats(table: Table, eps: Array, has_tolerance: bool) -> Array:
    """The rows that differ, and hold a float on some side, yet have no allowance."""
    exact = np.zeros(len(table), bool)
    # Whole numbers from statistics: a mean or norm is rounded, but a minimum or maximum is an element.
    extremes = [table.golden.min, table.test.min, table.golden.max, table.test.max]
    with np.errstate(all="ignore"):
        ends_differ = (np.abs(extremes[0] - extremes[1]) > 0) | (np.abs(extremes[2] - extremes[3]) > 0)
    from_statistics = table.best_evidence == Evidence.STATISTICS
    unequal = (table.n_diff > 0) | from_statistics & ends_differ
    by_dtype = table.golden.dtype.map(_is_discrete) | table.test.dtype.map(_is_discrete)
    may_be_exact = by_dtype | table.whole | (table.numel == 1)
    rows = np.flatnonzero(may_be_exact & unequal & (eps > 0) & (table.scale == 1))
    if not len(rows):
        return exact
    ends = np.array([column[rows] for column in extremes])
    numel = table.numel[rows]
    whole = table.whole[rows] | (numel == 1) & (np.rint(ends) == ends).all(axis=0)
    has_room = np.abs(ends).max(axis=0) < np.where(numel >= _MANY, _ROOM_FOR_MANY, _ROOM_FOR_ONE)
    by_value = whole & has_room & (eps[rows] <= PRECISIONS["fp32"].eps) & (not has_tolerance)
    exact[rows] = by_dtype[rows] | by_value
    for row in rows[whole & (numel == 1)].tolist():
        exact[row] |= _COUNTER.search(table.name[row]) is not None
    return exact


def _is_discrete(dtype: str) -> bool:
    return is_integer(dtype) or dtype.startswith(_EXPONENTS)
