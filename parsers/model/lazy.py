"""Arrays that are described now and read later, a piece at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probe_tui.parsers.model.rounding import Rounding

Array = NDArray[Any]
Shape = tuple[int, ...]
Window = tuple[slice, ...]

SLAB_ELEMENTS = 1 << 21  # 16 MB of float64: few reads, little memory


class ArrayRef(ABC):
    """A picklable way to an array. It holds no open file."""

    __slots__ = ()

    @abstractmethod
    def resolve(self) -> "LazyArray":
        """Read whatever header is needed to know the shape and dtype."""

    @property
    def printed(self) -> "PrintedArray | None":
        """Itself, if a log printed only some of its cells."""
        return None


class LazyArray(ArrayRef):
    """An array of known shape and dtype. Reading raises DumpError or OSError if the file is damaged."""

    shape: Shape
    dtype: np.dtype[Any]
    row_keys: Array | None = None  # in a keyed table, what each index of the first axis stands for
    rounding: Rounding | None = None  # of numbers that were read from text

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def resolve(self) -> "LazyArray":
        return self

    @abstractmethod
    def window(self, index: Window) -> Array:
        """The elements under one slice an axis. Each has a start and a stop within the axis, and no step."""

    def known(self, index: Window) -> Array:
        """Which elements of a window the dump holds."""
        return np.ones(shape_of(index), bool)

    def chunks(self, size: int) -> Iterator[Array]:
        """All elements in C order, as flat arrays of exactly `size`, except the last."""
        return rechunk((self.window(slab) for slab in slabs(self.shape, max(size, SLAB_ELEMENTS))), size)

    def stretch(self, start: int, stop: int) -> "LazyArray | None":
        """These elements in C order, as a flat array, if reading them costs nothing for those before."""
        return None

    def pick(self, places: Array) -> Array:
        """The elements at these positions in C order."""
        picked = np.empty(len(places), self.dtype)
        number, offset = np.divmod(places, SLAB_ELEMENTS)
        for at, chunk in zip(range(number.max(initial=-1) + 1), self.chunks(SLAB_ELEMENTS), strict=False):
            picked[number == at] = chunk[offset[number == at]]
        return picked

    def load(self) -> Array:
        """The whole array, memory-mapped where the file allows."""
        return self.window(whole(self.shape))


@dataclass
class MemoryArray(LazyArray):
    """Values that were read with the metadata, such as a loss or a scalar argument."""

    values: Array

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.values.shape, self.values.dtype

    def window(self, index: Window) -> Array:
        return self.values[index] if index else self.values


def _nothing(dtype: type) -> Array:
    return np.zeros(0, dtype)


class Totals(NamedTuple):
    """Figures of a whole tensor, printed cells or not. NaN stands for an unknown one."""

    min: float
    max: float
    mean: float
    norm: float
    nonfinite: int = 0  # as in `Stats`
    rounding: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)  # how far each of the first four may be off


@dataclass
class PrintedArray(LazyArray):
    """A tensor of which a log printed some cells. The others read as NaN, and `known` tells them apart."""

    shape: Shape
    places: Array  # int64 positions in C order, increasing, each once
    values: Array  # float64
    resolution: float = 0.0  # how far printing may have moved a value, whatever its size
    # Sums over whole rows, printed cells or not. A row runs along the last axis; rows count in C order.
    sum_rows: Array = field(default_factory=lambda: _nothing(np.int64))  # increasing, each once
    sums: Array = field(default_factory=lambda: _nothing(np.float64))
    square_sums: Array = field(default_factory=lambda: _nothing(np.float64))  # -1 where unknown
    resolutions: Array | None = None  # `resolution` for each cell, where the digits are known
    totals: Totals | None = None
    # Axes that were shortened, and whose lengths nothing tells. One blank cell stands for the dots.
    open_axes: Shape = ()

    def __post_init__(self) -> None:
        self.dtype = np.dtype(np.float64)

    @property
    def printed(self) -> "PrintedArray":
        return self

    @property
    def slack(self) -> Array:
        """How far printing may have moved each of `values`."""
        return np.full(len(self.values), self.resolution) if self.resolutions is None else self.resolutions

    def index_of(self, place: int) -> Shape:
        """After the dots of an open axis, it counts from the end."""
        index = enumerate(zip(np.unravel_index(place, self.shape), self.shape, strict=True))
        return tuple(int(at) - n * (axis in self.open_axes and int(at) > n // 2) for axis, (at, n) in index)

    def fits(self, shape: Shape) -> bool:
        """Whether a tensor of this shape could have been printed so."""
        return len(shape) == len(self.shape) and all(
            true >= own if axis in self.open_axes else true == own
            for axis, (own, true) in enumerate(zip(self.shape, shape, strict=True))
        )

    def with_shape(self, shape: Shape, open_axes: Shape = ()) -> "PrintedArray":
        """The cells after the dots move to the end of their axis. The shape must fit."""
        if not self.open_axes:
            return self
        index = [
            np.where(at > own // 2, at + true - own, at)
            for at, own, true in zip(
                np.unravel_index(self.places, self.shape), self.shape, shape, strict=True
            )
        ]
        return replace(self, shape=shape, places=np.ravel_multi_index(index, shape), open_axes=open_axes)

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


def whole(shape: Shape) -> Window:
    return tuple(slice(0, length) for length in shape)


def shape_of(index: Window) -> Shape:
    return tuple(max(part.stop - part.start, 0) for part in index)


def slabs(shape: Shape, limit: int) -> Iterator[Window]:
    """Windows of at most `limit` elements that cover an array in C order."""
    if 0 in shape:
        return
    if math.prod(shape) <= limit:
        yield whole(shape)
        return
    rows = limit // math.prod(shape[1:])
    for start in range(0, shape[0], max(rows, 1)):
        if rows:
            yield (slice(start, min(start + rows, shape[0])), *whole(shape[1:]))
        else:
            yield from ((slice(start, start + 1), *rest) for rest in slabs(shape[1:], limit))


def slabs_in(region: Window, limit: int) -> Iterator[Window]:
    """Windows of at most `limit` elements that cover a region of an array in C order."""
    for slab in slabs(shape_of(region), limit):
        yield tuple(slice(r.start + s.start, r.start + s.stop) for r, s in zip(region, slab, strict=True))


def rechunk(pieces: Iterable[Array], size: int) -> Iterator[Array]:
    """Cut a stream of arrays into flat ones of exactly `size` elements, except the last."""
    rest: Array | None = None
    for piece in pieces:
        flat = piece.reshape(-1)
        if rest is not None:
            # Only the chunk that straddles two pieces is copied.
            missing = size - rest.size
            rest, flat = np.concatenate([rest, flat[:missing]]), flat[missing:]
            if rest.size < size:
                continue
            yield rest
        full = flat.size - flat.size % size
        for start in range(0, full, size):
            yield flat[start : start + size]
        rest = flat[full:] if full < flat.size else None
    if rest is not None:
        yield rest
