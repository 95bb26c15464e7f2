"""A tensor of which a log printed only some cells."""

from dataclasses import dataclass, field

import numpy as np

from probe_tui.parsers.model.lazy import Array, LazyArray, Shape, Window, shape_of


def _nothing(dtype: type) -> Array:
    return np.zeros(0, dtype)


@dataclass
class PrintedArray(LazyArray):
    """Cells that were never printed are unknown. They read as NaN, and `known` tells them from real ones."""

    shape: Shape
    places: Array  # int64 positions in C order, increasing, each once
    values: Array  # float64
    resolution: float = 0.0  # how far printing may have moved a value, whatever its size
    # Sums over whole rows, printed cells or not. A row runs along the last axis; rows count in C order.
    sum_rows: Array = field(default_factory=lambda: _nothing(np.int64))  # increasing, each once
    sums: Array = field(default_factory=lambda: _nothing(np.float64))
    square_sums: Array = field(default_factory=lambda: _nothing(np.float64))  # -1 where unknown

    def __post_init__(self) -> None:
        self.dtype = np.dtype(np.float64)

    def window(self, index: Window) -> Array:
        return self._scatter(index, self.values, np.nan)

    def known(self, index: Window) -> Array:
        return self._scatter(index, np.ones(len(self.places), bool), False)

    def _scatter(self, index: Window, values: Array, fill: float | bool) -> Array:
        result = np.full(shape_of(index), fill, values.dtype)
        if not self.shape:
            return values.reshape(()) if len(values) else result
        if not result.size:
            return result
        axes = list(zip(np.unravel_index(self.places, self.shape), index, strict=True))
        inside = np.logical_and.reduce([(at >= part.start) & (at < part.stop) for at, part in axes])
        result[tuple(at[inside] - part.start for at, part in axes)] = values[inside]
        return result
