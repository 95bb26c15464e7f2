"""An array that is stored as several rectangular pieces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.containers.limits import MAX_PIECES
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import SLAB_ELEMENTS, Array, LazyArray, Shape, Window, rechunk, shape_of


class Piece(NamedTuple):
    origin: Shape  # the index of its first element in the whole
    array: LazyArray


@dataclass
class AssembledArray(LazyArray):
    """Checked on construction: every element lies in exactly one piece."""

    shape: Shape
    pieces: Sequence[Piece]
    checksummed: bool = False  # a piece is verified only when it is scanned by itself

    def __post_init__(self) -> None:
        if len(self.pieces) > MAX_PIECES:
            raise DumpError(f"cut into more than {MAX_PIECES:,} slices")
        self.dtype = self.pieces[0].array.dtype
        self.pieces = sorted((piece for piece in self.pieces if piece.array.size), key=lambda p: p.origin)
        if not (all(map(self._fits, self.pieces)) and self._covered_once()):
            raise DumpError(f"its slices do not make up shape {self.shape}")

    def _fits(self, piece: Piece) -> bool:
        if piece.array.dtype != self.dtype or len(piece.array.shape) != len(self.shape):
            return False
        axes = zip(piece.origin, piece.array.shape, self.shape, strict=True)
        return all(start + length <= limit for start, length, limit in axes)

    def _covered_once(self) -> bool:
        if sum(piece.array.size for piece in self.pieces) != self.size:
            return False
        starts = np.array([piece.origin for piece in self.pieces], np.int64)
        stops = starts + np.array([piece.array.shape for piece in self.pieces], np.int64)
        # Pieces that follow each other along one axis cannot overlap.
        if len(starts) < 2 or (starts[1:] >= stops[:-1]).all(axis=0).any():
            return True
        return not any(
            ((starts[:last] < stops[last]) & (starts[last] < stops[:last])).all(axis=1).any()
            for last in range(1, len(starts))
        )

    def window(self, index: Window) -> Array:
        values = np.empty(shape_of(index), self.dtype)
        for origin, array in self.pieces:
            overlap = [
                (max(part.start, start), min(part.stop, start + length))
                for part, start, length in zip(index, origin, array.shape, strict=True)
            ]
            if all(start < stop for start, stop in overlap):
                target = _relative(overlap, [part.start for part in index])
                values[target] = array.window(_relative(overlap, origin))
        return values

    def chunks(self, size: int) -> Iterator[Array]:
        arrays = [piece.array for piece in self.pieces]
        if all(array.shape[1:] == self.shape[1:] for array in arrays):
            yield from rechunk((chunk for array in arrays for chunk in array.chunks(size)), size)
            return
        if self.checksummed:
            for array in arrays:
                for _ in array.chunks(SLAB_ELEMENTS):
                    pass
        yield from super().chunks(size)


def side_by_side(arrays: Sequence[LazyArray]) -> AssembledArray | None:
    """Matrices joined on axis 1, if their rows and dtypes agree."""
    first = arrays[0]
    if any(len(a.shape) != 2 or a.shape[0] != first.shape[0] or a.dtype != first.dtype for a in arrays):
        return None
    *starts, width = accumulate((array.shape[1] for array in arrays), initial=0)
    pieces = [Piece((0, start), array) for start, array in zip(starts, arrays, strict=True)]
    return AssembledArray((first.shape[0], width), pieces)


def _relative(bounds: list[tuple[int, int]], origin: Sequence[int]) -> Window:
    return tuple(slice(start - at, stop - at) for (start, stop), at in zip(bounds, origin, strict=True))
