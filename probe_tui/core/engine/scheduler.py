"""A priority queue in front of an executor."""

import heapq
import itertools
import math
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

from probe_tui.core.measure.cores import cores
from probe_tui.parsers.errors import MachineError, raise_if_fatal
from probe_tui.parsers.worker.process import WorkerKilled, last_line

# A job is at most about a tenth of a second: long beside its overhead, short enough to fill every core.
JOB_ELEMENTS = 1 << 24


class Job(ABC):
    """Work that can travel to another process."""

    step: int | None
    rank: int | None
    retried = False
    elements = JOB_ELEMENTS  # that it reads, or as many as would take as long

    @abstractmethod
    def run(self) -> Any: ...

    @abstractmethod
    def failed(self, reason: str) -> Any:
        """The result that stands in for one that could not be had."""

    def split(self) -> Sequence["Job"]:
        """The same work in the smallest pieces, so that a crash costs one row."""
        return [self]


Deliver = Callable[[Any], None]
_Entry = tuple[tuple[bool, int, bool, int], Job, Deliver]


def run_job(job: Job, core_count: int = 1) -> Any:
    cores.set(core_count)
    return job.run()


class Scheduler:
    """`add`, `focus` and `wake` may be called from any thread. Results are delivered in `step`'s."""

    def __init__(
        self, executor: Executor, max_in_flight: int | Callable[[], int], core_count: int = 1
    ) -> None:
        self._executor, self._core_count = executor, core_count
        self._elements = 0  # of the jobs that wait or run
        self._max_in_flight = max_in_flight if callable(max_in_flight) else lambda: max_in_flight
        self._waiting: list[_Entry] = []
        self._in_flight: dict[Future[Any], tuple[Job, Deliver]] = {}
        self._finished: queue.SimpleQueue[Future[Any] | None] = queue.SimpleQueue()
        self._focus: tuple[int | None, int | None] = (None, None)
        self._serial = itertools.count()
        self._lock = threading.Lock()

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._in_flight

    @property
    def earliest_step(self) -> int | None:
        """Of the jobs in flight, and the one whose turn is next."""
        with self._lock:
            jobs = [job for job, _ in self._in_flight.values()] + [job for _, job, _ in self._waiting[:1]]
        return min((job.step for job in jobs if job.step is not None), default=None)

    def add(self, job: Job, deliver: Deliver, follow_up: bool = False) -> None:
        """Within a step, a follow-up goes first: one finished block says more than many begun."""
        with self._lock:
            priority = (self._is_elsewhere(job), job.step or 0, not follow_up, next(self._serial))
            self._elements += job.elements
            heapq.heappush(self._waiting, (priority, job, deliver))

    def focus(self, step: int | None, rank: int | None) -> None:
        """Put what the user is looking at first."""
        with self._lock:
            self._focus = (step, rank)
            self._waiting = [((self._is_elsewhere(job), *key[1:]), job, to) for key, job, to in self._waiting]
            heapq.heapify(self._waiting)

    def wake(self) -> None:
        self._finished.put(None)

    def step(self, timeout: float | None) -> bool:
        """Keep the executor fed, and deliver what finishes in time. Returns whether anything did."""
        self._feed()
        try:
            future = self._finished.get(timeout=timeout)
        except queue.Empty:
            return False
        if future is None:
            return False
        with self._lock:
            job, deliver = self._in_flight.pop(future)
            self._elements -= job.elements
        self._feed()
        try:
            result = future.result()
        except Exception as error:  # noqa: BLE001 - whatever killed the job, the others go on
            self._retry(job, deliver, error)
        else:
            deliver(result)
        return True

    def _is_elsewhere(self, job: Job) -> bool:
        pairs = zip(self._focus, (job.step, job.rank), strict=True)
        return any(wanted is not None and own is not None and wanted != own for wanted, own in pairs)

    def _feed(self) -> None:
        with self._lock:
            while self._waiting and len(self._in_flight) < self._max_in_flight():
                _, job, deliver = heapq.heappop(self._waiting)
                # A job that is most of the work would leave the other cores idle.
                share = math.ceil(self._core_count * job.elements / self._elements)
                future = self._executor.submit(run_job, job, share)
                self._in_flight[future] = (job, deliver)
                future.add_done_callback(self._finished.put)

    def _retry(self, job: Job, deliver: Deliver, error: Exception) -> None:
        raise_if_fatal(error)
        if job.retried:
            if isinstance(error, WorkerKilled):
                raise MachineError(f"{error}. Fewer --jobs need less")
            deliver(job.failed(last_line(error)))
            return
        for piece in job.split():
            piece.retried = True
            self.add(piece, deliver, follow_up=True)
