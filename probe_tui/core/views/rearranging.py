"""Views that keep every element of one array."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from probe_tui.core.views.base import Index, View, with_span
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import SLAB_ELEMENTS, Array, LazyArray, Shape, Window, shape_of


class Reshaped(View):
    def __init__(self, parts: Sequence[LazyArray], shape: Shape) -> None:
        super().__init__(parts, shape)
        (self._source,) = parts
        if self.size != self._source.size:
            raise DumpError(f"shape {list(self._source.shape)} cannot be seen as {list(shape)}")
        self.keeps_rows = shape[-1:] == self._source.shape[-1:]

    def chunks(self, size: int) -> Iterator[Array]:
        return self._source.chunks(size)

    def load(self) -> Array:
        return self._source.load().reshape(self.shape)

    def window(self, index: Window) -> Array:
        extent = shape_of(index)
        if 0 in extent:
            return np.empty(extent, self.dtype)
        first = _flat([part.start for part in index], self.shape)
        last = _flat([part.stop - 1 for part in index], self.shape)
        cover = _covering(self._source.shape, first, last)
        # A column of a wide matrix would otherwise bring the whole matrix into memory.
        if math.prod(shape_of(cover)) > max(SLAB_ELEMENTS, 2 * math.prod(extent)):
            axis = next(axis for axis, length in enumerate(extent) if length > 1)
            start, stop = index[axis].start, index[axis].stop
            halves = pairwise((start, (start + stop) // 2, stop))
            return np.concatenate([self.window(with_span(index, axis, *half)) for half in halves], axis)
        offsets = _flat(np.ix_(*(np.arange(part.start, part.stop) for part in index)), self.shape)
        skipped = _flat([part.start for part in cover], self._source.shape)
        return np.asarray(self._source.window(cover).reshape(-1)[offsets - skipped], self.dtype)

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        places = np.ravel_multi_index(tuple(index), self._source.shape or (1,))
        return np.arange(len(places)), np.unravel_index(places, self.shape or (1,))


def _flat(index: Sequence[Any], shape: Shape) -> Any:
    """The place in C order of one index, or of a grid of them."""
    place = 0
    for at, length in zip(index, shape, strict=True):
        place = place * length + at
    return place


def _covering(shape: Shape, first: int, last: int) -> Window:
    """The smallest window that holds the elements from `first` to `last`, and is unbroken in C order."""
    cover = []
    is_narrow = True
    for low, high, length in zip(
        np.unravel_index(first, shape), np.unravel_index(last, shape), shape, strict=True
    ):
        cover.append(slice(int(low), int(high) + 1) if is_narrow else slice(0, length))
        is_narrow = is_narrow and low == high
    return tuple(cover)


class Permuted(View):
    def __init__(self, parts: Sequence[LazyArray], axes: tuple[int, ...]) -> None:
        (self._source,), self._axes = parts, axes
        if sorted(axes) != list(range(len(self._source.shape))):
            raise DumpError(f"shape {list(self._source.shape)} has no order of axes {list(axes)}")
        super().__init__(parts, tuple(self._source.shape[axis] for axis in axes))
        self.keeps_rows = axes[-1:] == (len(axes) - 1,)

    def load(self) -> Array:
        return self._source.load().transpose(self._axes)

    def window(self, index: Window) -> Array:
        own = tuple(index[self._axes.index(axis)] for axis in range(len(index)))
        return self._source.window(own).transpose(self._axes)

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        return np.arange(len(index[0])), [index[axis] for axis in self._axes or (0,)]
