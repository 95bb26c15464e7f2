"""The gap between two curves at each step, what it was before, and how much of it printing explains."""

from typing import NamedTuple

import numpy as np

from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.lazy import Array

MEMORY = 100  # points over which an earlier gap counts
LAG = 3  # steps. A fault's gap takes a few to grow, and must not excuse itself
_ROUGH_POINTS = 10
_SAMPLE = 256
_TELLING = 8  # distinct values, from which on short numbers mean a short format
_FLOAT32 = 2.0**-23
_LEAST_GAP = 1e-6  # a loss that is zero on paper holds this much rounding


class Gaps(NamedTuple):
    """By point that both runs have. All but the last two are relative to golden."""

    gap: Array  # NaN unless both are finite
    earlier: Array  # the largest gap of the points before; NaN if there is none
    roughness: Array  # the mean change of golden from one of those points to the next
    resolution: Array
    interval: Array  # the steps since the point before
    points_before: Array


def measure_gaps(steps: Array, golden: Array, test: Array, quantity: Quantity, logged: list[Array]) -> Gaps:
    """`logged` are each run's values as its file has them, which tell to how many digits it writes."""
    size = np.abs(np.nan_to_num(golden, posinf=0, neginf=0))
    if (golden < 0).any():  # near a change of sign, any gap would be large
        size = np.maximum(size, np.median(size))
    ours, theirs = (_resolution(it, own, quantity) for it, own in zip((golden, test), logged, strict=True))
    # Equal rates that are printed alike stay equal, whereas two close losses can be rounded apart.
    resolution = np.fmax(ours, theirs) if quantity == Quantity.RATE else np.fmax(ours + theirs, _LEAST_GAP)
    size = np.where(size > 0, size, np.fmax(np.abs(test), resolution))
    gap = np.where(golden == test, 0, np.abs(test - golden) / size)
    gap[~(np.isfinite(golden) & np.isfinite(test))] = np.nan
    interval, before = np.diff(steps, prepend=0).clip(1), np.arange(len(steps))
    latest = np.searchsorted(steps, steps - LAG, "right").clip(np.minimum(before, LAG))
    earlier = np.append(np.nan, _recent_maxima(gap))[latest]
    return Gaps(
        gap, earlier, _roughness(size), np.nan_to_num(resolution / size), interval, np.minimum(before, MEMORY)
    )


def _roughness(sizes: Array) -> Array:
    """Up to the point before each."""
    changes = np.nan_to_num(np.abs(np.diff(np.log(sizes))), posinf=0)
    sums = np.cumsum(np.append([0, 0], changes))[: len(sizes)]
    sums[_ROUGH_POINTS:] -= sums[:-_ROUGH_POINTS].copy()
    means: Array = sums / np.clip(np.arange(len(sizes)) - 1, 1, _ROUGH_POINTS)
    return means


def _recent_maxima(values: Array) -> Array:
    """Of each value and those before it, `MEMORY` in all."""
    maxima, width = values.astype(np.float32), 1
    while width < MEMORY:
        shift = min(width, MEMORY - width)
        maxima[shift:] = np.fmax(maxima[shift:], maxima[:-shift])
        width += shift
    return maxima


def _resolution(values: Array, logged: Array, quantity: Quantity) -> Array:
    """How far each value may be from the number that it was rounded from."""
    size = np.abs(values)
    resolution: Array = 2 * _FLOAT32 * size
    sample = np.unique(np.abs(logged[:: max(1, len(logged) // _SAMPLE)]))
    sample = sample[(sample > 0) & (sample < np.inf)]
    is_telling, is_rate = len(sample) >= _TELLING, quantity == Quantity.RATE

    def first_that_fits(counts: range, scale: Array | float) -> int | None:
        # Beyond seven digits, float32 hides whether a number was rounded.
        scaled = (sample / scale * 10.0**count for count in counts)
        fits = (np.allclose(it, np.rint(it), rtol=_FLOAT32, atol=0) and it.max() < 1e7 for it in scaled)
        return next((count for count, is_fit in zip(counts, fits, strict=True) if is_fit), None)

    if not len(sample):
        return resolution
    if digits := first_that_fits(range(3 - is_telling, 7), _magnitude(sample)):
        resolution = resolution + _magnitude(size) * 0.5 * 10.0**-digits
    if decimals := first_that_fits(range((8 if is_rate else 4) - 2 * is_telling, 11), 1.0):
        resolution = np.maximum(resolution, 0.501 * 10.0**-decimals)
    for unused_bits in () if is_rate or not is_telling else (16, 13):  # of bf16 and fp16 within float32
        if not (sample.astype(np.float32).view(np.uint32) % (1 << unused_bits)).any():
            return np.maximum(resolution, size * _FLOAT32 * (1 << unused_bits))
    return resolution


def _magnitude(sizes: Array) -> Array:
    magnitudes: Array = 10.0 ** np.floor(np.log10(sizes))
    return magnitudes
