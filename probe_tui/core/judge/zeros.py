"""The error that a count of zeros reveals, where a dump holds only statistics."""

import numpy as np

from probe_tui.core.judge.precision import PRECISIONS, eps_of
from probe_tui.core.measure.shares import moved_share
from probe_tui.core.table.columns import Evidence
from probe_tui.core.table.table import Side, Table
from probe_tui.parsers.model.lazy import Array

_LOPSIDED = 8  # one sign reaches this many times further than the other, as after an activation
# The share that rounding may explain, by what the run with more zeros computes in: fp32, bf16 or fp16.
# Healthy transformers of three layers reach 0.6% in an activation, and 6%, 1.4% and 25% in a gradient.
_ALLOWED_IF_SPREAD = np.array([0.0, 0.05, 0.05])
_ALLOWED_OTHERWISE = np.array([0.1, 0.25, np.inf])


def zero_errors(table: Table, eps: Array) -> Array:
    """The share of each row's elements that became zero, or ceased to be, beyond what rounding explains.

    Rounding makes a zero of a value that is tiny or cancels. An activation that spreads to both sides of
    zero has few of those. Gradients and probabilities can consist of little else.
    """
    errors = np.zeros(len(table))
    gained = table.test.zero - table.golden.zero
    rows = np.flatnonzero((np.abs(gained) > 0) & (table.best_evidence == Evidence.STATISTICS))
    if not len(rows):
        return errors
    moved, numel = np.abs(gained[rows]), table.numel[rows]
    share = np.fromiter(map(moved_share, moved, numel), float)
    reach = np.array([-table.golden.min[rows], table.golden.max[rows]])
    is_forward = table.category.map(lambda category: category == "forward")[rows]
    spreads = is_forward & (_LOPSIDED * reach.min(axis=0) >= reach.max(axis=0))
    narrowness = np.where(gained[rows] > 0, _narrowness(table.test), _narrowness(table.golden))
    narrowness *= eps[rows] > PRECISIONS["fp32"].eps  # not before the first narrow op
    allowed = np.where(spreads, _ALLOWED_IF_SPREAD[narrowness], _ALLOWED_OTHERWISE[narrowness])
    errors[rows] = np.where(share > allowed, share, 0)
    return errors


def _narrowness(side: Side) -> int:
    """0 for a run in fp32. 1 with bf16, which has the range of fp32. 2 with a type that underflows."""

    def of_dtype(dtype: str) -> int:
        return 0 if eps_of(dtype) <= PRECISIONS["fp32"].eps else 1 if dtype == "bfloat16" else 2

    return int(side.dtype.map(of_dtype, int)[side.present].max(initial=0))
