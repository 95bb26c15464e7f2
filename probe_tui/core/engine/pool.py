"""Local worker processes behind the `concurrent.futures.Executor` interface.

The standard pool re-imports the caller's script, cannot start inside a Textual app, loses every job when
one worker dies, and outlives a killed parent. Plain subprocesses have none of these faults.
"""

import contextlib
import math
import os
import pickle
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

from probe_tui.parsers.errors import MachineError
from probe_tui.parsers.worker.process import Worker
from probe_tui.parsers.worker.serve import WorkerError

MAX_DEFAULT_WORKERS = 16  # login nodes are shared, and more rarely helps a file system
STALL_SECONDS = 15.0  # of CPU time in one call of a library; a job is tried twice
_EAGER = 2  # the others start when there is work for them
_JOBS_MODULE = "probe_tui.core.engine.jobs"
_started_early: list[Worker] = []


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that affinity and the cgroup's quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    folders = [cgroup]
    with contextlib.suppress(OSError):
        own = cgroup / Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        folders += [folder for folder in (own, *own.parents) if cgroup in folder.parents]
    for folder in folders:
        for files in (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def start_early(jobs: int | None) -> None:
    """Start the next pool's first workers now, so that their imports overlap with the caller's."""
    with contextlib.suppress(MachineError):  # the pool will meet the same error, and report it
        while len(_started_early) < min(_EAGER, usable_cores() if jobs is None else jobs):
            _started_early.append(Worker(_JOBS_MODULE, STALL_SECONDS))


class WorkerPool(Executor):
    """A worker that dies is replaced."""

    def __init__(self, size: int) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], bytes] | None] = queue.SimpleQueue()
        self._workers: set[Worker] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._attend, args=(n < _EAGER,), daemon=True) for n in range(size)
        ]
        try:
            for thread in self._threads:
                thread.start()
        except RuntimeError:  # the system has no more threads to give
            self.shutdown(wait=False)
            raise

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, pickle.dumps((fn, args, kwargs), pickle.HIGHEST_PROTOCOL)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kills the workers at once."""
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.kill()
        for _ in self._threads:
            self._calls.put(None)
        if wait:
            for thread in self._threads:
                thread.join()

    def _attend(self, eager: bool) -> None:
        worker = None
        if eager:  # so that no job waits for a worker's imports while another worker is idle
            with contextlib.suppress(Exception):  # its first job will meet the same error, and report it
                worker = self._start()
                worker.wait_until_ready()
        while (item := self._calls.get()) is not None:
            future, call = item
            try:
                if worker is None or worker.is_closed:
                    worker = self._start()
                result = worker.call(call)
            except Exception as error:  # noqa: BLE001 - or the future would never end
                future.set_exception(error)
            else:
                future.set_result(result)
        if worker is not None:
            worker.close()

    def _start(self) -> Worker:
        with self._lock:
            if self._closed:
                raise WorkerError("the pool is closed")
            worker = _started_early.pop() if _started_early else Worker(_JOBS_MODULE, STALL_SECONDS)
            self._workers = {worker, *(other for other in self._workers if not other.is_closed)}
        return worker
