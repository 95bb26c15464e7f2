"""Views that make one array of several."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from probe_tui.core.views.base import Index, View, with_length, with_span
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, LazyArray, PrintedArray, Window, shape_of


class _Segment(NamedTuple):
    part: int
    start: int  # within the part
    length: int
    offset: int  # within the whole


class Joined(View):
    def __init__(self, parts: Sequence[LazyArray], axis: int, proportions: tuple[int, ...]) -> None:
        shapes, groups = [part.shape for part in parts], sum(proportions)
        if any(
            axis >= len(s) or s[axis] % groups or with_length(s, axis, 0) != with_length(shapes[0], axis, 0)
            for s in shapes
        ):
            raise DumpError(
                f"shapes {', '.join(str(list(s)) for s in shapes)} cannot be joined along axis {axis}"
            )
        lengths = [shape[axis] // groups for shape in shapes]
        super().__init__(parts, with_length(shapes[0], axis, groups * sum(lengths)))
        spans = zip(accumulate(proportions, initial=0), proportions, strict=False)
        pieces = [(part, start * n, size * n) for start, size in spans for part, n in enumerate(lengths)]
        offsets = accumulate((length for _, _, length in pieces), initial=0)
        self._segments = [_Segment(*piece, offset) for piece, offset in zip(pieces, offsets, strict=False)]
        self._axis = axis
        self.keeps_rows = axis < len(self.shape) - 1

    def window(self, index: Window) -> Array:
        axis, pieces = self._axis, []
        for part, start, length, offset in self._segments:
            first, stop = max(index[axis].start - offset, 0), min(index[axis].stop - offset, length)
            if first < stop:
                pieces.append(self.parts[part].window(with_span(index, axis, start + first, start + stop)))
        return np.concatenate(pieces, axis) if pieces else np.zeros(shape_of(index), self.dtype)

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        along = index[self._axis].copy()
        for owner, start, length, offset in self._segments:
            if owner == part:
                along[(index[self._axis] >= start) & (index[self._axis] < start + length)] += offset - start
        return np.arange(len(along)), [*index[: self._axis], along, *index[self._axis + 1 :]]

    def of_printed(self, parts: Sequence[PrintedArray]) -> PrintedArray:
        printed = super().of_printed(parts)
        if not self.keeps_rows:  # each part holds a piece of every row
            printed.sum_rows, printed.sums = _add_shared([(part.sum_rows, part.sums) for part in parts])
            squares = [(p.sum_rows, np.where(p.square_sums < 0, -np.inf, p.square_sums)) for p in parts]
            printed.square_sums = np.maximum(_add_shared(squares)[1], -1)
        return printed


class Summed(View):
    def __init__(self, parts: Sequence[LazyArray], divisor: int) -> None:
        super().__init__(parts, parts[0].shape)
        if any(part.shape != self.shape for part in parts):
            raise DumpError(f"shapes {', '.join(str(list(part.shape)) for part in parts)} cannot be added")
        self._divisor = divisor

    def window(self, index: Window) -> Array:
        with np.errstate(all="ignore"):
            total = reduce(np.add, (widen(part.window(index)) for part in self.parts))
            return np.asarray(total / self._divisor if self._divisor != 1 else total).astype(self.dtype)

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        return np.arange(len(index[0])), index

    def of_printed(self, parts: Sequence[PrintedArray]) -> PrintedArray:
        places, values = _add_shared([(part.places, part.values) for part in parts])
        values = np.array(
            [float(f"{value:.13g}") for value in values.tolist()]
        )  # as short as what was printed
        rows, sums = _add_shared([(part.sum_rows, part.sums) for part in parts])
        resolution, divisor = sum(part.resolution for part in parts), self._divisor
        return PrintedArray(
            self.shape, places, values / divisor, resolution, rows, sums / divisor, -np.ones(len(rows))
        )


class Scaled(View):
    def __init__(self, parts: Sequence[LazyArray], divisor: int) -> None:
        super().__init__(parts, parts[0].shape)
        self.dtype, self._divisor = np.dtype(np.float32), divisor
        self._blocks = list(map(_block_length, self.shape, parts[1].shape))

    def window(self, index: Window) -> Array:
        values = self.parts[0].window(index).astype(self.dtype)
        if not values.size:
            return values
        blocks = [np.arange(span.start, span.stop) // n for span, n in zip(index, self._blocks, strict=False)]
        factors = self.parts[1].window(tuple(slice(int(at[0]), int(at[-1]) + 1) for at in blocks))
        factors = np.asarray(factors, self.dtype)[np.ix_(*(at - at[0] for at in blocks))]
        scaled: Array = (
            values * factors.reshape(factors.shape + (1,) * (values.ndim - len(blocks))) / self._divisor
        )
        return scaled

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        raise DumpError("printed cells cannot be scaled")


def _block_length(length: int, count: int) -> int:
    """A power of two where that fits, so that the last block can be shorter."""
    least = -(-length // count)
    power = 1 << (least - 1).bit_length()
    return power if -(-length // power) == count else least


def _add_shared(terms: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The places that every term has, and the sum there."""
    shared = reduce(np.intersect1d, (places for places, _ in terms))
    with np.errstate(all="ignore"):
        return shared, np.sum([values[np.searchsorted(places, shared)] for places, values in terms], axis=0)
