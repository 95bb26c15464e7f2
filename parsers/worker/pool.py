"""Local worker processes behind the `concurrent.futures.Executor` interface.

The standard pool re-imports the caller's script, cannot start inside a Textual app, loses every job when
one worker dies, and outlives a killed parent. Plain subprocesses have none of these faults.
"""

import contextlib
import pickle
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from probe_tui.parsers.worker.process import Worker
from probe_tui.parsers.worker.serve import WorkerError

STALL_SECONDS = 15.0  # of CPU time in one call of a library; a job is tried twice
EAGER_WORKERS = 2  # the others start when there is work for them


class WorkerPool(Executor):
    """A worker that dies is replaced."""

    def __init__(self, size: int, start_worker: Callable[[], Worker]) -> None:
        self._start_worker = start_worker
        self._calls: queue.SimpleQueue[tuple[Future[Any], bytes] | None] = queue.SimpleQueue()
        self._workers: set[Worker] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._attend, args=(n < EAGER_WORKERS,), daemon=True) for n in range(size)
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
            worker = self._start_worker()
            self._workers = {worker, *(other for other in self._workers if not other.is_closed)}
        return worker
