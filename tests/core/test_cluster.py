import signal
import socket
import subprocess
import sys

import pytest
from builders import csv_of
from click.testing import CliRunner
from dask_cluster import WITHOUT_PROBE_TUI, Cluster
from explorer import exploring

from probe_tui import ProbeError, compare
from probe_tui.core.engine.cluster import executor
from probe_tui.tui.cli import main

pytest.importorskip("distributed", reason="needs the extra `cluster`: pip install -e '.[cluster]'")

ON_MEASURING = """
import os
from probe_tui.core.engine.jobs import MeasureJob
MeasureJob.run = lambda job, run=MeasureJob.run: (os.kill({pid}, 9), run(job))[1]
"""


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        yield cluster.address


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def local_rows(sample_pair):
    return csv_of(compare(*sample_pair, jobs=0))


def refusal(runs, address):
    result = CliRunner().invoke(main, [*map(str, runs), "--scheduler", address], catch_exceptions=False)
    assert result.exit_code == 2
    return result.output


@pytest.fixture(autouse=True)
def _keep_logging(monkeypatch):
    monkeypatch.setattr("probe_tui.tui.cli._silence_dask", lambda: None)


def test_the_command_gives_the_local_rows_and_no_noise(healthy, sample_pair, local_rows, cache_home):
    command = [sys.executable, "-m", "probe_tui", *sample_pair, "--scheduler", healthy, "--export", "-"]
    for _ in ("computed", "stored"):
        result = subprocess.run(command, capture_output=True)
        assert (result.returncode, result.stderr, result.stdout) == (1, b"", local_rows)


async def test_the_explorer_uses_it(healthy, sample_pair, monkeypatch):
    monkeypatch.delattr("probe_tui.core.engine.jobs.PairJob.run")  # so that nothing can be read here
    async with exploring(*sample_pair, scheduler=healthy, cache=False) as driver:
        assert "Starts at blocks.0.ln2" in driver.text()


def test_a_worker_that_is_killed_in_a_job_changes_nothing(cluster, sample_pair, local_rows):
    doomed = cluster.add_worker(ON_MEASURING.format(pid="os.getpid()"))
    # The other worker measures nothing until then, so the doomed one is sure to get a job.
    cluster.add_worker(
        "import psutil, time\nfrom probe_tui.core.engine.jobs import MeasureJob\n"
        "def run_after_the_death(job, run=MeasureJob.run):\n"
        f"    while psutil.Process({doomed.pid}).status() != psutil.STATUS_ZOMBIE:\n"
        "        time.sleep(0.01)\n"
        "    return run(job)\n"
        "MeasureJob.run = run_after_the_death"
    )
    assert csv_of(compare(*sample_pair, scheduler=cluster.address)) == local_rows
    assert doomed.poll() == -signal.SIGKILL


@pytest.mark.parametrize(("victim", "message"), [("worker", "has no workers"), ("scheduler", "was lost")])
def test_losing_the_cluster_ends_the_scan(cluster, sample_pair, monkeypatch, victim, message):
    cluster.add_worker(
        ON_MEASURING.format(pid="os.getpid()" if victim == "worker" else cluster.scheduler.pid)
    )
    monkeypatch.setattr(executor, "PATIENCE_SECONDS", 3)
    assert message in refusal(sample_pair, cluster.address)


def test_no_workers(cluster, sample_pair, monkeypatch):
    monkeypatch.setattr(executor, "CONNECT_SECONDS", 3)
    assert "has no workers" in refusal(sample_pair, cluster.address)


def test_a_worker_without_probe_tui(cluster, sample_pair):
    cluster.add_worker(WITHOUT_PROBE_TUI)
    assert "lacks this version of probe-tui" in refusal(sample_pair, cluster.address)


def test_workers_with_other_code(healthy, sample_pair, monkeypatch):
    monkeypatch.setattr(executor, "code_version", lambda: "newer")
    assert "another version of probe-tui" in refusal(sample_pair, healthy)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
def test_workers_that_cannot_see_the_dump(healthy, sample_pair, monkeypatch):
    monkeypatch.chdir(sample_pair[0].parent)
    assert "cannot see /proc/self/cwd/run_a" in refusal(["/proc/self/cwd/run_a"], healthy)


def test_no_scheduler_no_dask_and_no_address(sample_pair, monkeypatch):
    monkeypatch.setattr(executor, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert "cannot be reached" in refusal(sample_pair, address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "probe-tui[cluster]" in refusal(sample_pair, address)
    with pytest.raises(ProbeError, match="address is empty"):
        compare(*sample_pair, scheduler="")
