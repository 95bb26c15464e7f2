"""The element-wise errors of a pair: their histogram, and the smallest tolerances that would pass."""

import math
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context

import numpy as np

from probe_tui.core.detail.overlay import EQUAL, NONFINITE, OpenPair
from probe_tui.core.detail.sweep import Cancelled, grade, windows
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, whole

PER_DECADE = 12
_LEAST_DECADE, _DECADES = -324, 633  # all of float64


@dataclass
class Errors:
    nonfinite: int = 0  # NaN or Inf that the other side lacks, which no tolerance passes
    atol: float = 0.0
    rtol: float = 0.0  # infinite if an element differs where golden is 0
    counts: Array = field(default_factory=lambda: np.zeros(_DECADES * PER_DECADE, np.int64))

    def by_decade(self) -> tuple[int, Array]:
        """The power of ten at which the errors begin, and from there on a row of counts a decade."""
        decades = self.counts.reshape(_DECADES, PER_DECADE)
        used = np.flatnonzero(decades.any(axis=1))
        return (
            (int(used[0]) + _LEAST_DECADE, decades[used[0] : used[-1] + 1]) if len(used) else (0, decades[:0])
        )


def measure_errors(pair: OpenPair, cancelled: Cancelled) -> Errors:
    errors = Errors()
    for window in windows(whole(pair.shape), cancelled):
        patch = pair.read(window)
        level, gap = grade(pair, patch)
        errors.nonfinite += int(np.count_nonzero(level == NONFINITE))
        if not (unequal := (level > EQUAL) & (gap > 0)).any():
            continue
        gap, size = gap[unequal], np.abs(widen(patch.golden.reshape(-1)[unequal]))
        bins = np.floor(np.log10(gap) * PER_DECADE).astype(np.int64) - _LEAST_DECADE * PER_DECADE
        errors.counts += np.bincount(bins, minlength=len(errors.counts))
        with np.errstate(all="ignore"):
            rtol = float((gap / size).max())
            if (gap > rtol * size).any():  # the judge multiplies, and that may round the other way
                rtol *= 1 + 2.0**-50
        errors.atol, errors.rtol = max(errors.atol, float(gap.max())), max(errors.rtol, rtol)
    errors.atol, errors.rtol = round_up(errors.atol), round_up(errors.rtol)
    return errors


def round_up(value: float) -> float:
    """To two digits."""
    return float(Context(2, ROUND_CEILING).create_decimal(repr(value))) if math.isfinite(value) else value
