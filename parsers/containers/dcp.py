"""`torch.distributed.checkpoint`: metadata that tells where the chunks of each tensor lie in other files."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from probe_tui.parsers.containers import safetensors, torch
from probe_tui.parsers.containers.assembled import AssembledArray, Piece
from probe_tui.parsers.containers.dcp_files import DATA_ENDING, METADATA, METADATA_NAME, parts_beside
from probe_tui.parsers.containers.dcp_metadata import MODULE, Value, read_metadata
from probe_tui.parsers.containers.descriptors import Descriptor
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import check_expansion
from probe_tui.parsers.containers.members import (
    UNREAD,
    Contents,
    Member,
    OpenFile,
    array_member,
    join_key,
    uncovered,
    unread_bytes,
)
from probe_tui.parsers.containers.torch_tensors import named_dtype
from probe_tui.parsers.errors import DumpError, as_error, file_problem
from probe_tui.parsers.files import check_relative, natural_key, require_regular
from probe_tui.parsers.model.lazy import Array, LazyArray, MemoryArray, Shape, Window


def recognises(file: OpenFile) -> bool:
    return file.head.startswith(b"\x80") and MODULE.encode() in file.head[:64]


def read(file: OpenFile) -> Contents:
    path = Path(file.path)
    parts = parts_beside(path)
    values: dict[str, Value] = {}
    read_metadata(path, values)
    described = [part for part in parts if METADATA_NAME.fullmatch(part.name) and path.name != METADATA]
    for other in described:
        try:
            if other != path:
                read_metadata(other, values)
        except (DumpError, OSError) as error:
            raise as_error(file_problem(error), other.name) from None
    folder, members = _Folder(path.parent), list[Member]()
    for value in sorted(values.values(), key=lambda value: natural_key(value.name)):
        members += folder.members(value)
    spans = _spans(values)
    if not any(member.problem for member in members):
        for name, used in spans.items():
            members += folder.unaccounted(name, used)
    unused = [part.name for part in parts if part.name not in spans and part not in described]
    return Contents(members, file.size, unused=unused)


def _spans(values: dict[str, Value]) -> dict[str, list[tuple[int, int]]]:
    """The bytes that are in use, by file."""
    spans = defaultdict(list)
    for value in values.values():
        for copies in value.copies.values():
            for stored in copies:
                spans[stored.file].append((stored.offset, stored.offset + stored.length))
    return spans


@dataclass
class Chunk(LazyArray):
    """One rank's box of a tensor. Its archive is opened only when it is read: there can be 100,000."""

    extent: Extent
    shape: Shape
    dtype: np.dtype[Any]

    def window(self, index: Window) -> Array:
        return self._array.window(index)

    def chunks(self, size: int) -> Iterator[Array]:
        return self._array.chunks(size)

    def pick(self, places: Array) -> Array:
        return self._array.pick(places)

    def load(self) -> Array:
        return self._array.load()

    @cached_property
    def _array(self) -> LazyArray:
        name = Path(self.extent.path).name
        members = [member for member in _saved_in(self.extent) if not member.attribute]
        if problem := next((member.problem for member in members if member.problem), None):
            raise as_error(problem, name)
        array = members[0].array if len(members) == 1 else None
        if array is None or (array.shape, array.dtype) != (self.shape, self.dtype):
            raise DumpError(f"{name} lacks the chunk that the metadata describes; is it from another save?")
        return array


def _saved_in(extent: Extent) -> list[Member]:
    """What one `torch.save` put there. A zip reader would see only the last one of the file."""
    try:
        with Descriptor(extent.path) as descriptor:
            whole = OpenFile(extent.path, "", descriptor, extent.start + extent.size, b"", 0, {})
            file = whole.from_position(extent.start)
            if safetensors.recognises(file):
                raise DumpError("chunks in safetensors format are not supported")
            if not torch.recognises(file):
                raise DumpError(f"no chunk starts at byte {extent.start:,}; is it from another save?")
            return torch.read(file).members
    except (DumpError, OSError) as error:
        raise as_error(file_problem(error), Path(extent.path).name) from None


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sizes: dict[str, int] = {}  # of the data files that were asked for
        self._paths: dict[str, str] = {}

    def members(self, value: Value) -> Iterator[Member]:
        """Without collectives, every rank saves its replica. Other checkpoints have no place for those."""
        for copy in range(max(map(len, value.copies.values()), default=1)):
            name = value.name + f"@copy{copy + 1}" * bool(copy)
            if value.shape is None:
                found = self._object(name, value, copy)
            else:
                found = [array_member(name, partial(self._tensor, value, value.shape, copy))]
            yield from (member._replace(attribute=True) if copy else member for member in found)

    def unaccounted(self, name: str, spans: list[tuple[int, int]]) -> list[Member]:
        """Bytes that no chunk uses. Also a loss that no tensor has noticed, since it hit an empty chunk."""
        try:
            size = self._require(name, max(end for _, end in spans))
        except DumpError as error:
            return [Member(UNREAD, problem=file_problem(error))]
        return unread_bytes(uncovered(spans, size), f"of {name}")

    def _object(self, name: str, value: Value, copy: int) -> list[Member]:
        try:
            return [m._replace(key=join_key(name, m.key)) for m in _saved_in(self._extent(value, (), copy))]
        except DumpError as error:
            return [Member(f"{name}/", problem=file_problem(error))]  # it may have been a list or a dict

    def _tensor(self, value: Value, shape: Shape, copy: int) -> LazyArray:
        dtype = named_dtype(value.dtype)
        if 0 in shape:
            check_expansion(shape, dtype.itemsize, 0)
            return MemoryArray(np.empty(shape, dtype))
        if (held := sum(map(math.prod, value.sizes.values()))) < math.prod(shape):
            raise DumpError(f"its chunks leave a hole: they hold {held:,} of {math.prod(shape):,} elements")
        if any(len(origin) != len(shape) for origin in value.sizes):
            raise DumpError("damaged offsets")
        extents = {origin: self._extent(value, origin, copy) for origin in value.sizes}
        check_expansion(shape, dtype.itemsize, sum(extent.size for extent in extents.values()))
        pieces = [
            Piece(origin, Chunk(extents[origin], sizes, dtype)) for origin, sizes in value.sizes.items()
        ]
        whole = AssembledArray(shape, pieces)
        return whole if len(pieces) > 1 else pieces[0].array

    def _extent(self, value: Value, origin: Shape, copy: int) -> Extent:
        if not (copies := value.copies.get(origin)):
            raise DumpError("the metadata does not tell where one of its chunks lies")
        stored = copies[min(copy, len(copies) - 1)]
        if stored.transforms:
            raise DumpError(f"written through {stored.transforms}, which is not supported")
        self._require(stored.file, stored.offset + stored.length)
        return Extent(self._paths[stored.file], stored.offset, stored.length)

    def _require(self, name: str, needed: int) -> int:
        """The size of a data file, which must reach that far."""
        if name not in self._sizes:
            # Only such files are watched for changes by the cache.
            if "/" in check_relative(name) or name.startswith(".") or not name.endswith(DATA_ENDING):
                raise DumpError(f"{name!r} is no {DATA_ENDING} file beside the metadata")
            self._paths[name] = str(self._path / name)
            try:
                self._sizes[name] = require_regular(self._paths[name])
            except (DumpError, OSError) as error:
                raise as_error(file_problem(error), name) from None
        if needed > (size := self._sizes[name]):
            raise DumpError(f"{name} is cut short: needs {needed:,} bytes, but has {size:,}")
        return size
