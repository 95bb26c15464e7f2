"""The error that a count of zeros reveals, where a dump holds only statistics."""

import numpy as np

from probe_tui.core.judge.budgets import LEVELS, eps_of
from probe_tui.core.measure.shares import moved_share
from probe_tui.core.table.columns import SIDES, Evidence
from probe_tui.core.table.ratios import FLUSHED_SHARE
from probe_tui.core.table.table import Table
from probe_tui.parsers.lazy import Array

_LOPSIDED = 8  # one sign reaches this many times further than the other, as after an activation


def zero_errors(table: Table) -> Array:
    """The share of each row's elements that became zero, or ceased to be, beyond what rounding explains.

    Rounding makes a zero of a value that is tiny or cancels. An activation that spreads to both sides of
    zero has few of those. Gradients and probabilities can consist of little else. Needs `eps`.
    """
    errors = np.zeros(len(table))
    gained = table["test_zero"] - table["golden_zero"]
    rows = np.flatnonzero((np.abs(gained) > 0) & (table["evidence"] == Evidence.STATISTICS))
    if not len(rows):
        return errors
    moved, numel = np.abs(gained[rows]), table["numel"][rows]
    share = np.fromiter(map(moved_share, moved, numel), float)
    reach = np.array([-table["golden_min"][rows], table["golden_max"][rows]])
    is_forward = table.map_text("category", lambda category: category == "forward")[rows]
    spreads = is_forward & (_LOPSIDED * reach.min(axis=0) >= reach.max(axis=0))
    golden_is_narrow, test_is_narrow = (_has_16_bits(table, side) for side in SIDES)
    may_flush = np.where(gained[rows] > 0, test_is_narrow, golden_is_narrow)
    may_flush &= table["eps"][rows] > LEVELS["fp32"].eps
    allowed = np.select([spreads & ~may_flush, spreads | ~may_flush], [0, FLUSHED_SHARE], np.inf)
    errors[rows] = np.where(share > allowed, share, 0)
    return errors


def _has_16_bits(table: Table, side: str) -> bool:
    narrow = table.map_text(f"{side}_dtype", lambda dtype: eps_of(dtype) > LEVELS["fp32"].eps)
    return bool((narrow & table[f"{side}_present"]).any())
