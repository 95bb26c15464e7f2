"""Arrays that undo a change of the converter as they are read."""

from dataclasses import dataclass

import numpy as np

from probe_tui.parsers.ggml.architectures import source_rows
from probe_tui.parsers.model.lazy import Array, LazyArray, Window, shape_of


@dataclass
class _Undone(LazyArray):
    stored: LazyArray

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.stored.shape, self.stored.dtype


@dataclass
class Deinterleaved(_Undone):
    head_size: int

    def window(self, index: Window) -> Array:
        rows, *rest = index
        first, stop = rows.start - rows.start % self.head_size, rows.stop + -rows.stop % self.head_size
        heads = self.stored.window((slice(first, stop), *rest))
        order = np.argsort(source_rows(np.arange(stop - first), self.head_size))
        values: Array = heads[order[rows.start - first : rows.stop - first]]
        return values


class Transposed(_Undone):
    def __post_init__(self) -> None:
        self.shape, self.dtype = self.stored.shape[::-1], self.stored.dtype

    def window(self, index: Window) -> Array:
        return self.stored.window(index[::-1]).T


class LessOne(_Undone):
    def window(self, index: Window) -> Array:
        return np.asarray(self.stored.window(index) - self.dtype.type(1))


@dataclass
class Expert(_Undone):
    number: int

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.stored.shape[1:], self.stored.dtype

    def window(self, index: Window) -> Array:
        return self.stored.window((slice(self.number, self.number + 1), *index)).reshape(shape_of(index))


@dataclass
class FirstRows(_Undone):
    count: int

    def __post_init__(self) -> None:
        self.shape, self.dtype = (self.count, *self.stored.shape[1:]), self.stored.dtype

    def window(self, index: Window) -> Array:
        return self.stored.window(index)
