"""Keeps an array in a temporary file, where it is too large for memory and too slow to read twice."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from probe_tui.parsers.containers.assembled import AssembledArray, Piece
from probe_tui.parsers.containers.elements import c_strides
from probe_tui.parsers.containers.extents import Extent, ReadAt
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import MachineError, describe
from probe_tui.parsers.model.lazy import Shape


@dataclass(frozen=True, slots=True)
class _OpenExtent(Extent):
    """In a file without a name, which vanishes however the process ends."""

    descriptor: int

    @contextmanager
    def reader(self) -> Iterator[ReadAt]:
        yield self.reader_on(self.descriptor)


@contextmanager
def spilled(shape: Shape, pieces: Iterable[Piece]) -> Iterator[AssembledArray]:
    """The array that the pieces make up. Only one of them is in memory at a time."""
    with blaming_the_folder():
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed just below
    with file:
        yield AssembledArray(shape, [_append(file, piece) for piece in pieces])


def _append(file: IO[bytes], piece: Piece) -> Piece:
    values = np.ascontiguousarray(piece.array.load())
    extent = _OpenExtent("", file.tell(), values.nbytes, file.fileno())
    rest = values.reshape(-1).view(np.uint8).data
    with blaming_the_folder():
        while rest:
            rest = rest[file.write(rest) :]
    strides = c_strides(values.shape, values.itemsize)
    return Piece(piece.origin, StridedArray(extent, values.shape, values.dtype, strides))


@contextmanager
def blaming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(f"cannot write a temporary file ({describe(error)}); set TMPDIR") from None
