"""Runs of bytes that lie within others: as a part of them, as text, or packed several to a byte."""

import codecs
import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from probe_tui.parsers.containers.extents import Extent, ReadAt
from probe_tui.parsers.errors import DumpError

_TEXT_PIECE_BYTES = 1 << 20
_LONGEST_LINE = 1 << 24


@dataclass(frozen=True, slots=True)
class _Unmapped(Extent):
    def mapped(self) -> None:
        return None


@dataclass(frozen=True, slots=True)
class HeldExtent(_Unmapped):
    """Bytes that were read with the metadata."""

    data: bytes

    def reader_on(self, descriptor: int) -> ReadAt:
        return lambda position, count: self.data[position : position + count]


@dataclass(frozen=True, slots=True)
class _Part(_Unmapped):
    whole: Extent

    def reader_on(self, descriptor: int) -> ReadAt:
        read = self.whole.reader_on(descriptor)
        return lambda position, count: read(self.start + position, count)


def part_of(whole: Extent, start: int, size: int) -> Extent:
    """As much of it as the whole holds."""
    size = max(min(size, whole.size - start), 0)
    if type(whole) is Extent:
        return Extent(whole.path, whole.start + start, size)
    return _Part(whole.path, start, size, whole)


@dataclass(frozen=True, slots=True)
class TranslatedExtent(_Unmapped):
    """Each stored byte stands for a row of a table, such as its two 4-bit numbers in a byte each."""

    stored: Extent
    table: bytes  # 256 rows of one length

    @classmethod
    def of(cls, stored: Extent, table: bytes) -> "TranslatedExtent":
        return cls(stored.path, 0, stored.size * len(table) // 256, stored, table)

    def reader_on(self, descriptor: int) -> ReadAt:
        read_stored = self.stored.reader_on(descriptor)
        rows = np.frombuffer(self.table, np.uint8).reshape(256, -1)
        width = rows.shape[1]

        def read(position: int, count: int) -> bytes:
            first, skipped = divmod(position, width)
            stored = read_stored(first, -(-(skipped + count) // width))
            return rows.take(np.frombuffer(stored, np.uint8), 0).tobytes()[skipped : skipped + count]

        return read


@dataclass(frozen=True, slots=True)
class TextExtent(_Unmapped):
    """Bytes that are stored as one character each, in UTF-8. `size` is the text's, so it may be too large."""

    text: Extent

    def reader_on(self, descriptor: int) -> ReadAt:
        return _TextReader(self.text.reader_on(descriptor), self.text.size).read


class _TextReader:
    """Reading backwards starts again from the top."""

    def __init__(self, read_text: ReadAt, size: int) -> None:
        self._read_text, self._size = read_text, size
        self._rewind()

    def _rewind(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._position = self._text_position = 0

    def read(self, position: int, count: int) -> bytes:
        if position < self._position:
            self._rewind()
        while self._position < position:
            self._next(position - self._position)
        pieces = []
        while self._position < position + count:
            pieces.append(self._next(position + count - self._position))
        return b"".join(pieces)

    def _next(self, most: int) -> bytes:
        count = min(most, _TEXT_PIECE_BYTES, self._size - self._text_position)
        if not count:
            raise DumpError("its data ends early")
        try:
            piece = self._decoder.decode(self._read_text(self._text_position, count)).encode("latin-1")
        except UnicodeError:
            raise DumpError("its data is damaged") from None
        self._text_position += count
        self._position += len(piece)
        return piece


class ExtentStream(io.BufferedReader):
    """An extent as if it were a file, for a caller that has the real one open."""

    def __init__(self, extent: Extent, descriptor: int) -> None:
        super().__init__(_RawStream(extent.reader_on(descriptor), extent.size))

    def readline(self, size: int | None = _LONGEST_LINE, /) -> bytes:
        return super().readline(size)


class _RawStream(io.RawIOBase):
    def __init__(self, read: ReadAt, size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        buffer[:count] = self._read(self._position, count)
        self._position += count
        return count
