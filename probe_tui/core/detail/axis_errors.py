"""The error along each axis of a pair, from one pass over all of it."""

import math
from dataclasses import dataclass

import numpy as np

from probe_tui.core.detail.overlay import EQUAL, NONFINITE, UNKNOWN, OpenPair, Patch
from probe_tui.core.detail.sweep import Cancelled, grade, never, windows
from probe_tui.core.measure.masks import mask_level, shrink_fillers
from probe_tui.parsers.model.dtypes import name_of, widen
from probe_tui.parsers.model.lazy import Array, Window, whole

MOST_SUMS = 1 << 16  # along one axis. Beyond that, neighbours share a sum
# A slice's norm counts as at least this share of the median slice's. A product spreads its error evenly over
# the last axis, where a small column would otherwise always stand out.
_NORM_FLOOR, _LAST_AXIS_FLOOR = 0.1, 1.0


@dataclass(frozen=True)
class AxisErrors:
    """Arrays with an entry for each `width` indices."""

    axis: int
    length: int
    width: int
    errors: Array  # the relative L2 error of the slice, or a lone array's root mean square; NaN if unknown
    nonfinite: Array  # whether the slice holds a NaN or Inf that the other side lacks


@dataclass(frozen=True)
class TopTokens:
    """Each side's largest logit at each position, in C order."""

    golden: Array
    test: Array


def measure_axes(
    pair: OpenPair, is_logits: bool = False, cancelled: Cancelled = never
) -> tuple[list[AxisErrors], TopTokens | None]:
    """For each axis that is longer than 1."""
    shape = pair.shape
    widths = {axis: -(-length // MOST_SUMS) for axis, length in enumerate(shape) if length > 1}
    # gap², golden², elements that are known, elements that are not finite
    sums = {axis: np.zeros((4, -(-shape[axis] // width))) for axis, width in widths.items()}
    tops = _Tops(pair) if is_logits and _Tops.suits(pair) else None
    with np.errstate(all="ignore"):
        for window in windows(whole(shape), cancelled):
            patch = pair.read(window)
            terms = _terms(pair, patch)
            for axis, width in widths.items():
                others = tuple(other for other in range(len(shape)) if other != axis)
                bins = np.arange(window[axis].start, window[axis].stop) // width
                for total, term in zip(sums[axis], terms, strict=True):
                    along = np.bincount(bins - bins[0], term.reshape(patch.level.shape).sum(axis=others))
                    total[bins[0] : bins[-1] + 1] += along
            if tops is not None:
                tops.add(window, patch)
        found = [
            AxisErrors(axis, shape[axis], width, _errors(pair, axis, sums[axis]), sums[axis][3] > 0)
            for axis, width in widths.items()
        ]
    return found, None if tops is None else TopTokens(*tops.tokens.reshape(2, -1))


def _terms(pair: OpenPair, patch: Patch) -> tuple[Array, ...]:
    level, gap = grade(pair, patch)
    is_known, is_nonfinite = level != UNKNOWN, level == NONFINITE
    if pair.is_lone or not pair.has_numbers:  # no size to hold the gap against
        gap = gap / pair.unit if pair.is_lone else (level > EQUAL).astype(float)
        return gap**2, is_known, is_known, is_nonfinite
    size = np.abs(widen(patch.golden.reshape(-1)))
    counts = is_known & np.isfinite(size) & ~is_nonfinite
    if patch.golden.dtype.kind != "c" and patch.test.dtype.kind != "c":  # each dtype has a mask of its own
        golden, test = (
            widen(v.reshape(-1)) <= mask_level(name_of(v.dtype)) for v in (patch.golden, patch.test)
        )
        counts &= ~(golden & test)
    size, gap = np.where(counts, size, 0), np.where(counts, gap, 0)
    size, gap = shrink_fillers(size, gap, float(size.max())) or (size, gap)
    return (gap / pair.unit) ** 2, (size / pair.unit) ** 2, is_known, is_nonfinite


def _errors(pair: OpenPair, axis: int, sums: Array) -> Array:
    gaps, norms, known, _ = sums
    filled = norms[norms > 0]
    share = _LAST_AXIS_FLOOR if 0 < axis == len(pair.shape) - 1 else _NORM_FLOOR
    floor = share**2 * float(np.median(filled)) if len(filled) else 1.0
    ratio = gaps / np.maximum(norms, floor)
    # Between signs or texts, it is the share that is unequal.
    errors = np.sqrt(ratio) * (pair.unit if pair.is_lone else 1) if pair.has_numbers else ratio
    return np.where(known > 0, np.nan_to_num(errors), np.nan)


class _Tops:
    def __init__(self, pair: OpenPair) -> None:
        self._largest = np.full((2, *pair.shape[:-1]), -np.inf)
        self.tokens = np.zeros(self._largest.shape, np.int64)

    @staticmethod
    def suits(pair: OpenPair) -> bool:
        if pair.golden is None or pair.test is None or pair.is_printed or not pair.has_numbers:
            return False
        is_real = "c" not in (pair.golden.dtype.kind, pair.test.dtype.kind)
        fits = len(pair.shape) > 0 and pair.shape[-1] > 1 and math.prod(pair.shape[:-1]) <= MOST_SUMS
        return is_real and fits and pair.golden.shape == pair.test.shape

    def add(self, window: Window, patch: Patch) -> None:
        """A window may hold only a part of the vocabulary."""
        logits, at = np.stack([widen(patch.golden), widen(patch.test)]), (slice(None), *window[:-1])
        largest = logits.max(axis=-1)
        is_better = (largest > self._largest[at]) | np.isnan(largest) & ~np.isnan(self._largest[at])
        self._largest[at] = np.where(is_better, largest, self._largest[at])
        self.tokens[at] = np.where(is_better, logits.argmax(axis=-1) + window[-1].start, self.tokens[at])
