"""The file of one array, which lies in a JSON string: in base64, or in old dumps in latin-1."""

import base64
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.containers import StoredArray, npy
from probe_tui.parsers.containers.extents import Extent, ReadAt
from probe_tui.parsers.containers.spill import blaming_the_folder
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import ArrayRef, LazyArray, MemoryArray

MAX_ESCAPED_BYTES = 1 << 31  # such a string is decoded whole
_NPY = base64.b64encode(b"\x93NUMPY")
_PIECE_BYTES = 3 << 20
_NOT_BASE64 = "damaged base64"


class Payload(NamedTuple):
    """Where a string lies, less its quotes."""

    start: int
    stop: int
    is_escaped: bool


@dataclass(frozen=True, slots=True)
class Base64Extent(Extent):
    """`size` bytes, from byte `skipped` on, of the base64 at `start`. Any 4 characters decode alone."""

    skipped: int = 0

    def reader_on(self, descriptor: int) -> ReadAt:
        read_text = Extent(self.path, self.start, 0).reader_on(descriptor)

        def read(position: int, count: int) -> bytes:
            group, offset = divmod(self.skipped + position, 3)
            data = _from_base64(read_text(4 * group, _characters(offset + count)))
            if len(data) < offset + count:
                raise DumpError(_NOT_BASE64)
            return data[offset : offset + count]

        return read

    def mapped(self) -> None:
        return None


@dataclass(frozen=True)
class _Decoded(ArrayRef):
    """An array that cannot be read in place."""

    path: str
    payload: Payload

    def resolve(self) -> LazyArray:
        with _as_file(self.path, self.payload) as array:
            return MemoryArray(np.array(array.load()))


def declared_length(path: str, descriptor: int, start: int) -> int:
    """The characters that the `.npy` file at `start` takes, by its header."""
    room = (os.fstat(descriptor).st_size - start) // 4 * 3
    return _characters(npy.read_plain(descriptor, Base64Extent(path, start, room))[1])


def open_payload(path: str, descriptor: int, payload: Payload) -> tuple[ArrayRef, LazyArray]:
    """A way to the array, and an array that only tells its shape and dtype."""
    start, stop, is_escaped = payload
    if not is_escaped and os.pread(descriptor, len(_NPY), start) == _NPY:
        plain, length = npy.read_plain(descriptor, Base64Extent(path, start, (stop - start) // 4 * 3))
        if _characters(length) != stop - start:
            raise DumpError(f"{stop - start:,} characters where its header calls for {_characters(length):,}")
        return plain, plain
    with _as_file(path, payload) as array:  # a zip archive is listed from a copy, and then read in place
        if not is_escaped and isinstance(array, StridedArray) and type(array.extent) is Extent:
            return replace(
                array, extent=Base64Extent(path, start, array.extent.size, array.extent.start)
            ), array
        return _Decoded(path, payload), array


@contextmanager
def _as_file(path: str, payload: Payload) -> Iterator[LazyArray]:
    with blaming_the_folder():
        file = tempfile.NamedTemporaryFile(prefix="probe-tui-")  # noqa: SIM115 - closed just below
    with file:
        for piece in _pieces(path, payload):
            with blaming_the_folder():
                file.write(piece)
                file.flush()
        yield StoredArray(file.name).resolve()


def _pieces(path: str, payload: Payload) -> Iterator[bytes]:
    length, step = payload.stop - payload.start, _characters(_PIECE_BYTES)
    with Extent(path, payload.start, length).reader() as read:
        if not payload.is_escaped:
            yield from (_from_base64(read(at, min(step, length - at))) for at in range(0, length, step))
            return
        if length > MAX_ESCAPED_BYTES:
            raise DumpError(f"a string with escapes is longer than {MAX_ESCAPED_BYTES:,} characters")
        try:
            content = json.loads(b'"' + read(0, length) + b'"').encode("latin-1")
        except ValueError:
            raise DumpError("neither base64 nor latin-1") from None
    # Every array file has a zero byte in its header. Some writers of JSON escape the `/` of base64.
    yield content if b"\0" in content else _from_base64(content)


def _characters(count: int) -> int:
    return (count + 2) // 3 * 4


def _from_base64(text: bytes) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise DumpError(_NOT_BASE64) from None
