"""What workers do: read and pair sources, and measure arrays."""

import gc
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from probe_tui.core.engine.array_files import files_of_row
from probe_tui.core.engine.scheduler import JOB_ELEMENTS, Job
from probe_tui.core.judge.precision import spreading_code
from probe_tui.core.match.columns import RowBuilder
from probe_tui.core.match.loose import settle_loose_arrays
from probe_tui.core.match.loss_scale import find_loss_scale
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.streams import pair_runs
from probe_tui.core.measure.cores import cores
from probe_tui.core.measure.evidence import Unread
from probe_tui.core.measure.values import unreadable
from probe_tui.core.options import Options, Tolerance
from probe_tui.core.table.batch import BlockRows, Update, updates_from
from probe_tui.core.table.columns import SIDES
from probe_tui.core.table.schema import MEASURE
from probe_tui.parsers.containers import map_with_files_open
from probe_tui.parsers.errors import file_problem
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import is_transient, labelled
from probe_tui.parsers.model.runs import Source
from probe_tui.parsers.model.slots import DAMAGED, Role

ELEMENTS_PER_FILE = 1 << 15  # what opening a file costs, in elements


@dataclass
class MeasureJob(Job):
    step: int | None
    rank: int | None
    packed: bytes  # a list of Unread, which only a worker needs to unpack
    tolerance: Tolerance | None
    elements: int = JOB_ELEMENTS

    def run(self) -> list[Update]:
        measured = map_with_files_open(
            lambda it: (it.row, it.measure(self.tolerance)), self._items(), files_of_row
        )
        return updates_from(MEASURE, dict(measured))

    def failed(self, reason: str) -> list[Update]:
        return updates_from(
            MEASURE, {i.row: unreadable(f"{i.sources[0] or i.sources[1]}: {reason}") for i in self._items()}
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
    rows: BlockRows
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
    is_cacheable: bool = True  # no problem in it is transient


@dataclass
class PairJob(Job):
    step: int | None
    rank: int | None
    golden: list[Source]
    test: list[Source]
    options: Options
    labels: tuple[str, ...] = SIDES  # of the runs

    def run(self) -> PairResult:
        gc.disable()  # parsed JSON is millions of objects without a cycle, which collecting would only slow
        try:
            with ExitStack() as stack:
                ahead = self.test[: cores.get() - 1] if self.golden else []  # one on each idle core
                test = [*(stack.enter_context(it.reading_ahead()) for it in ahead), *self.test[len(ahead) :]]
                return self._pair(*self._read_both(self.golden, test))
        finally:
            gc.enable()

    def failed(self, reason: str) -> PairResult:
        return self._pair(*([_damaged(s, reason) for s in sources] for sources in (self.golden, self.test)))

    def _read(self, sources: list[Source]) -> Iterator[Block]:
        return iter(self._read_both(sources, [])[0])

    def _read_both(self, golden: list[Source], test: list[Source]) -> tuple[Iterable[Block], Iterable[Block]]:
        if any(source.may_be_loose for source in (*golden, *test)):
            return settle_loose_arrays(list(self._blocks(golden)), list(self._blocks(test)), self.options)
        return self._blocks(golden), self._blocks(test)

    def _blocks(self, sources: list[Source]) -> Iterator[Block]:
        for source in sources:
            try:
                yield from source.read()  # what was read before the damage is kept
            except Exception as error:  # noqa: BLE001 - one damaged source must not end the comparison
                yield _damaged(source, file_problem(error))

    def _pair(self, golden: Iterable[Block], test: Iterable[Block]) -> PairResult:
        result, builder = PairResult(settings=[{}, {}]), RowBuilder(self.labels, self.options.tolerance)
        if self.step is None and len({source.step for source in (*self.golden, *self.test)}) > 1:
            from probe_tui.core.match.decoding import in_like_steps  # most runs can start without it

            golden, test = in_like_steps(golden, test)
        sides = self._chosen(golden, 0, result), self._chosen(test, 1, result)
        for pairing in pair_runs(*sides, self.options, is_one_rank=self.rank is not None):
            scale, notices = find_loss_scale(pairing, self.options.loss_scale)
            scale = scale * pairing.factor
            result.notices += [*pairing.notices, *notices]
            result.categories.update(pairing.category.compacted().values[1:])
            hidden_level = np.zeros(len(scale), np.int8)
            if self.options.categories:
                chosen, hidden_level = _in_categories(pairing, self.options.categories)
                pairing, scale = replace(pairing, pairs=pairing.pairs.take(chosen)), scale[chosen]
            if len(pairing.pairs):
                rows, unread = builder.build(pairing, scale, hidden_level)
                result.blocks.append(PairedBlock(rows, list(self._follow_ups(pairing, unread)), len(unread)))
        return result

    def _chosen(self, blocks: Iterable[Block], side: int, result: PairResult) -> Iterator[Block]:
        """The blocks that the user wants. What any block says about its run goes into `result`."""
        ranks = set()
        for block in blocks:
            result.notices += [labelled(self.labels[side], notice) for notice in block.notices]
            result.settings[side] = {**block.settings, **result.settings[side]}
            result.is_cacheable &= not any(map(is_transient, (*block.notices, *block.slots.problem.values)))
            ranks.add(block.rank)
            # The job's own step and rank prevail: the user may have set one step against another.
            step, rank = (
                block.step if self.step is None else self.step,
                block.rank if self.rank is None else self.rank,
            )
            result.places.add((step, rank))
            if self.options.wants(step, rank):
                result.left_out[side].extend(block.left_out)
                yield replace(block, step=step, rank=rank)
        result.rank_counts.add(len(ranks))

    def _follow_ups(self, pairing: Pairing, unread: list[Unread]) -> Iterator[MeasureJob]:
        block, start, cost = pairing.golden_block, 0, 0
        for stop, item in enumerate(unread, 1):
            cost += item.elements + ELEMENTS_PER_FILE
            if cost >= JOB_ELEMENTS or stop == len(unread):
                yield MeasureJob(
                    block.step, block.rank, pickle.dumps(unread[start:stop]), self.options.tolerance, cost
                )
                start, cost = stop, 0


def _in_categories(pairing: Pairing, categories: frozenset[str]) -> tuple[Array, Array]:
    """The rows to keep, and for each of them the coarsest precision of the hidden outputs before it.

    An fp32 gradient still carries the error of a bf16 forward pass.
    """
    chosen = pairing.category.map(lambda category: category.lower() in categories or category == DAMAGED)
    levels = np.maximum(*(side.dtype.map(spreading_code, np.int8) for side in (pairing.golden, pairing.test)))
    return chosen, np.maximum.accumulate(levels * (~chosen & (pairing.role == Role.OUTPUT)))[chosen]


def _damaged(source: Source, reason: str) -> Block:
    return Block(
        source.step, source.rank, damaged_file(source.label, source.label, reason), stage=source.stage
    )
