"""What workers do in a replay: list each run's calls as rows, then make the calls."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from probe_tui.core.engine.jobs import (
    ELEMENTS_PER_FILE,
    MeasureJob,
    PairedBlock,
    PairJob,
    PairResult,
)
from probe_tui.core.engine.scheduler import JOB_ELEMENTS, Job
from probe_tui.core.match.columns import RowBuilder
from probe_tui.core.match.pairing import CallPairs, Pairing, Pairs, indices_of
from probe_tui.core.measure.values import Figures
from probe_tui.core.replay.check import check, unchecked
from probe_tui.core.replay.operands import load
from probe_tui.core.replay.prepare import Prepared, Unreplayable, elements, prepare
from probe_tui.core.replay.replayed import Replayed
from probe_tui.core.table.batch import Update, updates_from
from probe_tui.core.table.columns import SIDES
from probe_tui.core.table.schema import MEASURE
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import MemoryArray
from probe_tui.parsers.model.recipes import Recipe, operands
from probe_tui.parsers.model.slots import DAMAGED, Role, Slot, Slots

_Work = list[tuple[int, Prepared]]  # each call with the row of its first output


class CallJob(MeasureJob):
    """Makes the calls that are packed in it."""

    def run(self) -> list[Update]:
        return updates_from(
            MEASURE,
            {
                row: figures
                for first, call in self._work()
                for row, figures in enumerate(check(call, self.tolerance), first)
            },
        )

    def failed(self, reason: str) -> list[Update]:
        rows = (first + at for first, call in self._work() for at in range(len(call.outputs)))
        return updates_from(MEASURE, dict.fromkeys(rows, unchecked(reason)))

    def split(self) -> Sequence[Job]:
        return [replace(self, packed=pickle.dumps([item])) for item in self._work()]

    def _work(self) -> _Work:
        work: _Work = pickle.loads(self.packed)
        return work


class ReplayJob(PairJob):
    """Pairs each dumped output, as test, with its replay, as golden. Of two runs, each is a category."""

    def run(self) -> PairResult:
        result = PairResult(settings=[{}, {}])
        for side, sources in enumerate((self.golden, self.test)):
            for source in sources:
                for block in self._chosen(self._read([source]), side, result):
                    is_whole = block.is_trace and not block.is_damaged
                    self._add(block, source.recipes() if is_whole else (), side, result)
        return result

    def _add(self, block: Block, recipes: Iterable[Recipe], side: int, result: PairResult) -> None:
        category = self.labels[side] or "forward"
        result.categories.add(category)
        is_chosen = not self.options.categories or category in self.options.categories
        slots = list(block.slots)
        outputs = {slot.name: slot for slot in slots if slot.role == Role.OUTPUT}
        rows = _Rows()
        for recipe in recipes if is_chosen else ():
            if all(output.name in outputs for output in operands(recipe.outputs)):
                rows.add_call(recipe, outputs, category)
        listed = {slot.name for slot in rows.dumped if slot}
        for slot in slots:  # a call that damage keeps from being replayed must not pass
            if slot.category == DAMAGED or (slot.problem and is_chosen and slot.name not in listed):
                rows.add_damage(replace(slot, category=DAMAGED, call=-1), side)
        if size := len(rows.dumped):
            pairing = rows.pairing(
                replace(block, stage=2 * block.stage + side)
            )  # or the runs would alternate
            builder = RowBuilder((self.labels[0], SIDES[1]), self.options.tolerance)
            built, unread = builder.build(pairing, np.ones(size), np.zeros(size, np.int8))
            built.updates += updates_from(MEASURE, rows.not_replayed)
            result.blocks.append(PairedBlock(built, list(self._call_jobs(block, rows.work)), len(unread)))

    def _call_jobs(self, block: Block, work: _Work) -> Iterator[MeasureJob]:
        start = cost = 0
        for stop, (_, call) in enumerate(work, 1):
            cost += sum(elements(tensor.shape) + ELEMENTS_PER_FILE for tensor in call.inputs + call.outputs)
            if cost >= JOB_ELEMENTS or stop == len(work):
                yield CallJob(block.step, block.rank, pickle.dumps(work[start:stop]), self.options.tolerance)
                start, cost = stop, 0


class _Rows:
    """Those of one block, a slot or None for each side."""

    def __init__(self) -> None:
        self.replayed: list[Slot | None] = []
        self.dumped: list[Slot | None] = []
        self.not_replayed: dict[int, Figures] = {}
        self.work: _Work = []

    def add_call(self, recipe: Recipe, outputs: dict[str, Slot], category: str) -> None:
        call, reason = None, ""
        try:
            call = prepare(recipe)
            self.work.append((len(self.dumped), call))
        except Unreplayable as error:
            reason = str(error)
        for at, output in enumerate(operands(recipe.outputs)):
            dumped = replace(outputs[output.name], category=category, stats=None, checksum="", excuse="")
            dtype = "float64" if is_float(output.dtype) else output.dtype
            result = replace(dumped, dtype=dtype, source="", array=None, problem="")
            if call is not None:
                result.array = Replayed(call, at)
                dumped.array = dumped.array or MemoryArray(load(output))  # an empty tensor has no file
            elif not dumped.problem:
                self.not_replayed[len(self.dumped)] = {"not_replayed": reason}
            self.replayed.append(result)
            self.dumped.append(dumped)

    def add_damage(self, slot: Slot, side: int) -> None:
        self.replayed.append(None if side else slot)
        self.dumped.append(slot if side else None)

    def pairing(self, block: Block) -> Pairing:
        sides = self.replayed, self.dumped
        golden, test = (
            Block(block.step, block.rank, Slots.of(list(filter(None, side))), block.calls, block.stage)
            for side in sides
        )
        ours, theirs = (indices_of(np.array([slot is not None for slot in side])) for side in sides)
        calls = np.arange(len(block.calls))
        pairs = Pairs.of(ours, theirs, take(golden.slots.call, ours, -1))
        return Pairing(
            golden, test, pairs, CallPairs(calls, calls, block.calls.parent, np.full(len(calls), -1))
        )
