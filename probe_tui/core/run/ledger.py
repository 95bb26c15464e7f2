"""The rows of one comparison, as its jobs report them."""

from functools import partial

from probe_tui.core.options import Options
from probe_tui.core.run.jobs import PairResult
from probe_tui.core.run.plan import make_plan
from probe_tui.core.run.scheduler import Scheduler
from probe_tui.core.table.batch import Update
from probe_tui.core.table.store import Store
from probe_tui.parsers.runs import Run


class Ledger:
    def __init__(self, golden: Run, test: Run | None, options: Options) -> None:
        self.plan = make_plan(golden, test, options)
        self.store = Store()
        self.notices = dict.fromkeys(self.plan.notices)
        self.settings = [dict(run.settings) for run in (golden, test) if run is not None]
        self.categories: set[str] = set()
        self.rank_counts: set[int] = set()
        self.sources_read = self.rows_unread = 0

    def schedule(self, scheduler: Scheduler) -> None:
        for job in () if self.sources_read else self.plan.jobs:
            scheduler.add(job, partial(self._take_blocks, scheduler))

    def take_updates(self, updates: list[Update], first_row: int = 0) -> None:
        for update in updates:
            self.store.update(update, first_row)

    def _take_blocks(self, scheduler: Scheduler, result: PairResult) -> None:
        self.notices |= dict.fromkeys(result.notices)
        self.categories |= result.categories
        self.rank_counts |= result.rank_counts
        for known, found in zip(self.settings, result.settings, strict=False):
            known.update(found | known)
        for block in result.blocks:
            first_row = self.store.append(block.part)
            self.take_updates(block.updates, first_row)
            self.rows_unread += block.unread
            for job in block.follow_ups:
                scheduler.add(job, partial(self._take_figures, first_row), follow_up=True)
        self.sources_read += 1

    def _take_figures(self, first_row: int, updates: list[Update]) -> None:
        self.take_updates(updates, first_row)
        self.rows_unread -= sum(len(update.rows) for update in updates)
