"""One side's values: their histogram, how they would fare in 16 bits, and where the NaN and Inf are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from probe_tui.core.detail.sweep import SLAB, Abandoned, Cancelled
from probe_tui.core.measure.masks import mask_level
from probe_tui.parsers.model.dtypes import FLOATS, name_of, widen
from probe_tui.parsers.model.lazy import Array, LazyArray, Shape

BINS = 240  # has many divisors, so that bars of most widths hold equally many
# Rounding to nearest: the most that becomes 0, the least that is normal, the least that overflows.
FORMATS = {
    name: (limits.smallest / 2, limits.smallest_normal - limits.smallest / 2, limits.overflows_from)
    for name, limits in (("fp16", FLOATS["float16"]), ("bf16", FLOATS["bfloat16"]))
}


@dataclass
class Places:
    """Where the elements of one kind lie."""

    shape: Shape
    count: int = 0
    first: tuple[int, ...] = ()
    spans: list[tuple[int, int]] = field(default_factory=list)  # the least and greatest index on each axis

    def add(self, flat: Array) -> None:
        if len(flat) and self.shape:
            axes = np.unravel_index(flat, self.shape)
            self.first = self.first or tuple(int(axis[0]) for axis in axes)
            found = [(int(axis.min()), int(axis.max())) for axis in axes]
            pairs = zip(found, self.spans or found, strict=True)
            self.spans = [(min(new[0], old[0]), max(new[1], old[1])) for new, old in pairs]
        self.count += len(flat)

    @property
    def box(self) -> str:
        """The smallest slice that holds them all, such as `[1, 3:7, :]`."""
        parts = (
            str(low) if low == high else ":" if high - low + 1 == length else f"{low}:{high + 1}"
            for (low, high), length in zip(self.spans, self.shape, strict=True)
        )
        return f"[{', '.join(parts)}]"

    @property
    def fills_box(self) -> bool:
        return self.count == math.prod(high - low + 1 for low, high in self.spans)


@dataclass
class Census:
    nan: Places
    inf: Places
    total: int = 0
    zero: int = 0
    masked: int = 0  # at the dtype's lowest value, which would squeeze all others into one bar
    low: float = math.inf
    high: float = -math.inf
    # By format, of the finite elements that are not 0: flushed to zero, subnormal, overflowing.
    fates: dict[str, Array] = field(default_factory=lambda: {name: np.zeros(3, np.int64) for name in FORMATS})

    def shares(self, name: str) -> list[float]:
        """Zero as it is, then the three fates."""
        return [count / max(self.total, 1) for count in (self.zero, *self.fates[name].tolist())]


def take_census(array: LazyArray, cancelled: Cancelled) -> Census:
    census = Census(Places(array.shape), Places(array.shape))
    mask = mask_level(name_of(array.dtype))
    for values in _real_chunks(array, cancelled):
        start, census.total = census.total, census.total + len(values)
        if not (finite := np.isfinite(values)).all():
            for places, found in ((census.nan, np.isnan(values)), (census.inf, np.isinf(values))):
                flat = start + np.flatnonzero(found)
                places.add(array.printed.places[flat] if array.printed else flat)
            values = values[finite]
        size, zero = np.abs(values), np.count_nonzero(values == 0)
        census.zero += int(zero)
        for name, (flushed, normal, overflow) in FORMATS.items():
            tiny, small = np.count_nonzero(size <= flushed), np.count_nonzero(size < normal)
            census.fates[name] += (tiny - zero, small - tiny, np.count_nonzero(size >= overflow))
        kept = values[values > mask]
        census.masked += len(values) - len(kept)
        census.low = min(census.low, float(kept.min(initial=np.inf)))
        census.high = max(census.high, float(kept.max(initial=-np.inf)))
    return census


def histogram(array: LazyArray, scale: float, low: float, high: float, cancelled: Cancelled) -> Array:
    """Of the values divided by `scale`, which all lie between the bounds."""
    counts, mask = np.zeros(BINS, np.int64), mask_level(name_of(array.dtype))
    half = 0.5 if math.isinf(high - low) else 1.0
    for values in _real_chunks(array, cancelled):
        kept = values[(values > mask) & (values < np.inf)] / scale
        if high > low:
            share = (kept * half - low * half) / (high * half - low * half)
            counts += np.bincount((share * BINS).astype(np.int64).clip(0, BINS - 1), minlength=BINS)
        else:
            counts[BINS // 2] += len(kept)
    return counts


def _real_chunks(array: LazyArray, cancelled: Cancelled) -> Iterator[Array]:
    """As float64; of a complex array the modulus, and of a printed one only the printed cells."""
    for chunk in [array.printed.values] if array.printed else array.chunks(SLAB):
        if cancelled():
            raise Abandoned
        wide = widen(chunk)
        yield np.where(np.isnan(wide), np.nan, np.abs(wide)) if wide.dtype.kind == "c" else wide
