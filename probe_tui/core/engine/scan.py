"""One comparison, running in the background."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from probe_tui.core.engine.collected import Collected
from probe_tui.core.engine.inner_runs import as_test
from probe_tui.core.engine.pool import MAX_DEFAULT_WORKERS, local_pool, usable_cores
from probe_tui.core.engine.scan_setup import set_up
from probe_tui.core.engine.scheduler import Scheduler
from probe_tui.core.options import Options
from probe_tui.core.report.progress import Progress
from probe_tui.parsers.errors import as_fatal
from probe_tui.parsers.model.runs import Run

if TYPE_CHECKING:
    from probe_tui.core.report.results import Results

# Needed only once there are rows. `np.unique` imports the last at its first call.
_FOR_JUDGING = ("probe_tui.core.engine.evaluation", "probe_tui.core.report.findings", "numpy.ma")
_REFRESH_SECONDS = 0.15
_REST_PER_REFRESH = 5  # on a large table, refreshing takes at most a sixth of the time


class Scan:
    """`results` is replaced, never changed, so any thread may read it.

    A live scan refreshes it as rows come in; any other, only at the end.
    """

    def __init__(self, golden: Run, test: Run | None, options: Options, live: bool = False) -> None:
        golden, test, self._setup = set_up(golden, test, options)
        self.golden, self.test, self.options, self.live = golden, test, options, live
        self.runs = (golden,) if test is None else (golden, test)
        self.error: Exception | None = None  # what ended the scan early
        self._collected = Collected(self.runs, options)
        self._noise = None if options.noise is None else Collected((golden, as_test(options.noise)), options)
        self.places = self._collected.plan.chosen
        self._stopping = self._done = False
        self._scheduler: Scheduler | None = None
        self._thread = threading.Thread(target=self._work, name="scan", daemon=True)
        if live:
            self.results = self._evaluate()

    @cached_property
    def results(self) -> "Results":
        """Without rows, until the scan replaces it."""
        return self._evaluate()

    @property
    def categories(self) -> set[str]:
        return self._collected.categories

    @property
    def progress(self) -> Progress:
        parts = [part for part in (self._noise, self._collected) if part is not None]
        sources = sum(len(part.plan.source_pairs) for part in parts)
        rows, unread = sum(part.store.size for part in parts), sum(part.rows_unread for part in parts)
        return Progress(sum(part.sources_read for part in parts), sources, rows - unread, rows, self._done)

    def revised(self, options: Options) -> "Scan":
        """A scan with other options, not yet started. A new precision needs no reread."""
        scan = Scan(self.golden, self.test, options, self.live)
        if self._done and replace(options, precision=self.options.precision) == self.options:
            scan._collected, scan._noise = self._collected, self._noise
        return scan

    def start(self) -> "Scan":
        self._thread.start()
        return self

    def wait(self, on_progress: Callable[[Progress], None] | None = None) -> "Results":
        try:
            for module in _FOR_JUDGING:
                import_module(module)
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

    def _make_executor(self) -> tuple[Executor, int | Callable[[], int], int]:
        """With the jobs that it takes at a time, and the cores that one of them may spread over."""
        if self.options.scheduler is not None:
            from probe_tui.core.engine.cluster.executor import ClusterExecutor

            cluster = ClusterExecutor(self.options.scheduler, self.options.dumps(self.runs))
            return cluster, cluster.capacity, 1
        if self.options.jobs == 0:
            return ThreadPoolExecutor(1), 1, 1
        size = self.options.jobs or min(usable_cores(), MAX_DEFAULT_WORKERS)
        return local_pool(size), size + 1, size

    def _work(self) -> None:
        try:
            executor, max_in_flight, core_count = self._make_executor()
            try:
                self._scheduler = Scheduler(executor, max_in_flight, core_count)
                self._run_jobs(self._scheduler)
            finally:
                executor.shutdown(cancel_futures=True)
        except Exception as error:  # noqa: BLE001 - raised again in whoever waits
            self.error = as_fatal(error) or error

    def _drain(self, scheduler: Scheduler, refreshing: bool) -> None:
        next_refresh, stale, first_step = 0.0, False, scheduler.earliest_step
        while not scheduler.idle and not self._stopping:
            stale |= scheduler.step(_REFRESH_SECONDS)
            if refreshing and first_step is not None and first_step != scheduler.earliest_step:
                next_refresh, first_step = 0.0, None  # most faults show in it, so it waits for no turn
            if refreshing and stale and not scheduler.idle and (began := time.monotonic()) >= next_refresh:
                self._publish(self._evaluate())
                now, stale = time.monotonic(), False
                next_refresh = now + max(_REFRESH_SECONDS, _REST_PER_REFRESH * (now - began))

    def _run_jobs(self, scheduler: Scheduler) -> None:
        # Only now, since what the jobs run would hold up the explorer.
        from probe_tui.core.engine.cache.result_cache import open_cache
        from probe_tui.core.engine.explain_jobs import plan_closer_looks, plan_explanations
        from probe_tui.core.engine.pending import PendingJobs
        from probe_tui.core.engine.update_jobs import plan_updates

        # A replay depends on the installed torch, of which the cache knows nothing.
        paths = [run.path for run in self.options.dumps(self.runs)]
        cache = open_cache(not self.options.replay and self.options.cache, paths)
        pending = PendingJobs(self._collected, self.options, scheduler, cache)
        if not self._collected.sources_read:  # or an earlier scan has left its rows to this one
            if self._noise is not None:
                PendingJobs(self._noise, self.options, scheduler, cache).schedule_pairing(
                    self._setup.task, is_noise=True
                )
            pending.schedule_pairing(self._setup.task)
        self._drain(scheduler, self.live)
        if self._stopping:
            return

        for update_job in plan_updates(self._collected.store.snapshot(self._setup)):
            pending.schedule_second_look(update_job)
        self._drain(scheduler, self.live)
        if self._stopping:
            return

        # Kinds come last: only now is it known which rows fail, and which of them matter most.
        results = self._evaluate()
        self._publish(results)
        ranks = {len({source.rank for source in run.sources} - {None}) for run in self.runs}
        updates, jobs = plan_explanations(results, tuple(sorted(ranks | self._collected.rank_counts)))
        jobs += plan_closer_looks(results) if not self.options.replay else []
        self._collected.store.update(updates)
        for job in jobs:
            pending.schedule_second_look(job)
        self._drain(scheduler, refreshing=False)
        if self._stopping:
            return
        self._done = True
        if updates or jobs:
            results = results.with_explanations(self._collected.store.snapshot(self._setup))
        from probe_tui.core.report.findings import closing_notices

        notices = (*closing_notices(results, self.categories), *results.notices)
        self._publish(replace(results, notices=notices, progress=self.progress))

    def _publish(self, results: "Results") -> None:
        if self.live:  # here, and not in the thread that answers keys
            _ = results.tallies, results.distinct_failing, results.table.position
        self.results = results

    def _evaluate(self) -> "Results":
        from probe_tui.core.engine.evaluation import evaluate
        from probe_tui.core.query.settings import compare_settings
        from probe_tui.core.report.findings import findings
        from probe_tui.core.report.results import Results

        collected = self._collected
        noise = None if self._noise is None else self._noise.store.snapshot(self._setup)
        diagnosis = evaluate(collected.store.snapshot(self._setup), self.options, noise)
        notices = (*findings(diagnosis.table), *collected.notices)
        settings = compare_settings(collected.settings, len({run.format for run in self.runs}) == 1)
        return Results(self.runs, self.options, diagnosis, notices, self.progress, settings)
