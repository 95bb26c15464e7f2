"""The digits with which numbers were written as text."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_NUDGE = 1 + 1e-6  # in fp32, 0.01 lies just below 0.01


class Rounding(NamedTuple):
    """`%.4f` is bound by its decimals, and `%.4g` by its digits. The coarser of the two counts."""

    decimals: int  # the most that any number has, once its exponent is written out
    digits: int  # likewise, significant ones

    def steps(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each float64, what one unit in its last written digit is worth."""
        with np.errstate(all="ignore"):
            last = np.floor(np.log10(np.abs(values) * _NUDGE)) + 1 - self.digits
            steps: NDArray[Any] = 10.0 ** np.fmax(np.where(np.isfinite(last), last, np.nan), -self.decimals)
        return steps
