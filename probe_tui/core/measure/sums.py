"""Running figures of one tensor, fed a chunk at a time."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from probe_tui.core.measure import native
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, HAS_POSITIVE_INF

# Squares of anything between these fit in a float64, even summed over 10^12 elements.
_SAFE_MAGNITUDES = (1e-140, 1e140)


def to_fp32(chunk: Array) -> Array:
    """Narrow floats fit exactly, and NumPy is slow on them."""
    if chunk.itemsize > 2 or chunk.dtype.kind in "iub":
        return chunk
    if chunk.dtype == np.float16:  # looking up is several times faster than NumPy's cast
        return _fp16_table().take(chunk.view(np.uint16))
    return chunk.astype(np.float32)


@cache
def _fp16_table() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@lru_cache(maxsize=4)
def _ones(count: int) -> Array:
    """A product with ones is faster than a sum."""
    return np.ones(count)


def squares(values: Array) -> float:
    return float(np.vdot(values, values).real)


class TensorSums:
    """Statistics of the finite elements (of the modulus, if complex), and counts of the others."""

    def __init__(self, factor: float = 1.0) -> None:
        self.factor = factor  # a power of two that keeps the sums within float64
        self.low: Any = math.inf  # Python integers for an integer tensor
        self.high: Any = -math.inf
        self.sum = self.squares = 0.0
        self.finite = self.zero = self.nan = self.positive_inf = self.negative_inf = 0

    def add(self, chunk: Array, wide: Array | None = None) -> "TensorSums":
        """Takes a chunk, and its widened copy if there is one. Returns the figures of this chunk alone."""
        part = TensorSums(self.factor)
        if native.is_used and self.factor == 1 and (kind := native.type_of(chunk.dtype)) is not None:
            part.take(*native.loop.describe(np.ascontiguousarray(chunk), kind)[0])
        else:
            chunk = to_fp32(chunk)
            part._describe(chunk, widen(chunk) if wide is None else wide)
        self.merge(part)
        return part

    def _describe(self, chunk: Array, wide: Array) -> None:
        if wide.dtype.kind == "c":
            chunk = wide = np.where(np.isnan(wide), np.nan, np.abs(wide))
        elif chunk.itemsize > 8:
            chunk = wide  # a long double is no Python float
        self.low, self.high = chunk.min().item(), chunk.max().item()
        if not (math.isfinite(self.low) and math.isfinite(self.high)):
            self.nan = int(np.count_nonzero(np.isnan(wide)))
            self.positive_inf = int(np.count_nonzero(wide == np.inf))
            self.negative_inf = int(np.count_nonzero(wide == -np.inf))
            chunk = wide = wide[np.isfinite(wide)]
            self.low, self.high = float(wide.min(initial=np.inf)), float(wide.max(initial=-np.inf))
        self.finite = wide.size
        if self.low <= 0 <= self.high:
            self.zero = int(np.count_nonzero(chunk == 0))
        if self.factor != 1:
            wide = wide * self.factor
        self.sum, self.squares = float(np.dot(wide, _ones(wide.size))), squares(wide)

    def merge(self, part: "TensorSums") -> None:
        counts = part.finite, part.zero, part.nan, part.positive_inf, part.negative_inf
        self.take(part.low, part.high, part.sum, part.squares, *counts)

    def take(
        self,
        low: Any,
        high: Any,
        total: float,
        squares: float,
        finite: int,
        zero: int,
        nan: int,
        positive_inf: int,
        negative_inf: int,
    ) -> None:
        self.low = low if low < self.low else self.low
        self.high = high if high > self.high else self.high
        self.sum += total
        self.squares += squares
        self.finite += finite
        self.zero += zero
        self.nan += nan
        self.positive_inf += positive_inf
        self.negative_inf += negative_inf

    @property
    def magnitude(self) -> float:
        return float(self.high if self.high > -self.low else -self.low) if self.finite else 0.0

    @property
    def nonfinite(self) -> int:
        infinite = HAS_POSITIVE_INF * (self.positive_inf > 0) | HAS_NEGATIVE_INF * (self.negative_inf > 0)
        return infinite | HAS_NAN * (self.nan > 0)

    def safe_factor(self) -> float:
        magnitude = self.magnitude
        if magnitude == 0 or _SAFE_MAGNITUDES[0] < magnitude < _SAFE_MAGNITUDES[1]:
            return 1.0
        return math.ldexp(1.0, min(1000, -math.frexp(magnitude)[1]))

    def figures(self, side: str) -> dict[str, Any]:
        found = (math.nan,) * 4
        if self.finite:
            mean, norm = self.sum / self.finite / self.factor, math.sqrt(self.squares) / self.factor
            found = self.low + 0, self.high + 0, mean, norm  # adding drops the sign of a zero
        counts = self.nan, self.positive_inf + self.negative_inf, self.zero, self.nonfinite
        return dict(zip(_columns(side), found + counts, strict=True))


@cache
def _columns(side: str) -> list[str]:
    return [f"{side}_{name}" for name in ("min", "max", "mean", "norm", "nan", "inf", "zero", "nonfinite")]
