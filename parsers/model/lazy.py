"""Arrays that are described now and read later, a piece at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


class LazyArray(ArrayRef):
    """An array of known shape and dtype. Reading raises DumpError or OSError if the file is damaged."""

    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def resolve(self) -> "LazyArray":
        return self

    @abstractmethod
    def window(self, index: Window) -> Array:
        """The elements under one slice an axis. Each has a start and a stop within the axis, and no step."""

    def chunks(self, size: int) -> Iterator[Array]:
        """All elements in C order, as flat arrays of exactly `size`, except the last."""
        return rechunk((self.window(slab) for slab in slabs(self.shape, max(size, SLAB_ELEMENTS))), size)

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
