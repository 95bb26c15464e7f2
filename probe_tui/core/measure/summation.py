"""How far off a recorded norm or mean can be because a CPU added it up in fp32.

Once a running sum is large, each further term loses its last digits, and the losses do not cancel.
So the relative error grows with the element count. docs/formats/msprobe.md has the measurements.
"""

import numpy as np

from probe_tui.core.table.schema import SideColumns
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import Array

_ROUNDOFF = 2.0**-24
_FEW = 1024  # elements, whose sum is good to 1e-5 whatever they are
# The relative error, in units of the count times the roundoff, for varied and for uniform elements.
# Equal terms all round the same way. A norm does better, since torch keeps eight sums side by side.
_NORM_RATES = 0.005, 0.03
_MEAN_RATES = 0.07, 0.25
# In the same units, where the sum stops growing, and so the error grows faster.
_NORM_STALLS, _MEAN_STALLS = 8.0, 1.5
_UNIFORM = 0.8  # the elements that are not zero reach this share of the largest, on average


def norm_slack(golden: SideColumns, test: SideColumns, numel: Array, norms: tuple[Array, Array]) -> Array:
    """The gap between the two norms that summation explains."""
    magnitude = np.fmax(np.abs(golden.min), np.abs(golden.max))
    has_one_sign = (golden.min >= 0) | (golden.max <= 0)
    uniform_squares = (
        numel * magnitude * np.where(has_one_sign, np.fmin(abs(golden.mean), magnitude), magnitude)
    )
    rate = np.where(np.fmax(*norms) ** 2 >= _UNIFORM * uniform_squares, _NORM_RATES[1], _NORM_RATES[0])
    slack: Array = rate * _terms(golden, test, numel, _NORM_STALLS) * np.fmax(*norms)
    return slack


def mean_slack(golden: SideColumns, test: SideColumns, numel: Array, means: tuple[Array, Array]) -> Array:
    """Likewise, where a mean is a single running sum."""
    magnitude, mean = np.fmax(np.abs(golden.min), np.abs(golden.max)), np.fmax(*map(np.abs, means))
    nonzero = numel - np.nan_to_num(golden.zero)
    rate = np.where(mean * numel >= _UNIFORM * magnitude * nonzero, _MEAN_RATES[1], _MEAN_RATES[0])
    slack: Array = rate * _terms(golden, test, numel, _MEAN_STALLS) * mean
    return slack


def _terms(golden: SideColumns, test: SideColumns, numel: Array, stalls: float) -> Array:
    """The count times the roundoff. Integers must be equal, and fp64 is added up in fp64."""
    in_fp32 = golden.dtype.map(_is_added_in_fp32) | test.dtype.map(_is_added_in_fp32)
    terms = np.where(in_fp32 & (numel > _FEW), numel * _ROUNDOFF, 0)
    grown: Array = terms * np.maximum(1, terms / stalls)
    return grown


def _is_added_in_fp32(dtype: str) -> bool:
    return is_float(dtype) and dtype not in ("float64", "complex128")
