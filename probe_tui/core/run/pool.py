"""Local worker processes behind the `concurrent.futures.Executor` interface.

The standard pool re-imports the caller's script, cannot start inside a Textual app, loses every job when
one worker dies, and outlives a killed parent. Plain subprocesses have none of these faults.
"""

import contextlib
import math
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

from probe_tui.core.run.worker import preload, send

MAX_DEFAULT_WORKERS = 16  # login nodes are shared, and more rarely helps a file system
_EAGER = 2  # the others start when there is work for them
# The path is replaced before any import: the working folder may be a dump, with a numpy.py in it.
# Ctrl+C is for the parent to handle. A session of its own would see to that too, but Linux shares the CPU
# equally between sessions, whatever their niceness.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from probe_tui.core.run.worker import serve; serve()"
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Or glibc hands each chunk's temporaries back to the kernel, and faults them in again.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 25), "MALLOC_MMAP_THRESHOLD_": str(1 << 22)}
_PIPE_BYTES = 1 << 20  # each refill of the pipe costs its reader a wait for the interpreter's lock
_WORKER_GONE = (EOFError, OSError, pickle.UnpicklingError)  # the last if it died in mid-result
_started_early: list[subprocess.Popen[bytes]] = []


class WorkerError(Exception):
    """A job did not finish. The last line of the message says why."""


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
    with contextlib.suppress(OSError):  # the pool will meet the same error, and report it
        while len(_started_early) < min(_EAGER, usable_cores() if jobs is None else jobs):
            _started_early.append(_spawn())


def _spawn() -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-c", _START, *(str(Path(entry).absolute()) for entry in sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _ONE_THREAD | _KEEP_MEMORY,
    )
    if sys.platform == "linux":
        import fcntl

        assert process.stdout is not None
        with contextlib.suppress(OSError):  # a user's pipes have a quota
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return process


class WorkerPool(Executor):
    """A worker that dies is replaced."""

    def __init__(self, size: int) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], bytes] | None] = queue.SimpleQueue()
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._attend, args=(n < _EAGER,), daemon=True) for n in range(size)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, pickle.dumps((fn, args, kwargs), pickle.HIGHEST_PROTOCOL)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kills the workers at once. They only read, so nothing is lost."""
        with self._lock:
            self._closed = True
            for process in self._processes:
                process.kill()
        for _ in self._threads:
            self._calls.put(None)
        if wait:
            for thread in self._threads:
                thread.join()

    def _attend(self, eager: bool) -> None:
        process = self._warm_up() if eager else None
        while (item := self._calls.get()) is not None:
            future, call = item
            try:
                process = process or self._start()
                assert process.stdin is not None and process.stdout is not None
                send(process.stdin, call)
                succeeded, outcome = pickle.load(process.stdout)
            except _WORKER_GONE as error:
                cause = f"exit status {self._bury(process)}" if process else str(error)
                process, succeeded, outcome = None, False, f"the worker process died ({cause})"
            if succeeded:
                future.set_result(outcome)
            else:
                future.set_exception(WorkerError(outcome))
        if process is not None:
            self._bury(process)

    def _warm_up(self) -> subprocess.Popen[bytes] | None:
        """A worker that has done its imports, so that no job waits for it while another is idle."""
        process = None
        try:
            process = self._start()
            assert process.stdin is not None and process.stdout is not None
            send(process.stdin, pickle.dumps((preload, (), {})))
            pickle.load(process.stdout)
        except _WORKER_GONE:  # its first job will meet the same error, and report it
            if process is not None:
                self._bury(process)
            return None
        return process

    def _start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise EOFError("the pool is closed")
            process = _started_early.pop() if _started_early else _spawn()
            self._processes.add(process)
        return process

    def _bury(self, process: subprocess.Popen[bytes]) -> int:
        process.kill()
        with contextlib.suppress(OSError), process:  # closes the pipes
            pass
        with self._lock:
            self._processes.discard(process)
        return process.wait()
