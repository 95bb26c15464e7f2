"""Once all rows are measured: the jobs that follow each weight through its updates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probe_tui.core.engine.scheduler import JOB_ELEMENTS, Job
from probe_tui.core.flow.weights import Weights, has_history, slot_key
from probe_tui.core.judge.drift import needs_reading
from probe_tui.core.measure.updates import Pair, Update, measure_updates
from probe_tui.core.measure.values import Figures
from probe_tui.core.table import batch
from probe_tui.core.table.columns import Evidence, UpdateBasis
from probe_tui.core.table.schema import MEASURE
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.lazy import Array, MemoryArray
from probe_tui.parsers.model.slots import Part

_ARRAYS_PER_UPDATE = 10
_ELEMENTS_PER_ARRAY = 1 << 14  # what opening one costs


@dataclass
class FollowWeight:
    rows: list[int]  # that hold the weight after each update
    updates: list[Update]

    def run(self) -> list[Figures]:
        with unless_unreadable():
            return measure_updates(self.updates)
        return self.failed()

    def failed(self) -> list[Figures]:
        return [{"update_basis": UpdateBasis.UNKNOWN}] * len(self.rows)


@dataclass
class UpdateJob(Job):
    items: list[FollowWeight]
    step: int | None = None
    rank: int | None = None

    def run(self) -> list[batch.Update]:
        return self._by_row([item.run() for item in self.items])

    def failed(self, reason: str) -> list[batch.Update]:
        return self._by_row([item.failed() for item in self.items])

    def split(self) -> Sequence[Job]:
        return [UpdateJob([item]) for item in self.items]

    def _by_row(self, found: list[list[Figures]]) -> list[batch.Update]:
        pairs = (
            zip(item.rows, figures, strict=True) for item, figures in zip(self.items, found, strict=True)
        )
        return batch.updates_from(MEASURE, {row: figures for pair in pairs for row, figures in pair})


def plan_updates(table: Measurements) -> list[UpdateJob]:
    """A weight that is equal in both runs throughout is not read again."""
    if not has_history(table) or table.setup.tolerance:
        return []
    weights = Weights(table)
    before, after = weights.updates
    is_wanted = np.isin(weights.number[after], weights.number[after[needs_reading(table, before, after)]])
    before, after = before[is_wanted], after[is_wanted]
    planner, jobs, cost = _Planner(weights, weights.number[after]), [UpdateJob([])], 0.0
    starts = np.flatnonzero(
        np.diff(weights.number[after], prepend=-1) | np.diff(table.rank[after], prepend=-2)
    )
    for olds, news in zip(np.split(before, starts[1:]), np.split(after, starts[1:]), strict=True):
        item = planner.follow(olds.tolist(), news.tolist())
        if item.rows:
            if cost >= JOB_ELEMENTS:
                jobs, cost = [*jobs, UpdateJob([])], 0
            jobs[-1].items.append(item)
            cost += len(news) * _ARRAYS_PER_UPDATE * (table.numel[news[0]] + _ELEMENTS_PER_ARRAY)
    return [job for job in jobs if job.items]


class _Planner:
    def __init__(self, weights: Weights, wanted: Array) -> None:
        self._weights, self._table = weights, weights.table
        table = self._table
        self._rows: defaultdict[tuple[int, int], list[int]] = defaultdict(list)  # by weight and step
        rows = np.flatnonzero(np.isin(weights.number, wanted))
        self._arrays = table.arrays_of(rows.tolist())
        for row, number, step in zip(
            rows.tolist(), weights.number[rows].tolist(), table.step[rows].tolist(), strict=True
        ):
            self._rows[number, step].append(row)

    def follow(self, before: list[int], after: list[int]) -> FollowWeight:
        table, item = self._table, FollowWeight([], [])
        last_step = -1
        for old, new in zip(before, after, strict=True):
            pairs = self._pair(old), self._pair(new)
            if pairs[0] is None or pairs[1] is None:
                continue
            # The history is whole from step 0 on, or else from the first of an unbroken run of steps.
            update = Update(pairs[0], pairs[1], [], has_history=table.step[old] <= last_step + 1)
            rows = self._rows[self._weights.number[old], table.step[old]]
            if table.part[new]:
                self._add_optimizer(update, [row for row in rows if table.call[row] == table.call[new]])
            else:
                self._add_gradients(update, old, rows)
            item.rows.append(new)
            item.updates.append(update)
            last_step = table.step[old]
        return item

    def _pair(self, row: int) -> Pair | None:
        arrays = self._arrays[row]
        if (
            self._table.best_evidence[row] == Evidence.VALUES
            and arrays.golden
            and arrays.test
            and not arrays.golden.printed
        ):
            return arrays.golden, arrays.test
        return None

    def _add_optimizer(self, update: Update, rows: list[int]) -> None:
        table, settings = self._table, dict[str, float]()
        for row in rows:
            name = slot_key(table, row).partition(".")[2]
            if table.part[row] == Part.SETTING and table.golden.present[row]:
                settings[name] = float(table.golden.max[row])
            elif table.part[row] == Part.GRADIENT and (pair := self._pair(row)):
                update.gradients.append((pair, 1.0))
            elif table.part[row] == Part.STATE:
                arrays = self._arrays[row]
                for state, side, array in zip(
                    update.states, table.sides, (arrays.golden, arrays.test), strict=True
                ):
                    if side.present[row]:
                        state[name] = array or MemoryArray(np.array(side.max[row]))
        update.settings = settings

    def _add_gradients(self, update: Update, weight: int, rows: list[int]) -> None:
        """Those of every backward pass, and of every rank that holds the same weight."""
        table, weights = self._table, self._weights
        ranks = {
            table.rank[row]
            for row in rows
            if weights.is_value[row] and table.golden.norm[row] == table.golden.norm[weight]
        }
        for row in rows:
            is_term = (
                weights.is_made[row]
                and weights.is_paired[row]
                and table.rank[row] in {*ranks, table.rank[weight]}
            )
            if (
                is_term
                and table.golden.shape[row] == table.golden.shape[weight]
                and (pair := self._pair(row))
            ):
                update.gradients.append((pair, float(table.scale[row])))
