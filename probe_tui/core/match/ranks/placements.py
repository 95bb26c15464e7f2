"""The ways in which ranks can hold one tensor, and the tensor that each way gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from probe_tui.core.measure.sums import widen
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray, Shape, Window, shape_of
from probe_tui.parsers.model.printed import PrintedArray


class Placement(NamedTuple):
    name: str  # replica, sum, mean or shard
    axis: int = 0
    groups: int = 1  # a fused shard holds a slice of each of several tensors, such as q, k and v

    def describe(self, ranks: int) -> str:
        if self.name == "shard":
            fused = f", each with {self.groups} fused parts" * (self.groups > 1)
            return f"taken as {ranks} shards along axis {self.axis}{fused}"
        return f"taken as the {self.name} of {ranks} ranks' partial results"


REPLICA, SUM, MEAN = Placement("replica"), Placement("sum"), Placement("mean")


class _Segment(NamedTuple):
    part: int
    start: int  # within the part
    length: int
    offset: int  # within the whole


def _segments(lengths: Sequence[int], groups: int) -> list[_Segment]:
    pieces = [(part, g * n // groups, n // groups) for g in range(groups) for part, n in enumerate(lengths)]
    offsets = accumulate((length for _, _, length in pieces), initial=0)
    return [_Segment(*piece, offset) for piece, offset in zip(pieces, offsets, strict=False)]


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


@dataclass
class Combined(ArrayRef):
    parts: Sequence[ArrayRef]
    way: Placement

    def resolve(self) -> LazyArray:
        parts = [part.resolve() for part in self.parts]
        return _Concatenated(parts, self.way) if self.way.name == "shard" else _Summed(parts, self.way)


@dataclass
class _Concatenated(LazyArray):
    parts: Sequence[LazyArray]
    way: Placement

    def __post_init__(self) -> None:
        lengths = [part.shape[self.way.axis] for part in self.parts]
        self.shape = with_length(self.parts[0].shape, self.way.axis, sum(lengths))
        self.dtype = self.parts[0].dtype
        self._segments = _segments(lengths, self.way.groups)

    def window(self, index: Window) -> Array:
        axis, pieces = self.way.axis, []
        for part, start, length, offset in self._segments:
            first, stop = max(index[axis].start - offset, 0), min(index[axis].stop - offset, length)
            if first < stop:
                inner = (*index[:axis], slice(start + first, start + stop), *index[axis + 1 :])
                pieces.append(self.parts[part].window(inner))
        if not pieces:
            return np.zeros(shape_of(index), self.dtype)
        return np.concatenate(pieces, axis)


@dataclass
class _Summed(LazyArray):
    parts: Sequence[LazyArray]
    way: Placement

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.parts[0].shape, self.parts[0].dtype

    def window(self, index: Window) -> Array:
        with np.errstate(all="ignore"):
            total = reduce(np.add, (widen(part.window(index)) for part in self.parts))
            return np.asarray(total / len(self.parts) if self.way == MEAN else total).astype(self.dtype)


def combine(parts: Sequence[ArrayRef], way: Placement, ranks: int) -> ArrayRef:
    """`ranks` may exceed the parts for printed shards, whose other cells are then unknown."""
    if ranks == 1 or way == REPLICA:
        return parts[0]
    printed = [part for part in parts if isinstance(part, PrintedArray)]
    if len(printed) < len(parts):
        return Combined(parts, way)
    return _concatenate_printed(printed, way, ranks) if way.name == "shard" else _sum_printed(printed, way)


def _sum_printed(parts: list[PrintedArray], way: Placement) -> PrintedArray:
    divisor = len(parts) if way == MEAN else 1
    places, values = _add_shared([(part.places, part.values) for part in parts])
    values = np.array([float(f"{value:.13g}") for value in values.tolist()])  # as short as what was printed
    rows, sums = _add_shared([(part.sum_rows, part.sums) for part in parts])
    resolution = sum(part.resolution for part in parts)
    return PrintedArray(
        parts[0].shape, places, values / divisor, resolution, rows, sums / divisor, -np.ones(len(rows))
    )


def _add_shared(terms: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The places that every term has, and the sum there."""
    shared = reduce(np.intersect1d, (places for places, _ in terms))
    with np.errstate(all="ignore"):
        return shared, np.sum([values[np.searchsorted(places, shared)] for places, values in terms], axis=0)


def _concatenate_printed(parts: list[PrintedArray], way: Placement, ranks: int) -> PrintedArray:
    lengths = [part.shape[way.axis] for part in parts]
    lengths += lengths[:1] * (ranks - len(parts))
    shape = with_length(parts[0].shape, way.axis, sum(lengths))
    segments = [segment for segment in _segments(lengths, way.groups) if segment.part < len(parts)]

    def relocate(axes: int, columns: Sequence[Sequence[Array]]) -> list[Array]:
        """Each part's flat places in its first `axes` axes, and what lies there, as the whole's."""
        pieces = []
        for part, start, length, offset in segments:
            places, *contents = columns[part]
            index = list(np.unravel_index(places, parts[part].shape[:axes]))
            inside = (index[way.axis] >= start) & (index[way.axis] < start + length)
            index[way.axis] = index[way.axis] - start + offset
            moved = np.ravel_multi_index([at[inside] for at in index], shape[:axes])
            pieces.append([moved, *(content[inside] for content in contents)])
        merged = [np.concatenate(column) for column in zip(*pieces, strict=True)]
        order = np.argsort(merged[0])
        return [column[order] for column in merged]

    places, values = relocate(len(shape), [(part.places, part.values) for part in parts])
    whole = PrintedArray(shape, places, values, parts[0].resolution)
    if way.axis < len(shape) - 1:
        row_columns = [(part.sum_rows, part.sums, part.square_sums) for part in parts]
        whole.sum_rows, whole.sums, whole.square_sums = relocate(len(shape) - 1, row_columns)
    elif len(parts) == ranks:
        whole.sum_rows, whole.sums = _add_shared([(part.sum_rows, part.sums) for part in parts])
        squares = [(p.sum_rows, np.where(p.square_sums < 0, -np.inf, p.square_sums)) for p in parts]
        whole.square_sums = np.maximum(_add_shared(squares)[1], -1)
    return whole
