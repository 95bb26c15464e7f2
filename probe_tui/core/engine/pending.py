"""The rows of one comparison, as its jobs report them.

What jobs run is imported only when they are scheduled, which is after the first screen.
"""

import pickle
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from probe_tui.core.engine.cache.file_state import SETTLE_SECONDS, FileState
from probe_tui.core.engine.cache.result_cache import ResultCache
from probe_tui.core.engine.choices import absent_choices, require_chosen
from probe_tui.core.engine.plan import make_plan
from probe_tui.core.engine.scheduler import Scheduler
from probe_tui.core.options import Options
from probe_tui.core.table.batch import Update
from probe_tui.core.table.store import Store
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.model.slots import DAMAGED

if TYPE_CHECKING:
    from probe_tui.core.engine.cache.cached_jobs import CachedPairJob
    from probe_tui.core.engine.explain_jobs import ExplainJob
    from probe_tui.core.engine.jobs import PairResult


class PendingJobs:
    def __init__(self, golden: Run, test: Run | None, options: Options, is_noise: bool = False) -> None:
        self.plan = make_plan(golden, test, options)
        self._options, self._single = replace(options, noise=None), test is None
        self.store = Store()
        self.notices = dict.fromkeys(self.plan.notices)
        self.settings = [dict(run.settings) for run in (golden, test) if run is not None]
        self.categories: set[str] = set()
        self.rank_counts: set[int] = set()
        self.sources_read = self.rows_unread = 0
        self._places = set(self.plan.places)
        self._compared_runs = None if test is None or is_noise or options.replay else (golden, test)
        self._left_out: tuple[list[str], list[str]] = [], []
        self._cache: ResultCache | None = None
        self._file_states: list[tuple[int, FileState | None]] = []  # each with the first of its rows

    def schedule(self, scheduler: Scheduler, cache: ResultCache | None) -> None:
        from probe_tui.core.engine.cache.cached_jobs import CachedPairJob
        from probe_tui.core.engine.jobs import PairJob

        self._cache = cache
        make_job = PairJob
        if self._options.replay:
            from probe_tui.core.engine.replay_jobs import ReplayJob

            make_job = ReplayJob
        for meeting in () if self.sources_read else self.plan.meetings:
            job = make_job(*meeting, self._options, self._single)
            self._schedule_pairing(scheduler, CachedPairJob(job, cache, SETTLE_SECONDS))

    def schedule_kinds(self, scheduler: Scheduler, job: "ExplainJob") -> None:
        from probe_tui.core.engine.cache.cached_jobs import CachedKindJob

        file_states = [self._file_state_of(item.rows[0]) for item in job.items]
        if self._cache is None or None in file_states:
            scheduler.add(job, self.take_updates)
        else:
            file_state = FileState.joined(list(filter(None, file_states)))
            scheduler.add(CachedKindJob(job, self._cache, file_state), self.take_updates)

    def take_updates(self, updates: list[Update], first_row: int = 0) -> None:
        for update in updates:
            self.store.update(update, first_row)

    def _file_state_of(self, row: int) -> FileState | None:
        return self._file_states[bisect_right(self._file_states, row, key=lambda entry: entry[0]) - 1][1]

    def _schedule_pairing(self, scheduler: Scheduler, job: "CachedPairJob") -> None:
        scheduler.add(job, partial(self._take_pairing, scheduler, job))

    def _take_pairing(
        self,
        scheduler: Scheduler,
        job: "CachedPairJob",
        outcome: "tuple[PairResult | bytes, FileState | None]",
    ) -> None:
        from probe_tui.core.engine.cache.cached_jobs import unpack
        from probe_tui.core.engine.jobs import PairResult

        sent, file_state = outcome
        if isinstance(sent, bytes):
            # What was rebuilt is fresh, so an error in loading it is not the cache's.
            result = pickle.loads(sent) if job.rebuild else unpack(sent, PairResult)
        else:
            result = sent
        if result is None:
            self._schedule_pairing(scheduler, replace(job, rebuild=True))
        else:
            self._take_blocks(scheduler, result, file_state)

    def _take_blocks(self, scheduler: Scheduler, result: "PairResult", file_state: FileState | None) -> None:
        from probe_tui.core.engine.cache.cached_jobs import CachedRowJob

        self._file_states.append((self.store.size, file_state))
        self._take_notices(result.notices)
        self.categories |= result.categories
        self.rank_counts |= result.rank_counts
        self._places |= result.places
        for paths, more in zip(self._left_out, result.left_out, strict=True):
            paths.extend(more)
        for known, found in zip(self.settings, result.settings, strict=False):
            known.update(found | known)
        rows = self.store.size + sum(block.part.batch.size for block in result.blocks)
        self.store.expected_size = rows * len(self.plan.meetings) // (self.sources_read + 1)
        for block in result.blocks:
            first_row = self.store.append(block.part)
            self.take_updates(block.updates, first_row)
            self.rows_unread += block.unread
            for job in block.follow_ups:
                cached = CachedRowJob(job, self._cache, file_state) if self._cache and file_state else job
                scheduler.add(cached, partial(self._take_figures, first_row), follow_up=True)
        self.sources_read += 1
        if self.sources_read == len(self.plan.meetings):
            self._finish_reading(scheduler)

    def _finish_reading(self, scheduler: Scheduler) -> None:
        """Only now are all steps and ranks known, and all files that were left out."""
        from probe_tui.core.engine.unread_files import LeftOutJob

        if DAMAGED not in self.categories:  # or a damaged log may hold what was asked for
            require_chosen(self._options, self._places)
        self._take_notices(absent_choices(self._options, self._places))
        if self._compared_runs is not None:
            job = LeftOutJob(self._compared_runs, self._left_out, self._options, self._cache, SETTLE_SECONDS)
            scheduler.add(job, self._take_notices)

    def _take_notices(self, notices: Iterable[str]) -> None:
        self.notices |= dict.fromkeys(notices)

    def _take_figures(self, first_row: int, updates: list[Update]) -> None:
        self.take_updates(updates, first_row)
        self.rows_unread -= sum(len(update.rows) for update in updates)
