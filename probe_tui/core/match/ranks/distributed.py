"""One tensor as the ranks of both runs hold it, and how well each way of joining them fits."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probe_tui.core.match.pairing import Pair
from probe_tui.core.match.ranks import replicas
from probe_tui.core.match.ranks.placements import MEAN, REPLICA, SUM, Placement, combine, with_length
from probe_tui.core.measure.arrays import measure
from probe_tui.core.measure.printed import measure_printed
from probe_tui.core.table.batch import Replicas
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray, MemoryArray, Shape, Window, rechunk
from probe_tui.parsers.model.printed import PrintedArray
from probe_tui.parsers.model.slots import Call, Slot

_SAMPLE_ELEMENTS = 1 << 14
_FUSED_GROUPS = (1, 3, 2)  # plain; q, k and v; gate and up
_DIGITS = re.compile(r"[0-9]+")


@dataclass
class DistributedTensor:
    pair: Pair
    call: Call | None
    golden: Sequence[Slot]  # by rank
    test: Sequence[Slot]
    hidden_ranks: bool  # either side may have ranks that printed nothing

    @cached_property
    def family(self) -> Hashable:
        """What the same tensor has in common across layers."""
        context = (self.call.module, self.call.stack) if self.call else ("", "")
        return _DIGITS.sub("", self.golden[0].name + context[0]), self.golden[0].key, context[1], self.ways

    @cached_property
    def _shapes(self) -> tuple[list[Shape], list[Shape]]:
        return [r.shape or () for r in self.golden], [r.shape or () for r in self.test]

    @cached_property
    def ways(self) -> tuple[Placement, ...]:
        """Those that the shapes allow, the plainest first."""
        golden, test = self._shapes
        shapes = {*golden, *test}
        if len(shapes) == 1:
            can_add = is_float(self.golden[0].dtype or "float") and len(golden) != len(test)
            return (REPLICA, SUM, MEAN) if can_add else (REPLICA,)
        for axis in range(len(golden[0])):
            if len({(len(shape), with_length(shape, axis, 0)) for shape in shapes}) == 1 and self._ranks(
                axis
            ):
                groups = [n for n in _FUSED_GROUPS if all(shape[axis] % n == 0 for shape in shapes)]
                return tuple(Placement("shard", axis, n) for n in groups)
        return ()

    def _ranks(self, axis: int) -> tuple[int, int] | None:
        """How many shards each side needs to be as long as the other."""
        golden, test = (sum(shape[axis] for shape in shapes) for shapes in self._shapes)
        counts = (len(self.golden), len(self.test))
        if golden == test:
            return counts
        if self.hidden_ranks and min(golden, test) and max(golden, test) % min(golden, test) == 0:
            return counts[0] * max(golden, test) // golden, counts[1] * max(golden, test) // test
        return None

    def ranks(self, way: Placement) -> tuple[int, int]:
        return (self._ranks(way.axis) if way.name == "shard" else None) or (len(self.golden), len(self.test))

    @cached_property
    def _sampled_copies(self) -> tuple[list[int], list[int]]:
        """For each side, one rank of each set of replicas, as far as a sample shows."""
        return _without_replicas(self.golden, whole=False), _without_replicas(self.test, whole=False)

    @property
    def is_replicated(self) -> bool:
        """Whether a sample is the same on all ranks of each side."""
        return SUM in self.ways and all(len(ranks) == 1 for ranks in self._sampled_copies)

    def _combined(self, way: Placement, added: Sequence[list[int]] | None = None) -> list[ArrayRef]:
        """Ranks that hold the same tensor are replicas, so a sum takes one of them."""
        wholes = []
        for side, (records, ranks) in enumerate(zip((self.golden, self.test), self.ranks(way), strict=True)):
            if way == SUM:
                records = [records[rank] for rank in (added or self._sampled_copies)[side]]
            wholes.append(combine([r.array for r in records if r.array], way, ranks))
        return wholes

    def misfit(self, way: Placement) -> float:
        """The relative error on a sample; NaN if there is none to be had."""
        golden, test = self._combined(way)
        if isinstance(golden, PrintedArray) and isinstance(test, PrintedArray):
            # Cells tell the ways apart even where a fault has spoilt the row sums of every layer.
            figures = measure_printed(golden, test, None)
            return float(np.fmin(figures.get("rel_l2", math.nan), figures.get("drift", math.nan)))
        samples = []
        with unless_unreadable(), suppress(ValueError):
            arrays = [golden.resolve(), test.resolve()]
            window = _sample(arrays[0].shape, way)
            samples = [MemoryArray(array.window(window)) for array in arrays]
        if not any(sample.values.any() for sample in samples):  # every way fits zeros
            return math.nan
        return float(measure(samples[0], samples[1]).get("drift", math.nan))

    def settle(self, way: Placement) -> None:
        """Replace the pair's records, which are rank 0's, with the whole tensors."""
        added = None
        if way == SUM:
            sides = zip((self.golden, self.test), self._sampled_copies, strict=True)
            added = [r if len(r) == len(side) else _without_replicas(side, whole=True) for side, r in sides]
            way = REPLICA if all(len(ranks) == 1 for ranks in added) else SUM
        wholes = []
        for records, array, ranks in zip(
            (self.golden, self.test), self._combined(way, added), self.ranks(way), strict=True
        ):
            first = records[0]
            if ranks == 1:
                wholes.append(first)
            elif way == REPLICA:
                wholes.append(replace(first, array=Replicas([r.array for r in records if r.array])))
            else:
                shape = first.shape or ()
                if way.name == "shard":
                    length = sum((r.shape or ())[way.axis] for r in records) * ranks // len(records)
                    shape = with_length(shape, way.axis, length)
                wholes.append(replace(first, array=array, shape=shape, stats=None, checksum=""))
        self.pair.golden, self.pair.test = wholes
        if way != REPLICA:
            ranks = max(map(len, added) if added else self.ranks(way))
            printed = ", of which rank 0's is printed" * (ranks > max(len(self.golden), len(self.test)))
            self.pair.note = way.describe(ranks) + printed


def _without_replicas(records: Sequence[Slot], whole: bool) -> list[int]:
    """The ranks whose tensors are to be added, going by the whole of them or by a sample."""
    if len(records) > 1:
        with unless_unreadable():
            arrays = [record.array.resolve() for record in records if record.array]
            sketches = [replicas.sketch(_pieces(array, whole)) for array in arrays]
            ranks = replicas.without_replicas(sketches, arrays[0].size)
            # Ranks that have nothing to add are no replicas, though a sample of zeros proves nothing.
            return sorted(
                {*ranks, *(rank for rank, found in enumerate(sketches) if whole and not found.any())}
            )
    return list(range(len(records)))


def _pieces(array: LazyArray, whole: bool) -> Iterator[Array]:
    if isinstance(array, PrintedArray):
        return rechunk([array.values, array.sums], replicas.CHUNK)
    if whole:
        return array.chunks(replicas.CHUNK)
    return rechunk([array.window(_sample(array.shape, REPLICA))], replicas.CHUNK)


def _sample(shape: Shape, way: Placement) -> Window:
    """A corner that runs along the whole sharded axis, so that it touches every shard."""
    lengths = [1] * len(shape)
    order = sorted(range(len(shape)), key=lambda axis: (way.name != "shard" or axis != way.axis, -axis))
    for place, axis in enumerate(order):
        room = (
            _SAMPLE_ELEMENTS * (64 if place == 0 and way.name == "shard" else 1) // max(1, math.prod(lengths))
        )
        lengths[axis] = min(shape[axis], max(1, room))
    return tuple(slice(0, length) for length in lengths)
