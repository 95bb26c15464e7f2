"""One comparison, running in the background."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

from probe_tui.core.diagnose import diagnose
from probe_tui.core.diagnose.findings import findings
from probe_tui.core.judge import judge
from probe_tui.core.options import Options
from probe_tui.core.run.jobs import PairResult
from probe_tui.core.run.plan import make_plan
from probe_tui.core.run.pool import MAX_DEFAULT_WORKERS, WorkerPool, usable_cores
from probe_tui.core.run.results import Progress, Results
from probe_tui.core.run.scheduler import Scheduler
from probe_tui.core.table.batch import Update
from probe_tui.core.table.settings import compare_settings
from probe_tui.core.table.store import Store
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.runs import Run

_REFRESH_SECONDS = 0.15
_REST_PER_REFRESH = 5  # on a large table, refreshing takes at most a sixth of the time


class Scan:
    """`results` is replaced, never changed, so any thread may read it.

    A live scan refreshes it as rows come in; any other, only at the end.
    """

    def __init__(
        self, golden: Run, test: Run | None, options: Options, jobs: int | None = None, live: bool = False
    ) -> None:
        if jobs is not None and jobs < 0:
            raise ProbeError(f"jobs must be 0 or more, not {jobs}")
        self.golden, self.test, self.options = golden, test, options
        self.runs = [golden] if test is None else [golden, test]
        self.jobs, self.live = jobs, live
        self.error: Exception | None = None  # a fault of ours that ended the scan
        self.categories: set[str] = set()
        plan = make_plan(golden, test, options)
        self.places = list(dict.fromkeys((job.step, job.rank) for job in plan.jobs))  # known before any read
        self._plan = plan
        self._notices = dict.fromkeys(plan.notices)
        self._settings = [dict(run.settings) for run in self.runs]
        self._store = Store()
        self._sources_read = self._rows_unread = 0
        self._stopping = False
        self._scheduler: Scheduler | None = None
        self._thread = threading.Thread(target=self._work, name="scan", daemon=True)
        self.results = self._evaluate()

    def start(self) -> "Scan":
        self._thread.start()
        return self

    def wait(self, on_progress: Callable[[Progress], None] | None = None) -> Results:
        try:
            while self._thread.is_alive():
                self._thread.join(_REFRESH_SECONDS)
                if on_progress is not None:
                    on_progress(self.progress)
        finally:
            self.close()
        if self.error is not None:
            raise self.error
        return self.results

    def close(self) -> None:
        """Stop at once, and leave no worker behind."""
        self._stopping = True
        if self._scheduler is not None:
            self._scheduler.wake()
        if self._thread.is_alive():
            self._thread.join(1.0)

    def focus(self, step: int | None, rank: int | None) -> None:
        if self._scheduler is not None:
            self._scheduler.focus(step, rank)

    @property
    def progress(self) -> Progress:
        rows, sources = self._store.size, len(self._plan.jobs)
        done = self._sources_read == sources and self._scheduler is not None and self._scheduler.idle
        return Progress(self._sources_read, sources, rows - self._rows_unread, rows, done)

    def _make_executor(self) -> tuple[Executor, int]:
        if self.jobs == 0:
            return ThreadPoolExecutor(1), 1
        size = self.jobs or min(usable_cores(), MAX_DEFAULT_WORKERS)
        return WorkerPool(size), size + 1

    def _work(self) -> None:
        try:
            executor, max_in_flight = self._make_executor()
            try:
                self._drain(Scheduler(executor, max_in_flight))
            finally:
                executor.shutdown(cancel_futures=True)
            if not self._stopping:
                self._notice_absent_categories()
                self._refresh()
        except Exception as error:  # noqa: BLE001 - raised again in whoever waits
            self.error = error

    def _drain(self, scheduler: Scheduler) -> None:
        for job in self._plan.jobs:
            scheduler.add(job, self._take_blocks)
        self._scheduler = scheduler
        next_refresh, stale = 0.0, False
        while not scheduler.idle and not self._stopping:
            stale |= scheduler.step(_REFRESH_SECONDS)
            if self.live and stale and not scheduler.idle and (began := time.monotonic()) >= next_refresh:
                self._refresh()
                now, stale = time.monotonic(), False
                next_refresh = now + max(_REFRESH_SECONDS, _REST_PER_REFRESH * (now - began))

    def _take_blocks(self, result: PairResult) -> None:
        assert self._scheduler is not None
        self._notices |= dict.fromkeys(result.notices)
        self.categories |= result.categories
        for known, found in zip(self._settings, result.settings, strict=False):
            known.update(found | known)
        for block in result.blocks:
            first_row = self._store.append(block.part)
            for update in block.updates:
                self._store.update(update, first_row)
            self._rows_unread += block.unread
            for job in block.follow_ups:
                self._scheduler.add(job, partial(self._take_figures, first_row), follow_up=True)
        self._sources_read += 1

    def _take_figures(self, first_row: int, updates: list[Update]) -> None:
        for update in updates:
            self._store.update(update, first_row)
            self._rows_unread -= len(update.rows)

    def _notice_absent_categories(self) -> None:
        for name in sorted(self.options.categories - {category.lower() for category in self.categories}):
            self._notices[f"--category {name}: the dumps have only {', '.join(sorted(self.categories))}"] = (
                None
            )

    def _refresh(self) -> None:
        results = self._evaluate()
        if self.live:  # here, and not in the thread that answers keys
            _ = results.tallies, results.distinct_failing, results.table.position
        self.results = results

    def _evaluate(self) -> Results:
        table = self._store.snapshot()
        table.single = self.test is None
        judge(table, self.options)
        notices = (*findings(table), *self._notices)
        return Results(table, diagnose(table), notices, self.progress, compare_settings(self._settings))
