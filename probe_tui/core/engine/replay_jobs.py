"""What workers do in a replay: list each run's calls as rows, then make the calls."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from probe_tui.core.engine.jobs import (
    ELEMENTS_PER_FILE,
    JOB_ELEMENTS,
    MeasureJob,
    PairedBlock,
    PairJob,
    PairResult,
)
from probe_tui.core.engine.scheduler import Job
from probe_tui.core.match.columns import PartBuilder
from probe_tui.core.match.pairing import CallPair, Pair, Pairing
from probe_tui.core.replay.check import check, unchecked
from probe_tui.core.replay.operands import Replayed, load
from probe_tui.core.replay.prepare import Prepared, Unreplayable, elements, prepare
from probe_tui.core.table.batch import Update, updates_from
from probe_tui.core.table.columns import SIDES
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import MemoryArray
from probe_tui.parsers.model.recipes import Recipe, operands
from probe_tui.parsers.model.slots import DAMAGED, Block, Role, Slot

_Work = list[tuple[int, Prepared]]  # each call with the row of its first output


class CallJob(MeasureJob):
    """Makes the calls that are packed in it."""

    def run(self) -> list[Update]:
        return updates_from(
            {
                row: figures
                for first, call in self._work()
                for row, figures in enumerate(check(call, self.tolerance), first)
            }
        )

    def failed(self, reason: str) -> list[Update]:
        rows = (first + at for first, call in self._work() for at in range(len(call.outputs)))
        return updates_from(dict.fromkeys(rows, unchecked(reason)))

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
                    is_whole = block.is_trace and all(record.category != DAMAGED for record in block.records)
                    self._add(block, source.recipes() if is_whole else (), side, result)
        return result

    def _add(self, block: Block, recipes: Iterable[Recipe], side: int, result: PairResult) -> None:
        category = "forward" if self.single else SIDES[side]
        result.categories.add(category)
        pairing = Pairing(block.step, block.rank, 2 * block.stage + side)  # or the runs' rows would alternate
        pairing.calls = [CallPair(call, call, call.parent) for call in block.calls]
        work: _Work = []
        is_chosen = not self.options.categories or category in self.options.categories
        records = {record.name: record for record in block.records if record.role == Role.OUTPUT}
        for recipe in recipes if is_chosen else ():
            if all(output.name in records for output in operands(recipe.outputs)):
                _add_call(recipe, records, category, pairing.pairs, work)
        listed = {pair.test.name for pair in pairing.pairs if pair.test}
        for record in block.records:  # a call that damage keeps from being replayed must not pass
            if record.category == DAMAGED or (record.problem and is_chosen and record.name not in listed):
                record.category = DAMAGED
                pairing.pairs.append(Pair(None, record) if side else Pair(record, None))
        if pairing.pairs:
            part, updates, unread = PartBuilder(self.options.tolerance).build(pairing)
            result.blocks.append(PairedBlock(part, updates, list(self._call_jobs(block, work)), len(unread)))

    def _call_jobs(self, block: Block, work: _Work) -> Iterator[MeasureJob]:
        start = cost = 0
        for stop, (_, call) in enumerate(work, 1):
            cost += sum(elements(tensor.shape) + ELEMENTS_PER_FILE for tensor in call.inputs + call.outputs)
            if cost >= JOB_ELEMENTS or stop == len(work):
                yield CallJob(block.step, block.rank, pickle.dumps(work[start:stop]), self.options.tolerance)
                start, cost = stop, 0


def _add_call(
    recipe: Recipe, records: dict[str, Slot], category: str, pairs: list[Pair], work: _Work
) -> None:
    call, note = None, ""
    try:
        call = prepare(recipe)
        work.append((len(pairs), call))
    except Unreplayable as error:
        note = unchecked(str(error))["remark"]
    for at, output in enumerate(operands(recipe.outputs)):
        dumped = replace(records[output.name], category=category, stats=None, checksum="", excuse="")
        dtype = "float64" if is_float(output.dtype) else output.dtype
        result = replace(dumped, dtype=dtype, source="", array=None, problem="")
        if call is not None:
            result.array = Replayed(call, at)
            dumped.array = dumped.array or MemoryArray(load(output))  # an empty tensor has no file
        pairs.append(Pair(result, dumped, dumped.call, note=note))
