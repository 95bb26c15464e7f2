"""What workers do for `--replicas`: read all ranks of a step, and pair their weights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from probe_tui.core.engine.jobs import PairedBlock, PairJob, PairResult
from probe_tui.core.match.columns import RowBuilder
from probe_tui.core.match.replicas.rows import ReplicaPairer
from probe_tui.core.match.replicas.weights import Weights, find_weights
from probe_tui.core.phrases import format_numbers
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.slots import DAMAGED

_Steps = dict[tuple[int | None, int], dict[int, Weights]]  # by step and stage, then by rank
_NAMED = 3


class ReplicaJob(PairJob):
    """`golden` are the sources to check. `test` are those of the run's first step, if that is another."""

    def run(self) -> PairResult:
        result = PairResult(settings=[{}, {}])
        first = _by_step(self._first_blocks())
        return self._check(self._chosen(self._read(self.golden), 0, result), first, result)

    def failed(self, reason: str) -> PairResult:
        blocks = (Block(s.step, s.rank, damaged_file(s.label, s.label, reason)) for s in self.golden)
        return self._check(blocks, {}, PairResult(settings=[{}, {}]))

    def _first_blocks(self) -> Iterator[Block]:
        """Of a source with many steps, only its first."""
        for source in self.test:
            blocks = self._read([source])
            yield from blocks if source.step is not None else filter(None, [next(blocks, None)])

    def _check(self, blocks: Iterable[Block], first: _Steps, result: PairResult) -> PairResult:
        steps = _by_step(blocks)
        start = next(chain(first.values(), steps.values()), {})
        pairer, builder = ReplicaPairer(start), RowBuilder(("", ""), self.options.tolerance)
        for (number, stage), step in steps.items():
            result.notices += _notices(number, step, start)
            for weights in step.values():
                self._choose_categories(weights, result)
            for pairing, reference in pairer.pair(number, stage, step):
                size = len(reference)
                rows, unread = builder.build(pairing, np.ones(size), np.zeros(size, np.int8))
                rows.matched.put_all(reference_rank=reference)
                result.blocks.append(PairedBlock(rows, list(self._follow_ups(pairing, unread)), len(unread)))
        return result

    def _choose_categories(self, weights: Weights, result: PairResult) -> None:
        result.categories.update([DAMAGED] * bool(weights.damaged))
        for name, slot in list(weights.by_name.items()):
            result.categories.add(slot.category)
            if self.options.categories and slot.category.lower() not in self.options.categories:
                del weights.by_name[name]


def _by_step(blocks: Iterable[Block]) -> _Steps:
    """In the order of time. A stage without weights is left out."""
    steps: _Steps = defaultdict(dict)
    for block in blocks:
        weights = find_weights(block)
        if block.rank is not None and (weights.by_name or weights.damaged or weights.others):
            known = steps[block.step, block.stage].setdefault(block.rank, weights)
            if known is not weights:
                known.by_name.update(weights.by_name | known.by_name)
                known.damaged.extend(weights.damaged)
    return dict(sorted(steps.items(), key=lambda item: (item[0][0] or 0, item[0][1])))


def _notices(number: int | None, step: dict[int, Weights], start: dict[int, Weights]) -> Iterator[str]:
    if absent := start.keys() - step.keys():
        where = "" if number is None else f"step {number} "
        yield LossNotice(f"{where}has no weights of rank {format_numbers(absent)}")
    if others := list(dict.fromkeys(name for weights in step.values() for name in weights.others)):
        yield f"not taken for weights, and so not compared: {first_of(others, _NAMED)}"
