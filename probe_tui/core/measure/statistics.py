"""The error that recorded statistics reveal, for all rows of a block at once."""

import numpy as np

from probe_tui.core.measure import summation
from probe_tui.core.measure.masks import largest_unmasked, mask_floor
from probe_tui.core.options import Tolerance
from probe_tui.core.table.schema import SideColumns
from probe_tui.parsers.model.dtypes import is_integer
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NEGATIVE_INF

_BINARY_SLACK = 1.001  # a decimal step is not exact as a float
_LEAST_STEPS = 100  # a figure with fewer would hide an error of 1%


def too_coarse(golden: SideColumns, slack: Array) -> Array:
    """The rows of floats in which even the largest figure has only a digit or two."""
    largest = np.fmax.reduce(np.abs([golden.min, golden.max, golden.mean, golden.norm]))
    coarse: Array = (largest < _LEAST_STEPS * slack) & ~golden.dtype.map(is_integer)
    return coarse


def statistics_errors(
    golden: SideColumns,
    test: SideColumns,
    numel: Array,
    scale: Array,
    tolerance: Tolerance | None,
    running_means: bool = False,
    slack: Array | float = 0.0,
) -> dict[str, Array]:
    """Gaps are held against the tensor's magnitude: the ratio of two means near zero says nothing.

    `slack` is the gap that rounding the figures to a number of decimals can open. Only the rest counts.
    """
    masked = np.logical_and(*(side.min <= side.dtype.map(mask_floor, float) for side in (golden, test)))

    def recorded(ours: Array, theirs: Array, wanted: Array | bool) -> tuple[Array, Array]:
        # A norm or mean computed in 16 bits can overflow although every element is finite.
        theirs = theirs / scale
        usable = np.isfinite(ours) & np.isfinite(theirs) & wanted
        return np.where(usable, ours, np.nan), np.where(usable, theirs, np.nan)

    with np.errstate(all="ignore"):
        low, high = recorded(golden.min, test.min, ~masked), recorded(golden.max, test.max, True)
        mean, norm = recorded(golden.mean, test.mean, ~masked), recorded(golden.norm, test.norm, ~masked)
        magnitude, size = np.fmax(np.abs(low[0]), np.abs(high[0])) + slack, norm[0] + slack
        low_gap, high_gap, mean_gap, norm_gap = (
            np.maximum(np.abs(b - a) - _BINARY_SLACK * slack, 0) for a, b in (low, high, mean, norm)
        )
        if not np.isnan(norm_gap).all():
            norm_gap = np.maximum(norm_gap - summation.norm_slack(golden, test, numel, norm), 0)
        if running_means:
            mean_gap = np.maximum(mean_gap - summation.mean_slack(golden, test, numel, mean), 0)
        gap = np.fmax.reduce([low_gap, high_gap, mean_gap])
        error = np.fmax(np.where(gap == 0, 0, gap / magnitude), np.where(norm_gap == 0, 0, norm_gap / size))

        # One side may mask with -inf and the other with its lowest number. That excuses no +inf.
        largest = np.minimum(*(side.dtype.map(largest_unmasked, float) for side in (golden, test)))
        excused = masked & ~(np.fmax(*high) > largest)
        differs = (golden.nonfinite ^ test.nonfinite) & ~np.where(excused, HAS_NEGATIVE_INF, 0) != 0
        differs |= (np.abs(golden.nan - test.nan) > 0) | (np.abs(golden.inf - test.inf) > 0)
        columns = {"measured_error": error, "measured_drift": error, "nonfinite_differs": differs}
        columns["slope"] = np.where(norm_gap == 0, 0, norm_gap / size)
        if tolerance is not None:
            norm_slack = tolerance.atol * np.sqrt(np.fmax(numel, 1))
            outside = gap > tolerance.atol + tolerance.rtol * magnitude
            columns["n_outside"] = outside | (norm_gap > norm_slack + tolerance.rtol * norm[0])
    return columns
