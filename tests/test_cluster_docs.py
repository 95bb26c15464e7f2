"""The commands of docs/cluster.md, run as they are written but on free loopback ports."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

psutil = pytest.importorskip("psutil")
pytest.importorskip("distributed", reason="needs the extra `cluster`")

PAGE = (Path(__file__).parents[1] / "docs" / "cluster.md").read_text("utf-8")
(BATCH_SCRIPT,) = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)


def test_every_dask_command_keeps_its_http_server_on_loopback():
    commands = re.findall(r"^(?:srun .*)?dask (?:scheduler|worker) .*", PAGE, re.MULTILINE)
    private = re.search(r"private=\((.*)\)", PAGE)[1]
    assert len(commands) == 4
    assert all(
        "--dashboard-address 127.0.0.1:" in line.replace("${private[@]}", private) for line in commands
    )


def free_job_id():
    for job in range(10_000):
        with suppress(OSError), socket.create_server(("127.0.0.1", 20_000 + job)):
            return job
    raise AssertionError("no free port")


def test_the_batch_script_compares_and_listens_only_where_it_says(tmp_path, sample_pair):
    """`srun` starts one task here, and the node is called 127.0.0.1."""
    assert "salloc" not in BATCH_SCRIPT
    for name, body in (("srun", 'exec "$@"'), ("hostname", "echo 127.0.0.1")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"PATH": path, "SLURM_JOB_ID": str(free_job_id()), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    with subprocess.Popen(
        ["bash", "-c", BATCH_SCRIPT + 'echo "status $?"; read', "compare.sh", *sample_pair],
        cwd=tmp_path,
        env=os.environ | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            status = next(line for line in job.stdout if line.startswith("status"))
            sockets = [s for child in psutil.Process(job.pid).children(True) for s in child.net_connections()]
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    assert status == "status 1\n" and (tmp_path / "rows.csv").exists()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
