"""The local workers of a scan: how many, and starting them early."""

import contextlib
import gc
import math
import os
from importlib import import_module
from pathlib import Path

from probe_tui.parsers.errors import MachineError
from probe_tui.parsers.worker.forking import can_fork
from probe_tui.parsers.worker.pool import EAGER_WORKERS, STALL_SECONDS, WorkerPool
from probe_tui.parsers.worker.process import Worker
from probe_tui.parsers.worker.serve import ONE_THREAD

MAX_DEFAULT_WORKERS = 16  # login nodes are shared, and more rarely helps a file system
_JOBS_MODULE = "probe_tui.core.engine.cache.cached_jobs"  # the first job's
_ALL_JOBS_MODULE = "probe_tui.core.engine.pending"  # it imports each kind that most scans need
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


def import_for_workers(module: str = _ALL_JOBS_MODULE) -> None:
    """Import as a worker would, into a process that is about to be copied."""
    os.environ.update(ONE_THREAD)  # NumPy's libraries read it as they load
    import_module(module)
    gc.freeze()  # or a collection would write to every page that is shared


def start_early(jobs: int | None) -> None:
    """Start the next pool's workers now. For the command, which owns its process, before it opens a dump.

    Where they can be copies of this process, one import serves all. Otherwise theirs overlap with ours.
    """
    if can_fork():
        import_for_workers()
    count = min(jobs or usable_cores(), MAX_DEFAULT_WORKERS if can_fork() else EAGER_WORKERS)
    with contextlib.suppress(MachineError):  # the pool will meet the same error, and report it
        while len(_started_early) < count:
            _started_early.append(Worker(_JOBS_MODULE, STALL_SECONDS, may_fork=True))


def local_pool(size: int) -> WorkerPool:
    return WorkerPool(
        size, lambda: _started_early.pop() if _started_early else Worker(_JOBS_MODULE, STALL_SECONDS)
    )
