"""What goes wrong around the dumps is no verdict on them: limits, killed workers, and odd streams."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from builders import write_arrays
from damage import SAMPLES

from probe_tui import ProbeError, compare
from probe_tui.core.engine import pending
from probe_tui.core.engine.pool import local_pool
from probe_tui.core.engine.scheduler import Job, Scheduler
from probe_tui.parsers.worker.serve import WorkerError

COMMAND = Path(sys.executable).with_name("probe-tui")
MACHINE = "a fault of the machine, not of the dumps"


@pytest.fixture
def equal_runs(tmp_path):
    return [write_arrays(tmp_path / side, {"w": np.arange(9.0)}) for side in "ab"]


def limited(kind, limit, *arguments):
    return subprocess.run(
        [COMMAND, *arguments],
        preexec_fn=lambda: resource.setrlimit(kind, (limit, limit)),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


@pytest.mark.parametrize(
    ("kind", "limit", "cause"),
    [(resource.RLIMIT_NOFILE, 8, "too many open files"), (resource.RLIMIT_AS, 80 << 20, "out of memory")],
)
def test_a_limit_that_leaves_no_room_for_a_worker_is_named(equal_runs, kind, limit, cause):
    done = limited(kind, limit, *equal_runs)
    assert (done.returncode, done.stdout) == (2, "")
    assert MACHINE in done.stderr and cause in done.stderr


@pytest.mark.parametrize("limit", range(9, 17))
def test_equal_runs_never_fail_for_want_of_descriptors(equal_runs, limit):
    done = limited(resource.RLIMIT_NOFILE, limit, *equal_runs)
    assert done.returncode == 0 or (done.returncode == 2 and "too many open files" in done.stderr)


def test_a_workbook_of_more_ranks_than_descriptors(tmp_path):
    run = write_arrays(tmp_path / "run", {f"step{s}/rank{r}/w": [s, r] for s in range(2) for r in range(150)})
    done = limited(resource.RLIMIT_NOFILE, 64, run, "--jobs", "0", "--export", tmp_path / "rows.xlsx")
    assert (done.returncode, done.stderr) == (0, "")
    book = openpyxl.load_workbook(tmp_path / "rows.xlsx")
    assert book.sheetnames == [f"rank {rank}" for rank in range(150)]
    assert [row[:2] for row in book["rank 77"].values] == [("step", "rank"), (0, 77), (1, 77)]


def test_a_worker_that_dies_as_it_starts_is_no_unreadable_row(equal_runs, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with pytest.raises(ProbeError, match=r"no worker process can start: .*exit status 1"):
        compare(*equal_runs, jobs=2)


@pytest.mark.parametrize("sample", ["msprobe", "grad_probe", "recsdk"])
@pytest.mark.parametrize("error", [OSError(errno.EMFILE, "Too many"), MemoryError()], ids=repr)
def test_a_shortage_in_a_job_ends_the_scan_and_is_not_cached(copy_of, cache_home, monkeypatch, sample, error):
    monkeypatch.setattr(pending, "SETTLE_SECONDS", 0)
    runs = SAMPLES[sample], copy_of(sample)

    def failing_open(path, *arguments, real_open=os.open, **keywords):
        if str(path).endswith((".npy", ".pt")):
            raise error
        return real_open(path, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", failing_open)
        with pytest.raises(ProbeError, match=MACHINE):
            compare(*runs, ranks=0, jobs=0, cache=True)
    assert compare(*runs, ranks=0, jobs=0, cache=True).passed


@dataclass
class Call(Job):
    function: object
    arguments: tuple
    step = rank = None

    def run(self):
        return self.function(*self.arguments)

    def failed(self, reason):
        return reason

    def __reduce__(self):
        """Workers cannot import this module, so what they get is a namespace with `run`."""
        source = "__import__('types').SimpleNamespace(run=__import__('functools').partial(f, *a))"
        return eval, (source, {"f": self.function, "a": self.arguments})


def outcome_of(function, *arguments):
    delivered = []
    with local_pool(1) as pool:
        scheduler = Scheduler(pool, 1)
        scheduler.add(Call(function, arguments), delivered.append)
        while not scheduler.idle:
            scheduler.step(None)
    return delivered


def test_a_crash_is_the_files_fault_and_a_kill_the_machines():
    assert outcome_of(signal.raise_signal, signal.SIGSEGV) == ["the worker process died (SIGSEGV)"]
    with pytest.raises(ProbeError, match=f"{MACHINE}: a worker process was killed"):
        outcome_of(signal.raise_signal, signal.SIGKILL)


def test_a_job_that_is_stuck_in_a_library_is_stopped(monkeypatch):
    monkeypatch.setattr("probe_tui.core.engine.pool.STALL_SECONDS", 0.2)
    (reason,) = outcome_of(sum, range(1 << 60))
    assert "without progress" in reason


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a parent's peak inherited")
def test_a_worker_gets_time_for_its_own_memory_and_none_for_its_parents():
    def seconds_allowed(after=""):
        code = f"{after}\nimport signal; signal.raise_signal(signal.SIGPROF)"
        pool.submit(exec, code, {}).result()
        return pool.submit(signal.getitimer, signal.ITIMER_VIRTUAL).result()[0]

    np.ones(1 << 29, np.uint8)
    with local_pool(1) as pool:
        assert seconds_allowed() < 15 + 4 < seconds_allowed(after="b'x' * (1 << 29)")


def test_waiting_and_long_work_are_no_stall(monkeypatch):
    monkeypatch.setattr("probe_tui.core.engine.pool.STALL_SECONDS", 0.2)
    busy = "import time\nend = time.process_time() + 1\nwhile time.process_time() < end: sum(range(9999))"
    with local_pool(1) as pool:
        worker = pool.submit(os.getpid).result()
        pool.submit(time.sleep, 1).result()  # as slow storage does
        pool.submit(exec, busy, {}).result()
        assert pool.submit(os.getpid).result() == worker
        with pytest.raises(WorkerError, match="without progress"):
            pool.submit(sum, range(1 << 60)).result()


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_closed_stream_changes_no_exit_status(equal_runs, tmp_path, redirection):
    other = write_arrays(tmp_path / "c", {"w": np.ones(9)})
    for test, status in ((equal_runs[1], 0), (other, 1), (tmp_path / "absent", 2)):
        line = ["sh", "-c", f'"$@" {redirection}', "sh", COMMAND, equal_runs[0], test, "--jobs", "1"]
        done = subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == status
        assert "unexpected" not in done.stderr and "Traceback" not in done.stderr
