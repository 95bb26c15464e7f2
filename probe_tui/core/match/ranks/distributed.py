"""One tensor as the ranks of both runs hold it, and how well each way of joining them fits."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probe_tui.core.match.ranks import replicas
from probe_tui.core.match.ranks.batches import order_along
from probe_tui.core.match.ranks.placements import MEAN, REPLICA, SUM, Placement, put_together
from probe_tui.core.match.size_ratio import SMALLEST_UNSTATED_SCALE, size_ratio
from probe_tui.core.measure.evidence import Replicas
from probe_tui.core.measure.printed_cells import measure_printed
from probe_tui.core.measure.values import measure
from probe_tui.core.table.array_pairs import ArrayPair
from probe_tui.core.views.base import with_length
from probe_tui.core.views.operations import cut, gather
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.calls import Call
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray, MemoryArray, Shape, Window, rechunk
from probe_tui.parsers.model.slots import Role, Slot

_SAMPLE_ELEMENTS = 1 << 14
_FUSED_GROUPS = (1, 3, 2)  # plain; q, k and v; gate and up
_QUERIES_PER_KEY = range(2, 17)
_QKV = re.compile(r"qkv|query_key_value|c_attn", re.IGNORECASE)
DIGITS = re.compile(r"[0-9]+")


@dataclass
class JoinedRow:
    """What a row becomes once its ranks are put together."""

    golden: Slot | None
    test: Slot | None
    excused: bool
    note: str
    views: ArrayPair | None = None
    is_sum: bool = False  # a weight's gradient, which sums over the batch
    is_sharded: bool = False
    replicas_differ: bool = False  # by their statistics


@dataclass
class DistributedTensor:
    row: JoinedRow
    call: Call | None
    golden: Sequence[Slot]  # by rank
    test: Sequence[Slot]
    hidden_ranks: bool  # either side may have ranks that printed nothing
    loss_scale: float = 1.0  # test / golden, as far as the dumps state it
    passes: int = 1  # the test's micro-batches
    is_dealt_anew: bool = False  # both runs split the batch into as many parts, but not alike
    order: Array | None = None  # of golden's samples in the test's batch, if that is another

    @property
    def is_whole_everywhere(self) -> bool:
        """No rank holds a mere share of a weight's value, nor of what the optimizer gets."""
        return self.golden[0].role == Role.PARAMETER or bool(self.golden[0].part)

    @cached_property
    def family(self) -> Hashable:
        """What the same tensor has in common across layers."""
        context = (self.call.module, self.call.site.stack) if self.call else ("", "")
        return (
            DIGITS.sub("", self.golden[0].name + context[0]),
            self.golden[0].key,
            context[1],
            self.placements,
        )

    @cached_property
    def _shapes(self) -> tuple[list[Shape], list[Shape]]:
        return [r.shape or () for r in self.golden], [r.shape or () for r in self.test]

    @cached_property
    def placements(self) -> tuple[Placement, ...]:
        """Those that the shapes allow, the plainest first."""
        golden, test = self._shapes
        shapes = {*golden, *test}
        if len(shapes) == 1:
            is_dealt = self.is_dealt_anew and not (self.is_whole_everywhere or self.row.is_sum)
            if is_dealt and golden[0]:
                return (Placement("shard", 0),)
            can_add = is_float(self.golden[0].dtype or "float") and (len(golden) != len(test) or is_dealt)
            if not can_add or self.is_whole_everywhere:
                return (REPLICA,)
            return REPLICA, SUM, MEAN, *[MEAN._replace(passes=self.passes)] * (1 < self.passes < len(test))
        for axis in range(len(golden[0])):
            if len({(len(shape), with_length(shape, axis, 0)) for shape in shapes}) == 1 and self._ranks(
                axis
            ):
                groups = [n for n in _FUSED_GROUPS if all(shape[axis] % n == 0 for shape in shapes)]
                return *(Placement("shard", axis, n) for n in groups), *self._grouped_queries(axis)
        return ()

    def _grouped_queries(self, axis: int) -> Iterator[Placement]:
        """Where several query heads share a key and a value, a fused projection has unequal parts."""
        slots = (*self.golden, *self.test)
        if _QKV.search(self.golden[0].name) and all(it.array and not it.array.printed for it in slots):
            for queries in _QUERIES_PER_KEY:
                if all((slot.shape or ())[axis] % (queries + 2) == 0 for slot in slots):
                    yield Placement("shard", axis, 3, queries=queries)

    def _ranks(self, axis: int) -> tuple[int, int] | None:
        """How many shards each side needs to be as long as the other."""
        golden, test = (sum(shape[axis] for shape in shapes) for shapes in self._shapes)
        counts = (len(self.golden), len(self.test))
        if golden == test:
            return counts
        if self.hidden_ranks and min(golden, test) and max(golden, test) % min(golden, test) == 0:
            return counts[0] * max(golden, test) // golden, counts[1] * max(golden, test) // test
        return None

    def ranks(self, placement: Placement) -> tuple[int, int]:
        return (self._ranks(placement.axis) if placement.name == "shard" else None) or (
            len(self.golden),
            len(self.test),
        )

    @cached_property
    def _sampled_copies(self) -> tuple[list[int], list[int]]:
        """For each side, one rank of each set of replicas, as far as a sample shows."""
        return distinct_ranks(self.golden, whole=False), distinct_ranks(self.test, whole=False)

    @property
    def is_replicated(self) -> bool:
        """Whether a sample is the same on all ranks of each side."""
        return SUM in self.placements and all(len(ranks) == 1 for ranks in self._sampled_copies)

    def combined(self, placement: Placement, added: Sequence[list[int]] | None = None) -> list[ArrayRef]:
        """Ranks that hold the same tensor are replicas, so a sum takes one of them."""
        wholes = []
        for side, (slots, ranks) in enumerate(
            zip((self.golden, self.test), self.ranks(placement), strict=True)
        ):
            if placement == SUM:
                slots = [slots[rank] for rank in (added or self._sampled_copies)[side]]
            wholes.append(put_together([slot.array for slot in slots if slot.array], placement, ranks))
        if self.order is not None and placement == Placement("shard", placement.axis):
            length = sum(shape[placement.axis] for shape in self._shapes[1])
            if (order := order_along(self.order, length)) is not None:
                wholes[1] = gather(wholes[1], order, placement.axis)
        return wholes

    def misfit(self, placement: Placement) -> float:
        """The relative error on a sample; NaN if there is none to be had."""
        golden, test = self.combined(placement)
        if golden.printed and test.printed:
            # Cells tell the placements apart even where a fault has changed the row sums of every layer.
            figures = measure_printed(golden.printed, test.printed, None)
            return float(np.fmin(figures.get("rel_l2", math.nan), figures.get("measured_drift", math.nan)))
        samples = []
        with unless_unreadable(), suppress(ValueError):
            arrays = [golden.resolve(), test.resolve()]
            window = _sample(arrays[0].shape, placement)
            samples = [MemoryArray(array.window(window)) for array in arrays]
        if not any(sample.values.any() for sample in samples):  # anything fits zeros
            return math.nan
        scale = self._scale(samples, placement)
        return float(measure(samples[0], samples[1], scale=scale).get("measured_drift", math.nan))

    def _scale(self, samples: list[MemoryArray], placement: Placement) -> float:
        """A gradient's factor is settled later, and must not decide how its parts are put together."""
        if not self.golden[0].gradient:
            return 1.0
        ratio = size_ratio([(Slot("", "", "", array=samples[0]), Slot("", "", "", array=samples[1]))])
        is_unstated = max(ratio / self.loss_scale, self.loss_scale / ratio) > SMALLEST_UNSTATED_SCALE / 2
        return ratio if ratio > 0 and (is_unstated or placement.name == "shard") else self.loss_scale

    def settle(self, placement: Placement) -> None:
        """Replace the row's slots, which are rank 0's, with the whole tensors."""
        added = None
        if placement == SUM:
            sides = zip((self.golden, self.test), self._sampled_copies, strict=True)
            added = [r if len(r) == len(side) else distinct_ranks(side, whole=True) for side, r in sides]
            placement = REPLICA if all(len(ranks) == 1 for ranks in added) else SUM
        wholes = []
        for slots, array, ranks in zip(
            (self.golden, self.test), self.combined(placement, added), self.ranks(placement), strict=True
        ):
            first = slots[0]
            if (ranks == 1 and array is first.array) or placement == REPLICA:
                wholes.append(first)
            else:
                shape = first.shape or ()
                if placement.name == "shard":
                    length = sum((slot.shape or ())[placement.axis] for slot in slots) * ranks // len(slots)
                    shape = with_length(shape, placement.axis, length)
                wholes.append(replace(first, array=array, shape=shape, stats=None, checksum=""))
        self.row.golden, self.row.test = wholes
        self.row.is_sharded = placement.name == "shard"
        if placement == REPLICA and max(self.ranks(placement)) > 1:
            self.row.views = Replicas.of(*([s.array for s in side] for side in (self.golden, self.test)))
        elif placement != REPLICA:
            ranks = max(map(len, added) if added else self.ranks(placement))
            printed = ", of which rank 0's is printed" * (ranks > max(len(self.golden), len(self.test)))
            self.row.note = (
                placement.describe(ranks) + printed + ", in golden's order" * (self.order is not None)
            )


def distinct_ranks(slots: Sequence[Slot], whole: bool) -> list[int]:
    """The ranks whose tensors are to be added, going by the whole of them or by a sample."""
    if len(slots) > 1:
        with unless_unreadable():
            arrays = [slot.array.resolve() for slot in slots if slot.array]
            sketches = [replicas.sketch(_pieces(array, whole)) for array in arrays]
            ranks = replicas.without_replicas(sketches, arrays[0].size)
            # Ranks that have nothing to add are no replicas, though a sample of zeros proves nothing.
            return sorted(
                {*ranks, *(rank for rank, found in enumerate(sketches) if whole and not found.any())}
            )
    return list(range(len(slots)))


def _pieces(array: LazyArray, whole: bool) -> Iterator[Array]:
    if printed := array.printed:
        return rechunk([printed.values, printed.sums], replicas.CHUNK)
    sampled = array if whole else cut(array, _sample(array.shape, REPLICA)).resolve()
    return sampled.chunks(replicas.CHUNK)


def _sample(shape: Shape, placement: Placement) -> Window:
    """A corner that runs along the whole sharded axis, so that it touches every shard."""
    lengths = [1] * len(shape)
    order = sorted(
        range(len(shape)), key=lambda axis: (placement.name != "shard" or axis != placement.axis, -axis)
    )
    for place, axis in enumerate(order):
        room = (
            _SAMPLE_ELEMENTS
            * (64 if place == 0 and placement.name == "shard" else 1)
            // max(1, math.prod(lengths))
        )
        lengths[axis] = min(shape[axis], max(1, room))
    return tuple(slice(0, length) for length in lengths)
