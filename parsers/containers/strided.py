"""An array whose elements lie at regular distances in a run of bytes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from probe_tui.parsers.containers.elements import c_strides, decode
from probe_tui.parsers.containers.extents import Extent, ReadAt
from probe_tui.parsers.containers.limits import MAX_AXES, check_expansion
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, LazyArray, Shape, Window, rechunk, shape_of, slabs

_PIECE_BYTES = 1 << 22  # the most that is read at once in order to pick elements from it
_GAP_BYTES = 1 << 13  # reading through a smaller gap costs less than another system call
_SLAB_BYTES = 1 << 25  # a transposed array needs one read a column for each slab, so slabs are large
_PICKS_PER_MAPPING = 1024  # each brings up to 64 kB into memory, until its mapping is dropped
_MAPPED_BYTES = 1 << 16  # a mapping holds a file descriptor, which a smaller array is not worth


@dataclass
class StridedArray(LazyArray):
    """Checked on construction to lie within its extent. Offset and strides are in bytes."""

    extent: Extent
    shape: Shape
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    offset: int = 0
    swapped: bool = False
    conjugated: bool = False
    negated: bool = False

    def __post_init__(self) -> None:
        self.strides = _checked(self.shape, self.strides, self.dtype.itemsize, self.offset, self.extent.size)

    @property
    def path(self) -> str:
        return self.extent.path

    def window(self, index: Window) -> Array:
        with self.extent.reader() as read:
            return self._window(read, index)

    def chunks(self, size: int) -> Iterator[Array]:
        itemsize, total = self.dtype.itemsize, self.size
        with self.extent.reader() as read:
            if _is_contiguous(self.shape, self.strides, itemsize):
                for first in range(0, total, size):
                    data = read(self.offset + first * itemsize, min(size, total - first) * itemsize)
                    yield self._decode(np.frombuffer(data, self.dtype))
            else:
                windows = slabs(self.shape, max(size, _SLAB_BYTES // itemsize))
                yield from rechunk((self._window(read, window) for window in windows), size)

    def stretch(self, start: int, stop: int) -> "StridedArray | None":
        itemsize = self.dtype.itemsize
        # Other extents are inflated, decoded or checked from their start.
        if type(self.extent) is not Extent or not _is_contiguous(self.shape, self.strides, itemsize):
            return None
        return replace(
            self, shape=(stop - start,), strides=(itemsize,), offset=self.offset + start * itemsize
        )

    def load(self) -> Array:
        return super().load() if (mapped := self._mapped()) is None else self._decode(mapped)

    def pick(self, places: Array) -> Array:
        picked = np.empty(len(places), self.dtype)
        for batch in np.array_split(np.argsort(places), 1 + len(places) // _PICKS_PER_MAPPING):
            if (mapped := self._mapped()) is None:
                return super().pick(places)
            picked[batch] = mapped[np.unravel_index(places[batch], self.shape)]
        return self._decode(picked)

    def _mapped(self) -> Array | None:
        mapping = self.extent.mapped() if self.size * self.dtype.itemsize >= _MAPPED_BYTES else None
        return (
            None
            if mapping is None
            else np.ndarray(self.shape, self.dtype, mapping, self.offset, self.strides)
        )

    def _window(self, read: ReadAt, index: Window) -> Array:
        values = np.empty(shape_of(index), self.dtype)
        if values.size:
            start = sum(part.start * stride for part, stride in zip(index, self.strides, strict=True))
            _gather(read, self.offset + start, self.strides, values)
        return self._decode(values)

    def _decode(self, values: Array) -> Array:
        values = decode(values, self.swapped)
        if self.conjugated:
            values = np.asarray(np.conjugate(values))
        return np.asarray(np.negative(values)) if self.negated else values


@lru_cache(maxsize=1024)  # a dump's thousands of files share a few shapes
def _checked(
    shape: Shape, strides: tuple[int, ...], itemsize: int, offset: int, room: int
) -> tuple[int, ...]:
    """The strides to read by."""
    if len(shape) > MAX_AXES:
        raise DumpError(f"more than {MAX_AXES} axes")
    needed = offset + _span(shape, strides, itemsize)
    if 0 not in shape and needed > room:
        raise DumpError(f"cut short: shape {shape} needs {needed:,} bytes, but has {room:,}")
    check_expansion(shape, itemsize, room)
    # The stride of an axis of length 1 is arbitrary, and may not even fit NumPy's integers.
    return tuple(s if n > 1 else 0 for n, s in zip(shape, strides, strict=True))


def _span(shape: Shape, strides: tuple[int, ...], itemsize: int) -> int:
    """The bytes from the first element to the end of the last."""
    return itemsize + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


@lru_cache(maxsize=256)
def _is_contiguous(shape: Shape, strides: tuple[int, ...], itemsize: int) -> bool:
    axes = zip(shape, strides, c_strides(shape, itemsize), strict=True)
    return all(length == 1 or stride == dense for length, stride, dense in axes)


def _gather(read: ReadAt, start: int, strides: tuple[int, ...], out: Array) -> None:
    """Fill `out` in file order, a bounded piece at a time, and skip wide gaps."""
    span = _span(out.shape, strides, out.itemsize)
    if span <= max(_GAP_BYTES, out.itemsize):
        out[...] = np.ndarray(out.shape, out.dtype, read(start, span), 0, strides)
        return
    # A row is one index of the axis that lies outermost in the file.
    axis = max(range(out.ndim), key=lambda axis: strides[axis] if out.shape[axis] > 1 else -1)
    rows, stride, row_strides = np.moveaxis(out, axis, 0), strides[axis], strides[:axis] + strides[axis + 1 :]
    row_span = span - (len(rows) - 1) * stride
    if row_span > min(_PIECE_BYTES, _GAP_BYTES + 4 * out.nbytes // len(rows)):
        for row in range(len(rows)):
            _gather(read, start + row * stride, row_strides, rows[row, ...])
        return
    apart = stride - row_span > _GAP_BYTES
    step = row_span if apart else stride
    batch = max(1, _PIECE_BYTES // step)
    for first in range(0, len(rows), batch):
        part, position = rows[first : first + batch], start + first * stride
        if apart:
            data = b"".join(
                [read(at, row_span) for at in range(position, position + len(part) * stride, stride)]
            )
        else:
            data = read(position, (len(part) - 1) * stride + row_span)
        part[...] = np.ndarray(part.shape, out.dtype, data, 0, (step, *row_strides))
