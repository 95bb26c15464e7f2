"""What workers do: read and pair sources, and measure arrays."""

import gc
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from probe_tui.core.engine.scheduler import Job
from probe_tui.core.judge.budgets import spreading_level
from probe_tui.core.match.columns import PartBuilder
from probe_tui.core.match.loss_scale import apply_loss_scale
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.streams import pair_all, pair_as_read
from probe_tui.core.measure.arrays import unreadable
from probe_tui.core.measure.rows import Unread, measure_row
from probe_tui.core.options import Options, Tolerance
from probe_tui.core.table.batch import Part, Update, updates_from
from probe_tui.core.table.columns import SIDES
from probe_tui.parsers.errors import file_problem
from probe_tui.parsers.model.notices import prefixed
from probe_tui.parsers.model.runs import Source
from probe_tui.parsers.model.slots import DAMAGED, Block, Role, Slot

# A measuring job is about a tenth of a second: long beside its overhead, short enough to fill every core.
JOB_ELEMENTS = 1 << 24
ELEMENTS_PER_FILE = 1 << 16  # what opening a file costs, in elements


@dataclass
class MeasureJob(Job):
    step: int | None
    rank: int | None
    packed: bytes  # a list of Unread, which only a worker needs to unpack
    tolerance: Tolerance | None

    def run(self) -> list[Update]:
        return updates_from({item.row: measure_row(item, self.tolerance) for item in self._items()})

    def failed(self, reason: str) -> list[Update]:
        return updates_from(
            {i.row: unreadable(f"{i.sources[0] or i.sources[1]}: {reason}") for i in self._items()}
        )

    def split(self) -> Sequence[Job]:
        return [
            MeasureJob(self.step, self.rank, pickle.dumps([item]), self.tolerance) for item in self._items()
        ]

    def _items(self) -> list[Unread]:
        items: list[Unread] = pickle.loads(self.packed)
        return items


@dataclass
class PairedBlock:
    part: Part
    updates: list[Update]
    follow_ups: list[MeasureJob]
    unread: int


@dataclass
class PairResult:
    blocks: list[PairedBlock] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    settings: list[dict[str, str]] = field(default_factory=list)  # by side
    rank_counts: set[int] = field(default_factory=set)
    categories: set[str] = field(default_factory=set)  # all that were met, chosen or not
    places: set[tuple[int | None, int | None]] = field(default_factory=set)  # steps and ranks, likewise
    left_out: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))  # paths, by side


@dataclass
class PairJob(Job):
    step: int | None
    rank: int | None
    golden: list[Source]
    test: list[Source]
    options: Options
    single: bool = False

    def run(self) -> PairResult:
        gc.disable()  # millions of records without a cycle: collecting would triple the time
        try:
            return self._pair(self._read(self.golden), self._read(self.test))
        finally:
            gc.enable()

    def failed(self, reason: str) -> PairResult:
        return self._pair(*([_damaged(s, reason) for s in sources] for sources in (self.golden, self.test)))

    def _read(self, sources: list[Source]) -> Iterator[Block]:
        for source in sources:
            try:
                yield from source.read()  # what was read before the damage is kept
            except Exception as error:  # noqa: BLE001 - one damaged source must not end the comparison
                yield _damaged(source, file_problem(error))

    def _pair(self, golden: Iterable[Block], test: Iterable[Block]) -> PairResult:
        result, builder = PairResult(), PartBuilder(self.options.tolerance)
        result.settings += [{}, {}]
        sides = self._chosen(golden, 0, result), self._chosen(test, 1, result)
        # Within one rank there is nothing to put together, so a step can be paired as soon as it is read.
        pair = pair_all if self.rank is None else pair_as_read
        for pairing in pair(*sides, self.options):
            apply_loss_scale(pairing, self.options.loss_scale)
            result.notices += pairing.notices
            result.categories |= self._keep_chosen_categories(pairing)
            if pairing.pairs:
                part, updates, unread = builder.build(pairing)
                follow_ups = list(self._follow_ups(pairing, unread))
                result.blocks.append(PairedBlock(part, updates, follow_ups, len(unread)))
        return result

    def _chosen(self, blocks: Iterable[Block], side: int, result: PairResult) -> Iterator[Block]:
        """The blocks that the user wants. What any block says about its run goes into `result`."""
        prefix = "" if self.single else f"{SIDES[side]} "
        ranks = set()
        for block in blocks:
            result.notices += [prefixed(prefix, notice) for notice in block.notices]
            result.settings[side] = block.settings | result.settings[side]
            ranks.add(block.rank)
            # The job's own step and rank prevail: the user may have set one step against another.
            block.step = block.step if self.step is None else self.step
            block.rank = block.rank if self.rank is None else self.rank
            result.places.add((block.step, block.rank))
            if self.options.wants(block.step, block.rank):
                result.left_out[side].extend(block.left_out)
                yield block
        result.rank_counts.add(len(ranks))

    def _keep_chosen_categories(self, pairing: Pairing) -> set[str]:
        records = [pair.golden or pair.test for pair in pairing.pairs]
        if self.options.categories:
            kept, hidden_level = [], 0
            for pair, record in zip(pairing.pairs, records, strict=True):
                assert record is not None
                if record.category.lower() in self.options.categories or record.category == DAMAGED:
                    pair.hidden_level = hidden_level
                    kept.append(pair)
                elif record.role == Role.OUTPUT:  # an fp32 gradient still carries a bf16 forward's error
                    levels = (spreading_level(side.dtype) for side in (pair.golden, pair.test) if side)
                    hidden_level = max(hidden_level, *levels)
            pairing.pairs = kept
        return {record.category for record in records if record}

    def _follow_ups(self, pairing: Pairing, unread: list[Unread]) -> Iterator[MeasureJob]:
        start = cost = 0
        for stop, item in enumerate(unread, 1):
            cost += item.elements + ELEMENTS_PER_FILE
            if cost >= JOB_ELEMENTS or stop == len(unread):
                yield MeasureJob(
                    pairing.step, pairing.rank, pickle.dumps(unread[start:stop]), self.options.tolerance
                )
                start, cost = stop, 0


def _damaged(source: Source, reason: str) -> Block:
    record = Slot(source.label, DAMAGED, source.label, key="/", problem=reason)
    return Block(source.step, source.rank, [record], stage=source.stage)
