"""A saved set of sparse tables: `{table}/{part}/slice.data`, where row i of each part belongs to key i."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from probe_tui.parsers.containers.elements import c_strides, is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import checked_sizes
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError, as_error, file_problem
from probe_tui.parsers.files import entries, is_folder, open_binary, require_regular
from probe_tui.parsers.layouts.recsdk.common import StepSource
from probe_tui.parsers.model.lazy import LazyArray, Shape
from probe_tui.parsers.model.slots import Slot

_DATA, _ATTRIBUTE = "slice.data", "slice.attribute"
_KEY, _EMBEDDING = "key", "embedding"
_UNMERGED = re.compile(r"slice_[0-9]+\.data")


@dataclass
class SparseModel(StepSource):
    prefixes: tuple[str, ...]  # of the names under each folder

    def slots(self, notices: list[str]) -> Iterator[Slot]:
        for folder, prefix in zip(self.paths, self.prefixes, strict=True):
            try:
                tables = _subfolders(self.root / folder)
                if not tables:
                    raise DumpError("holds no table")
            except (DumpError, OSError) as error:
                yield Slot(folder, self.category, folder, prefix or "/", problem=file_problem(error))
                continue
            for table in tables:
                yield from self._table(prefix + table, f"{folder}/{table}")

    def _table(self, name: str, folder: str) -> Iterator[Slot]:
        try:
            parts = _subfolders(self.root / folder)
            if "HBM" in parts or "DDR" in parts:
                raise DumpError("saved in the layout of the 2023 releases, which is not supported")
        except (DumpError, OSError) as error:
            yield Slot(name, self.category, folder, f"{name}/", problem=file_problem(error))
            return
        parts = [_EMBEDDING, *(part for part in parts if part not in (_KEY, _EMBEDDING))]
        try:
            keys = _array(self.root / folder / _KEY, np.int64, axes=1)
        except (DumpError, OSError) as error:
            source = f"{folder}/{_KEY}/{_DATA}"
            yield from (
                Slot(f"{name}/{p}", self.category, source, problem=file_problem(error)) for p in parts
            )
            return
        for part in parts:
            rows = partial(_rows, self.root / folder / part, keys)
            slot = self.array_slot(f"{name}/{part}", f"{folder}/{part}/{_DATA}", rows)
            slot.keys = None if slot.problem else keys
            yield slot


def _subfolders(folder: Path) -> list[str]:
    """Broken links are kept, so that they are reported."""
    return [e.name for e in entries(folder) if is_folder(e) or (e.is_symlink() and not Path(e.path).exists())]


def _rows(folder: Path, keys: LazyArray) -> LazyArray:
    rows = _array(folder, np.float32, axes=2)
    if rows.shape[0] != keys.size:
        raise DumpError(f"{rows.shape[0]:,} rows for {keys.size:,} keys")
    return rows


def _array(folder: Path, element: type[np.generic], axes: int) -> LazyArray:
    if leftover := next((e.name for e in entries(folder) if _UNMERGED.fullmatch(e.name)), None):
        raise DumpError(f"the save was interrupted: {leftover} was never merged")
    dtype, size = np.dtype(element), require_regular(folder / _DATA)
    try:
        shape = _declared_shape(folder / _ATTRIBUTE, axes, dtype.itemsize)
    except (DumpError, OSError) as error:
        raise as_error(file_problem(error), _ATTRIBUTE) from None
    needed = math.prod(shape) * dtype.itemsize
    if size != needed:
        fault = "cut short" if size < needed else "too long"
        raise DumpError(f"{fault}: shape {shape} needs {needed:,} bytes, but has {size:,}")
    extent = Extent(str(folder / _DATA), 0, size)
    return StridedArray(extent, shape, dtype, c_strides(shape, dtype.itemsize), swapped=is_swapped("little"))


def _declared_shape(path: Path, axes: int, itemsize: int) -> Shape:
    layout = struct.Struct(f"<{axes + 1}q")
    with open_binary(path) as stream:
        content = stream.read(layout.size + 1)
    if len(content) != layout.size:
        raise DumpError(f"not the {layout.size} bytes of a shape and an element size")
    *shape, declared_itemsize = layout.unpack(content)
    if declared_itemsize != itemsize:
        raise DumpError(f"elements of {declared_itemsize} bytes, where {itemsize} were expected")
    return checked_sizes(shape, "shape")
