"""Schedules the jobs of one comparison, and takes in their results."""

import pickle
from bisect import bisect_right
from dataclasses import replace
from functools import partial
from operator import itemgetter

from probe_tui.core.engine.cache.cached_jobs import CachedPairJob, CachedRowJob, CachedSecondLook, unpack
from probe_tui.core.engine.cache.file_state import SETTLE_SECONDS, FileState
from probe_tui.core.engine.cache.result_cache import ResultCache
from probe_tui.core.engine.choices import absent_choices, require_chosen
from probe_tui.core.engine.collected import Collected
from probe_tui.core.engine.curve_jobs import CurveJob
from probe_tui.core.engine.explain_jobs import ExplainJob
from probe_tui.core.engine.jobs import PairedBlock, PairJob, PairResult
from probe_tui.core.engine.scheduler import Scheduler
from probe_tui.core.engine.unread_files import LeftOutJob
from probe_tui.core.engine.update_jobs import UpdateJob
from probe_tui.core.options import Options
from probe_tui.core.table.batch import Update
from probe_tui.core.table.setup import Task, run_labels
from probe_tui.parsers.model.slots import DAMAGED


class PendingJobs:
    def __init__(
        self, collected: Collected, options: Options, scheduler: Scheduler, cache: ResultCache | None
    ) -> None:
        self._collected, self._options = collected, replace(options, noise=None)
        self._scheduler, self._cache = scheduler, cache
        self._file_states: list[tuple[int, FileState | None]] = []  # each with the first of its rows
        self._compares_files = False

    def schedule_pairing(self, task: Task, is_noise: bool = False) -> None:
        kind = CurveJob if self._collected.runs[0].holds_curves else PairJob
        if task == Task.REPLAY:
            from probe_tui.core.engine.replay_jobs import ReplayJob  # most scans can start without it

            kind = ReplayJob
        elif task == Task.REPLICAS:
            from probe_tui.core.engine.replica_jobs import ReplicaJob

            kind = ReplicaJob
        self._compares_files = task == Task.COMPARE and not is_noise
        labels = run_labels(len(self._collected.runs))
        formats = tuple((run.format, run.format_version) for run in self._collected.runs)
        for sources in self._collected.plan.source_pairs:
            job = kind(*sources, self._options, labels)
            self._schedule(CachedPairJob(job, self._cache, SETTLE_SECONDS, formats))

    def schedule_second_look(self, job: ExplainJob | UpdateJob) -> None:
        """For a job that goes back to the arrays of rows which were measured."""
        if isinstance(job, UpdateJob):  # it reads all steps and ranks
            states = [state for _, state in self._file_states]
        else:
            states = [self._file_state_of(item.rows[0]) for item in job.items]
        if self._cache is None or None in states:
            self._scheduler.add(job, self._collected.store.update)
        else:
            state = FileState.joined(list(filter(None, states)))
            self._scheduler.add(CachedSecondLook(job, self._cache, state), self._collected.store.update)

    def _file_state_of(self, row: int) -> FileState | None:
        at = bisect_right(self._file_states, row, key=itemgetter(0))
        return self._file_states[at - 1][1] if at else None

    def _schedule(self, job: CachedPairJob) -> None:
        self._scheduler.add(job, partial(self._take_pairing, job))

    def _take_pairing(self, job: CachedPairJob, outcome: tuple[PairResult | bytes, FileState | None]) -> None:
        sent, state = outcome
        if isinstance(sent, bytes):
            # What was rebuilt is fresh, so an error in loading it is not the cache's.
            result = pickle.loads(sent) if job.rebuild else unpack(sent, PairResult)
        else:
            result = sent
        if result is None:
            self._schedule(replace(job, rebuild=True))
        else:
            self._take_findings(result)
            self._take_blocks(result.blocks, state)

    def _take_findings(self, result: PairResult) -> None:
        collected = self._collected
        collected.add_notices(result.notices)
        collected.categories |= result.categories
        collected.rank_counts |= result.rank_counts
        collected.places |= result.places
        for paths, more in zip(collected.left_out, result.left_out, strict=True):
            paths.extend(more)
        for known, found in zip(collected.settings, result.settings, strict=False):
            known.update(found | known)

    def _take_blocks(self, blocks: list[PairedBlock], state: FileState | None) -> None:
        collected, store = self._collected, self._collected.store
        self._file_states.append((store.size, state))
        rows, sources = (
            store.size + sum(block.rows.size for block in blocks),
            len(collected.plan.source_pairs),
        )
        store.expected_size = rows * sources // (collected.sources_read + 1)
        for block in blocks:
            first_row = store.append(block.rows)
            collected.rows_unread += block.unread
            for job in block.follow_ups:
                cached = CachedRowJob(job, self._cache, state) if self._cache and state else job
                self._scheduler.add(cached, partial(self._take_figures, first_row), follow_up=True)
        collected.sources_read += 1
        if collected.sources_read == sources:
            self._finish_reading()

    def _finish_reading(self) -> None:
        """Only now are all steps and ranks known, and all files that were left out."""
        collected = self._collected
        if DAMAGED not in collected.categories:  # or a damaged log may hold what was asked for
            require_chosen(self._options, collected.places)
        collected.add_notices(absent_choices(self._options, collected.places))
        if self._compares_files:
            golden, test = collected.runs
            job = LeftOutJob((golden, test), collected.left_out, self._options, self._cache, SETTLE_SECONDS)
            self._scheduler.add(job, collected.add_notices)

    def _take_figures(self, first_row: int, updates: list[Update]) -> None:
        self._collected.store.update(updates, first_row)
        self._collected.rows_unread -= sum(len(update.rows) for update in updates)
