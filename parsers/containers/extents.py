"""Runs of bytes inside a file, plain or deflated, read by position."""

import mmap
import os
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from probe_tui.parsers.containers.descriptors import Descriptor
from probe_tui.parsers.errors import DumpError

ReadAt = Callable[[int, int], bytes]  # (position, count) gives exactly `count` bytes

_PACKED_PIECE_BYTES = 1 << 16
_SKIPPED_PIECE_BYTES = 1 << 20
_CUT_SHORT = "the file is cut short"


@dataclass(frozen=True, slots=True)
class Extent:
    """`size` bytes that lie in a file as they are."""

    path: str
    start: int
    size: int

    def __reduce__(self) -> tuple[Any, ...]:
        """What `dataclass` writes for a frozen class takes five times as long."""
        return type(self), tuple([getattr(self, name) for name in self.__match_args__])

    def reader(self) -> AbstractContextManager[ReadAt]:
        return _Reading(self)

    def reader_on(self, descriptor: int) -> ReadAt:
        """A reader for a caller that has the file open already."""
        return partial(_read_plain, descriptor, self.start)

    def mapped(self) -> memoryview | None:
        """The bytes as a read-only mapping, if the file allows one."""
        with Descriptor(self.path) as descriptor:
            try:
                mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            except (OSError, ValueError):  # an emptied file, or a file system without mappings
                return None
        view = memoryview(mapping)[self.start : self.start + self.size]
        return view if len(view) == self.size else None


@dataclass(frozen=True, slots=True)
class DeflatedExtent(Extent):
    """`size` bytes that are inflated as they are read. Reading backwards starts again from the top."""

    packed_size: int
    crc: int

    def reader_on(self, descriptor: int) -> ReadAt:
        return _Inflater(self, partial(_read_plain, descriptor, self.start)).read

    def mapped(self) -> None:
        return None


class _Reading:
    __slots__ = ("_extent", "_file")

    def __init__(self, extent: Extent) -> None:
        self._extent = extent

    def __enter__(self) -> ReadAt:
        self._file = Descriptor(self._extent.path)
        return self._extent.reader_on(self._file.number)

    def __exit__(self, *_: object) -> None:
        self._file.__exit__()


def _read_plain(descriptor: int, start: int, position: int, count: int) -> bytes:
    data = os.pread(descriptor, count, start + position)
    while len(data) < count:
        more = os.pread(descriptor, count - len(data), start + position + len(data))
        if not more:
            raise DumpError(_CUT_SHORT)
        data += more
    return data


class _Inflater:
    def __init__(self, extent: DeflatedExtent, read_packed: ReadAt) -> None:
        self._extent = extent
        self._read_packed = read_packed
        self._rewind()

    def _rewind(self) -> None:
        self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
        self._position = self._packed_position = self._crc = 0

    def read(self, position: int, count: int) -> bytes:
        if position < self._position:
            self._rewind()
        while self._position < position:
            self._take(min(position - self._position, _SKIPPED_PIECE_BYTES))
        return self._take(count)

    def _take(self, count: int) -> bytes:
        pieces = []
        while count:
            packed = self._stream.unconsumed_tail or self._next_packed()
            try:
                piece = self._stream.decompress(packed, count)
            except zlib.error:
                raise DumpError("damaged compressed data") from None
            if not piece and (not packed or self._stream.eof):
                raise DumpError("the compressed data ends early")
            pieces.append(piece)
            count -= len(piece)
            self._position += len(piece)
            self._crc = zlib.crc32(piece, self._crc)
        if self._position == self._extent.size and self._crc != self._extent.crc:
            raise DumpError("damaged compressed data (wrong checksum)")
        return b"".join(pieces)

    def _next_packed(self) -> bytes:
        count = min(_PACKED_PIECE_BYTES, self._extent.packed_size - self._packed_position)
        self._packed_position += count
        return self._read_packed(self._packed_position - count, count)
