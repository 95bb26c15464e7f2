"""An HDF5 dataset that only h5py can read, in bounded memory and with each chunk inflated once."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from probe_tui.parsers.containers.assembled import Piece
from probe_tui.parsers.containers.elements import decode
from probe_tui.parsers.containers.hdf5_files import open_hdf5, plain_errors, require_filters
from probe_tui.parsers.containers.hdf5_heap import read_isolated
from probe_tui.parsers.containers.spill import spilled
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import (
    SLAB_ELEMENTS,
    Array,
    LazyArray,
    MemoryArray,
    Shape,
    Window,
    rechunk,
    shape_of,
    slabs_in,
    whole,
)

_SLAB_BYTES = 1 << 24  # few calls into HDF5, little memory
_BAND_BYTES = 1 << 26  # a larger band of chunks is kept on disk
_HEAP_BYTES = 1 << 8  # reckoned for an element of varying length
_CHUNKS_PER_READ = 1 << 10  # HDF5 takes kilobytes for each chunk of a read, even for an unwritten one


@dataclass
class Hdf5Array(LazyArray):
    """A dataset, or one field of a compound one. Strings of varying length are objects that hold bytes."""

    path: str
    name: bytes  # reached through hard links alone
    fields: tuple[str, ...]
    shape: Shape
    dtype: np.dtype[Any]
    element_bytes: int  # in the file, all fields together
    chunk_shape: Shape | None
    in_heap: bool  # it, or another field of its dataset, has elements of varying length

    def window(self, index: Window) -> Array:
        with self._reader() as read:
            return read(index)

    def chunks(self, size: int) -> Iterator[Array]:
        with self._reader() as read:
            yield from rechunk((piece for band in self._bands() for piece in self._scan(read, band)), size)

    def _bands(self) -> Iterator[Window]:
        """Windows that follow each other in C order, and that cut no chunk."""
        chunk_shape = self.chunk_shape or (1,) * len(self.shape)
        # Past the first axis on which a chunk is longer than 1, C order runs through all chunks at once.
        axis = next((n for n, length in enumerate(chunk_shape) if length > 1), len(self.shape))
        return self._tiles((*chunk_shape[: axis + 1], *self.shape[axis + 1 :]), whole(self.shape))

    def _scan(self, read: Callable[[Window], Array], band: Window) -> Iterator[Array]:
        shape = shape_of(band)
        if self.chunk_shape is None or math.prod(shape) * self.element_bytes <= _BAND_BYTES:
            yield read(band)
        elif self.dtype.hasobject:  # objects have no bytes to put on disk
            yield from map(read, slabs_in(band, SLAB_ELEMENTS))
        else:
            # As when it is chunked by columns. Reading a few rows at a time would inflate it again for each.
            pieces = (
                Piece(tuple(part.start for part in _inside(tile, band)), MemoryArray(read(tile)))
                for tile in self._tiles(self.chunk_shape, band)
            )
            with spilled(shape, pieces) as on_disk:
                yield from on_disk.chunks(SLAB_ELEMENTS)

    def _tiles(self, unit: Shape, index: Window, most: int = SLAB_ELEMENTS) -> Iterator[Window]:
        """Cuts a window along a grid with cells of shape `unit`, into tiles of at least one cell."""
        if 0 in shape_of(index):
            return
        axes = list(zip(index, unit, strict=True))
        cells = tuple(slice(part.start // length, -(-part.stop // length)) for part, length in axes)
        fitting = _SLAB_BYTES // (math.prod(unit) * (self.element_bytes + _HEAP_BYTES * self.in_heap))
        for tile in slabs_in(cells, max(1, min(most, fitting))):
            yield tuple(
                slice(max(along.start * length, part.start), min(along.stop * length, part.stop))
                for along, (part, length) in zip(tile, axes, strict=True)
            )

    @contextmanager
    def _reader(self) -> Iterator[Callable[[Window], Array]]:
        if self.in_heap:
            yield partial(read_isolated, self.path, self._read_from)
        else:
            with plain_errors(), open_hdf5(self.path) as file:
                yield partial(self._read, self._dataset(file))

    def _dataset(self, file: Any) -> Any:
        dataset = file[self.name]
        require_filters(dataset)
        return dataset

    def _read_from(self, file: Any, index: Window) -> Array:
        return self._read(self._dataset(file), index)

    def _read(self, dataset: Any, index: Window) -> Array:
        if self.chunk_shape:
            tiles = list(self._tiles(self.chunk_shape, index, _CHUNKS_PER_READ))
        else:
            tiles = list(self._tiles((1,) * len(index), index))
        if len(tiles) == 1:
            return self._read_tile(dataset, index)
        values = np.empty(shape_of(index), self.dtype)
        for tile in tiles:
            values[_inside(tile, index)] = self._read_tile(dataset, tile)
        return values

    def _read_tile(self, dataset: Any, index: Window) -> Array:
        values: Any = np.asarray(dataset[index[: dataset.ndim] or ...])
        for name in self.fields:
            values = values[name]
        values = values[(..., *index[dataset.ndim :])]
        if values.shape != shape_of(index):
            raise DumpError("the dataset has changed since it was listed")
        if self.dtype.hasobject:
            return np.asarray(values, object)
        return decode(values.view(self.dtype), not values.dtype.isnative)


def chunk_counts(shape: Shape, chunk_shape: Shape) -> Shape:
    return tuple(-(-length // step) for length, step in zip(shape, chunk_shape, strict=True))


def _inside(inner: Window, outer: Window) -> Window:
    """The inner window, counted from the corner of the outer one."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
