"""TensorFlow checkpoints: an index of variables, whose bytes lie in data shards beside it."""

import math
from functools import partial
from pathlib import Path

from probe_tui.parsers.containers.assembled import AssembledArray, Piece
from probe_tui.parsers.containers.crc32c import CheckedExtent
from probe_tui.parsers.containers.elements import c_strides, is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import check_expansion, checked_sizes
from probe_tui.parsers.containers.members import (
    Contents,
    Member,
    OpenFile,
    array_member,
    uncovered,
    unread_bytes,
)
from probe_tui.parsers.containers.protobuf import Message
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.containers.tf_files import shard_name, shards_beside
from probe_tui.parsers.containers.tf_index import has_footer, read_table
from probe_tui.parsers.containers.tf_strings import StringArray
from probe_tui.parsers.errors import DumpError, as_error, file_problem
from probe_tui.parsers.files import natural_key, require_regular
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import LazyArray, Shape

# Field numbers of BundleHeaderProto, BundleEntryProto, and a slice's extent.
_SHARD_COUNT, _BIG_ENDIAN = 1, 2
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC, _SLICES = range(1, 8)
_START, _LENGTH = 1, 2

_SLICE_PREFIX = b"\0"
_WHOLE_AXIS = -1
_STRING = 7
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64", 9: "int64",
    10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32", 23: "uint64",
    24: "float8_e5m2", 25: "float8_e4m3fn",
    11: "int8", 12: "uint8", 13: "int32", 15: "int16", 16: "uint16",  # quantised: the stored integers
}  # fmt: skip
_OPAQUE_DTYPES = {20: "resource", 21: "variant"}


def recognises(file: OpenFile) -> bool:
    """Other programs write `.index` files too, so only shards beside it vouch for one that was cut."""
    return has_footer(file) or bool(shards_beside(Path(file.path)))


def read(file: OpenFile) -> Contents:
    table, end = read_table(file)
    if b"" not in table:
        raise DumpError("not a checkpoint index: it has no header")
    bundle = _Bundle(file.path, table)
    keys = [key for key in table if key and not key.startswith(_SLICE_PREFIX)]
    names = {key: key.decode(errors="backslashreplace") for key in keys}
    keys.sort(key=lambda key: natural_key(names[key]))
    members = [array_member(names[key], partial(bundle.variable, key)) for key in keys]
    # A variable with a problem fails already, and its bytes would be counted again.
    return Contents(members if any(m.problem for m in members) else members + bundle.unread(), end)


class _Bundle:
    def __init__(self, index: str, table: dict[bytes, bytes]) -> None:
        self._index, self._table = index, table
        self._header = Message(table[b""])
        self._shards: dict[int, Extent] = {}
        self._spans: dict[str, list[tuple[int, int]]] = {}  # by shard's path: where its tensors lie

    def variable(self, key: bytes) -> LazyArray:
        entry = Message(self._table[key])
        if _SLICES not in entry:
            return self._stored(entry)
        shape = _shape(entry)
        pieces = [self._piece(key, part.messages(1), shape) for part in entry.messages(_SLICES)]
        if 0 in shape:
            check_expansion(shape, pieces[0].array.dtype.itemsize, 0)
        return AssembledArray(shape, pieces, checksummed=True)

    def unread(self) -> list[Member]:
        """What the shards hold beyond the variables that were asked for."""
        count, members = self._header.number(_SHARD_COUNT), []
        spans = {Path(path).name: found for path, found in self._spans.items()}
        for shard in shards_beside(Path(self._index)):
            # A shard of another count is left over from an earlier save.
            if shard.name.endswith(f"-of-{count:05}") and shard.is_file():
                gaps = uncovered(spans.get(shard.name, ()), require_regular(shard))
                members += unread_bytes(gaps, f"of {shard.name}")
        return members

    def _piece(self, key: bytes, axes: list[Message], shape: Shape) -> Piece:
        if len(axes) != len(shape):
            raise DumpError("damaged slice")
        spans = [(a.number(_START), a.number(_LENGTH) if _LENGTH in a else _WHOLE_AXIS) for a in axes]
        entry = self._table.get(_slice_key(key, spans))
        if entry is None:
            raise DumpError("one of its slices is not in the index")
        return Piece(tuple(start for start, _ in spans), self._stored(Message(entry)))

    def _stored(self, entry: Message) -> LazyArray:
        code, shape = entry.number(_DTYPE), _shape(entry)
        if code != _STRING and code not in _DTYPES:
            raise DumpError(f"dtype {_OPAQUE_DTYPES.get(code, code)} is not supported")
        shard, start, size = self._shard(entry.number(_SHARD)), entry.number(_OFFSET), entry.number(_SIZE)
        if start + size > shard.size:
            raise DumpError(
                f"{Path(shard.path).name} is cut short: needs {start + size:,} bytes, but has {shard.size:,}"
            )
        self._spans.setdefault(shard.path, []).append((start, start + size))
        if code == _STRING:
            return StringArray(Extent(shard.path, start, size), shape, entry.number(_CRC))
        dtype = numpy_dtype(_DTYPES[code])
        if size != math.prod(shape) * dtype.itemsize:
            raise DumpError(f"shape {shape} does not match its {size:,} bytes")
        extent = CheckedExtent(shard.path, start, size, entry.number(_CRC))
        swapped = is_swapped("big" if self._header.number(_BIG_ENDIAN) else "little")
        return StridedArray(extent, shape, dtype, c_strides(shape, dtype.itemsize), swapped=swapped)

    def _shard(self, number: int) -> Extent:
        if number not in self._shards:
            path = shard_name(self._index, number, self._header.number(_SHARD_COUNT))
            try:
                self._shards[number] = Extent(path, 0, require_regular(path))
            except (DumpError, OSError) as error:
                raise as_error(file_problem(error), Path(path).name) from None
        return self._shards[number]


def _shape(entry: Message) -> Shape:
    return checked_sizes([axis.number(1) for axis in entry.message(_SHAPE).messages(2)], "shape")


def _slice_key(name: bytes, spans: list[tuple[int, int]]) -> bytes:
    axis_count = bytes([1, len(spans)]) if spans else b"\0"
    numbers = b"".join(_ordered_signed(number) for span in spans for number in span)
    return _SLICE_PREFIX + name + b"\0\1" + axis_count + numbers


def _ordered_signed(number: int) -> bytes:
    """Two's complement with the width in its top bits, so that the bytes sort as the numbers do."""
    width = max(number, ~number).bit_length() // 7 + 1
    top_bits = ((1 << width) - 1) << 7 * width
    return (number % (1 << 8 * width) ^ top_bits).to_bytes(width, "big")
