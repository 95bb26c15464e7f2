"""One comparison, running in the background."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from probe_tui.core.engine.cache.result_cache import open_cache
from probe_tui.core.engine.pending import PendingJobs
from probe_tui.core.engine.pool import MAX_DEFAULT_WORKERS, WorkerPool, usable_cores
from probe_tui.core.engine.scheduler import Scheduler
from probe_tui.core.judge.diagnosis import diagnose
from probe_tui.core.judge.verdicts import judge
from probe_tui.core.options import Options
from probe_tui.core.query.settings import compare_settings
from probe_tui.core.replay import require_torch
from probe_tui.core.report.findings import findings
from probe_tui.core.report.results import Progress, Results
from probe_tui.core.report.unpaired import explain_unpaired, little_pairs
from probe_tui.core.table.columns import SIDES
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import ProbeError, as_fatal
from probe_tui.parsers.model.runs import Run

_REFRESH_SECONDS = 0.15
_REST_PER_REFRESH = 5  # on a large table, refreshing takes at most a sixth of the time


class Scan:
    """`results` is replaced, never changed, so any thread may read it.

    A live scan refreshes it as rows come in; any other, only at the end.
    """

    def __init__(self, golden: Run, test: Run | None, options: Options, live: bool = False) -> None:
        if options.noise is not None and test is None:
            raise ProbeError("--noise needs a test run to judge; give GOLDEN TEST --noise RUN")
        if options.replay:
            require_torch()
        self.golden, self.test, self.options, self.live = golden, test, options, live
        self.runs = [golden] if test is None else [golden, test]
        self.error: Exception | None = None  # what ended the scan early
        self._ledger = PendingJobs(golden, test, options)
        self._noise = (
            None if options.noise is None else PendingJobs(golden, options.noise, options, is_noise=True)
        )
        self._ledgers = [self._ledger] if self._noise is None else [self._noise, self._ledger]
        self.places = list(dict.fromkeys(meeting[:2] for meeting in self._ledger.plan.meetings))
        self._stopping = self._done = False
        self._scheduler: Scheduler | None = None
        self._thread = threading.Thread(target=self._work, name="scan", daemon=True)
        self.results = self._evaluate()

    @property
    def categories(self) -> set[str]:
        return self._ledger.categories

    @property
    def dumps(self) -> list[Run]:
        """Everything that must not be written into."""
        return self.runs if self.options.noise is None else [*self.runs, self.options.noise]

    @property
    def progress(self) -> Progress:
        sources = sum(len(ledger.plan.meetings) for ledger in self._ledgers)
        rows = sum(ledger.store.size for ledger in self._ledgers)
        unread = sum(ledger.rows_unread for ledger in self._ledgers)
        return Progress(
            sum(ledger.sources_read for ledger in self._ledgers), sources, rows - unread, rows, self._done
        )

    def revised(self, options: Options) -> "Scan":
        """A scan with other options, not yet started. A new precision needs no reread."""
        scan = Scan(self.golden, self.test, options, self.live)
        if self._done and replace(options, precision=self.options.precision) == self.options:
            scan._ledger, scan._noise, scan._ledgers = self._ledger, self._noise, self._ledgers
        return scan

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

    def _make_executor(self) -> tuple[Executor, int | Callable[[], int]]:
        if self.options.scheduler is not None:
            from probe_tui.core.engine.cluster.executor import ClusterExecutor

            cluster = ClusterExecutor(self.options.scheduler, self.dumps)
            return cluster, cluster.capacity
        if self.options.jobs == 0:
            return ThreadPoolExecutor(1), 1
        size = self.options.jobs or min(usable_cores(), MAX_DEFAULT_WORKERS)
        return WorkerPool(size), size + 1

    def _work(self) -> None:
        try:
            executor, max_in_flight = self._make_executor()
            try:
                self._scheduler = scheduler = Scheduler(executor, max_in_flight)
                # A replay depends on the installed torch, of which the cache knows nothing.
                cache = not self.options.replay and self.options.cache
                shelf = open_cache(cache, [run.path for run in self.dumps])
                for ledger in self._ledgers:
                    ledger.schedule(scheduler, shelf)
                self._drain(scheduler, self.live)
                if not self._stopping:
                    self._finish(scheduler)
            finally:
                executor.shutdown(cancel_futures=True)
        except Exception as error:  # noqa: BLE001 - raised again in whoever waits
            self.error = as_fatal(error) or error

    def _drain(self, scheduler: Scheduler, refreshing: bool) -> None:
        next_refresh, stale = 0.0, False
        while not scheduler.idle and not self._stopping:
            stale |= scheduler.step(_REFRESH_SECONDS)
            if refreshing and stale and not scheduler.idle and (began := time.monotonic()) >= next_refresh:
                self._publish(self._evaluate())
                now, stale = time.monotonic(), False
                next_refresh = now + max(_REFRESH_SECONDS, _REST_PER_REFRESH * (now - began))

    def _finish(self, scheduler: Scheduler) -> None:
        """Kinds come last: only now is it known which rows fail, and which of them matter most."""
        from probe_tui.core.engine.explain_jobs import plan_explanations

        results = self._evaluate()
        self._publish(results)
        ranks = {len({source.rank for source in run.sources} - {None}) for run in self.runs}
        updates, jobs = plan_explanations(
            results, self.options, tuple(sorted(ranks | self._ledger.rank_counts))
        )
        self._ledger.take_updates(updates)
        for job in jobs:
            self._ledger.schedule_kinds(scheduler, job)
        self._drain(scheduler, refreshing=False)
        if self._stopping:
            return
        self._done = True
        if updates or jobs:
            results = self._evaluate()
        notices = (*self._closing_notices(results.table), *results.notices)
        self._publish(replace(results, notices=notices, progress=self.progress))

    def _closing_notices(self, table: Table) -> Iterator[str]:
        if little_pairs(table):
            yield from explain_unpaired(table, [run.format for run in self.runs])
        for name in sorted(self.options.categories - {category.lower() for category in self.categories}):
            yield f"--category {name}: the dumps have only {', '.join(sorted(self.categories))}"
        noise = self.options.noise
        if noise is not None and noise.path.resolve() == self.runs[-1].path.resolve():
            yield "--noise names the test run, which then excuses its own errors"
        if self._noise is not None and (rounded := (table["budget"] > 0) & ~table["scalar"]).any():
            uncovered = np.count_nonzero(rounded & np.isnan(table["noise"]))
            if uncovered:
                yield f"{uncovered:,} of {rounded.sum():,} rows have no usable noise, and keep their budget"

    def _publish(self, results: Results) -> None:
        if self.live:  # here, and not in the thread that answers keys
            _ = results.tallies, results.distinct_failing, results.table.position
        self.results = results

    def _evaluate(self) -> Results:
        ledger = self._ledger
        table = ledger.store.snapshot()
        table.replayed = self.options.replay
        table.single = self.test is None and not table.replayed
        judge(table, self.options, None if self._noise is None else self._noise.store.snapshot())
        if table.replayed:
            from probe_tui.core.report.replays import diagnose_replay

            if self.test is not None:
                table.replayed_runs = tuple(s for s in SIDES if s in (self.options.categories or SIDES))
            settings = compare_settings(ledger.settings)
            return Results(table, diagnose_replay(table), tuple(ledger.notices), self.progress, settings)
        notices = (*findings(table), *ledger.notices)
        return Results(table, diagnose(table), notices, self.progress, compare_settings(ledger.settings))
