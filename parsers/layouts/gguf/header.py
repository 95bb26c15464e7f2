"""The header of a GGUF file: its metadata, and where each tensor lies."""

import os
import struct
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from probe_tui.parsers.containers.limits import MAX_AXES, MAX_ENTRIES, MAX_NESTING
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary
from probe_tui.parsers.model.lazy import Shape

MAGIC = b"GGUF"
MAX_HEADER_BYTES = 1 << 28  # a vocabulary of 262,144 tokens takes 16 MB with its merges
MAX_ITEMS = 1 << 23  # strings and arrays, which are walked one by one
_VERSIONS = (2, 3)
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_SHOWN_ITEMS, _SHOWN_CHARS = 8, 200


class Tensor(NamedTuple):
    name: str
    shape: Shape  # in torch's order
    type: int
    start: int  # in the file


class Header(NamedTuple):
    metadata: dict[str, str]  # a long value stands there as its length and checksum
    tensors: list[Tensor]
    end: int
    alignment: int
    file_size: int


def read_header(path: Path) -> Header:
    with open_binary(path) as stream:
        reader = _Reader(stream)
        _check_start(stream.read(len(MAGIC)), reader)
        tensor_count, key_count = reader.number("Q"), reader.number("Q")
        if max(tensor_count, key_count) > MAX_ENTRIES:
            raise DumpError(f"damaged GGUF header: more than {MAX_ENTRIES:,} entries")
        metadata = {reader.text(): reader.value(reader.number("I")) for _ in range(key_count)}
        tensors = [reader.tensor() for _ in range(tensor_count)]
        end = stream.tell()
    alignment = whole_number(metadata, "general.alignment", 32)
    if not alignment or alignment & (alignment - 1):
        raise DumpError("damaged GGUF header: general.alignment is no power of two")
    start = end + -end % alignment
    placed = [tensor._replace(start=start + tensor.start) for tensor in tensors]
    return Header(metadata, placed, end, alignment, reader.file_size)


def whole_number(metadata: dict[str, str], key: str, default: int = 0) -> int:
    """Zero for a value of another kind, such as a list with a number for each layer."""
    text = metadata.get(key, str(default))
    return int(text) if text.isascii() and text.isdigit() else 0


def _check_start(magic: bytes, reader: "_Reader") -> None:
    if magic == b"vers":
        raise DumpError("a Git LFS pointer, not the data; run git lfs pull")
    if magic != MAGIC:
        raise DumpError("not a GGUF file" if magic else "the file is empty")
    if (version := reader.number("I")) not in _VERSIONS:
        if version >> 24 in _VERSIONS and not version & 0xFFFFFF:
            raise DumpError("a big-endian GGUF file; convert it with gguf-convert-endian")
        raise DumpError(f"GGUF version {version} is not supported")


class _Reader:
    def __init__(self, stream: BinaryIO) -> None:
        self.file_size = os.fstat(stream.fileno()).st_size
        self._stream = stream
        self._position = len(MAGIC)
        self._items = 0

    def _take(self, count: int) -> bytes:
        self._position += count
        if self._position > min(self.file_size, MAX_HEADER_BYTES):
            if self._position <= self.file_size:
                raise DumpError(f"the header is larger than {MAX_HEADER_BYTES >> 20} MB")
            raise DumpError("cut short or damaged in the header")
        return self._stream.read(count).ljust(count, b"\0")

    def number(self, code: str) -> int:
        found: int = struct.unpack(f"<{code}", self._take(struct.calcsize(f"<{code}")))[0]
        return found

    def _bytes(self) -> bytes:
        return self._take(int.from_bytes(self._take(8), "little"))

    def text(self) -> str:
        return self._bytes().decode(errors="replace")

    def tensor(self) -> Tensor:
        name = self.text()
        if (axes := self.number("I")) > MAX_AXES:
            raise DumpError(f"damaged GGUF header: more than {MAX_AXES} axes")
        shape = tuple(reversed([self.number("Q") for _ in range(axes)]))
        return Tensor(name, shape, self.number("I"), self.number("Q"))

    def value(self, kind: int, depth: int = 0) -> str:
        if kind == _STRING:
            data = self._bytes()
            is_short = len(data) <= _SHOWN_CHARS
            return data.decode(errors="replace") if is_short else _summary(len(data), "bytes", data)
        if kind == _ARRAY:
            return self._array(self.number("I"), self.number("Q"), depth)
        if kind not in _NUMBERS:
            raise DumpError(f"damaged GGUF header: no value has the type {kind}")
        number = self.number(_NUMBERS[kind])
        # The shortest text of an fp32 number is what was given to the converter.
        return str(float(str(np.float32(number))) if _NUMBERS[kind] == "f" else number).lower()

    def _array(self, kind: int, count: int, depth: int) -> str:
        if count > _SHOWN_ITEMS and kind in _NUMBERS:
            return _summary(count, "numbers", self._take(count * struct.calcsize(f"<{_NUMBERS[kind]}")))
        self._items += count
        if depth > MAX_NESTING or self._items > MAX_ITEMS:
            raise DumpError("damaged GGUF header: its arrays are too long or nested too deeply")
        if count > _SHOWN_ITEMS and kind == _STRING:
            return _summary(count, "strings", b"\0".join([self._bytes() for _ in range(count)]))
        text = ", ".join([self.value(kind, depth + 1) for _ in range(count)])
        return f"[{text}]" if len(text) <= _SHOWN_CHARS else _summary(count, "items", text.encode())


def _summary(count: int, noun: str, content: bytes) -> str:
    return f"{count:,} {noun}, CRC-32 {zlib.crc32(content):08x}"
