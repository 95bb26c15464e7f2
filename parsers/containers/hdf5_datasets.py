"""Turns an HDF5 dataset into lazy arrays: read in place where they are plain, otherwise through h5py."""

import math
from functools import partial
from typing import Any

import numpy as np

from probe_tui.parsers.containers.elements import Field, c_strides, leaf_fields, plain_dtype
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.hdf5_arrays import Hdf5Array, chunk_counts
from probe_tui.parsers.containers.hdf5_files import linked_file, require_filters
from probe_tui.parsers.containers.limits import (
    MAX_DEFLATE_RATIO,
    MAX_HDF5_CHUNK_BYTES,
    MAX_HDF5_CHUNKS,
    check_expansion,
)
from probe_tui.parsers.containers.members import Member, array_member, join_key
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import require_regular
from probe_tui.parsers.model.lazy import LazyArray, MemoryArray


def dataset_members(key: str, dataset: Any, root: str) -> list[Member]:
    # Before anything else: merely asking for the shape can open a virtual dataset's source files.
    if dataset.is_virtual:
        raise DumpError("a virtual dataset, which is not read; compare the files that it draws on")
    return [
        array_member(join_key(key, *field.names), partial(_array, dataset, field, root))
        for field in leaf_fields(dataset.dtype)
    ]


def _array(dataset: Any, field: Field, root: str) -> LazyArray:
    import h5py

    dtype, itemsize = _dtype(field.dtype), dataset.dtype.itemsize
    if dataset.shape is None:
        return MemoryArray(np.empty(0, dtype))
    path, shape = dataset.file.filename, dataset.shape + field.shape
    if extent := _plain_extent(dataset, path, root):
        strides = c_strides(dataset.shape, itemsize) + field.strides
        return StridedArray(extent, shape, dtype, strides, field.offset, swapped=not field.dtype.isnative)
    require_filters(dataset)
    file_bytes = require_regular(path)
    check_expansion(dataset.shape, itemsize, MAX_DEFLATE_RATIO * file_bytes)
    if dataset.chunks and math.prod(dataset.chunks) * itemsize > MAX_HDF5_CHUNK_BYTES:
        raise DumpError(f"its chunks are larger than {MAX_HDF5_CHUNK_BYTES >> 30} GB")
    name = h5py.h5i.get_name(dataset.id)
    chunk_shape = dataset.chunks and dataset.chunks + field.shape
    if chunk_shape and math.prod(chunk_counts(shape, chunk_shape)) > max(MAX_HDF5_CHUNKS, file_bytes):
        raise DumpError(f"it has more than {MAX_HDF5_CHUNKS:,} chunks, most of which were never written")
    return Hdf5Array(path, name, field.names, shape, dtype, itemsize, chunk_shape, dataset.dtype.hasobject)


def _dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    import h5py

    if not stored.hasobject:
        return plain_dtype(stored)
    if h5py.check_string_dtype(stored) is None:
        raise DumpError("ragged arrays and references are not supported")
    return np.dtype(object)


def _plain_extent(dataset: Any, path: str, root: str) -> Extent | None:
    """Where the elements lie, if they are in one piece and laid out as NumPy would."""
    import h5py

    stored = dataset.dtype
    is_plain = not stored.hasobject and dataset.id.get_type() == h5py.h5t.py_create(stored, logical=True)
    if pieces := dataset.external:
        # Never left to HDF5, which would look for these files in the working folder.
        files = [linked_file(name, path, root) for name, _, _ in pieces]
        if len(pieces) > 1 or not is_plain:
            raise DumpError("external storage is read only if it is one piece of plain elements")
        path, (_, start, size) = files[0], pieces[0]
    else:
        start, size = dataset.id.get_offset(), dataset.id.get_storage_size()
        if not is_plain or start is None or not size:
            return None
    if start < 0:
        raise DumpError("damaged offset")
    return Extent(path, start, max(min(size, require_regular(path) - start), 0))
