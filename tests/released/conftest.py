"""Uses everything that release 0.1.0 (commit 0a605d2) made public, as a program written for it would.

Such a program must keep working, so add to these tests but do not adapt them. They import no internal module,
and pin no wording and no figure that a correction may change.
"""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from builders import write_arrays

import probe_tui

SAMPLES = Path(__file__).parents[2] / "sample_dumps"
FORMATS = ["msprobe", "recording", "grad_probe", "recsdk", "paddle", "rtp_llm", "plain"]


@pytest.fixture
def command(monkeypatch, capsys, cache_home):
    """`python -m probe_tui --jobs 0 ...` in this process, since a new one for each call is slow."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # or the command sets it for all later tests

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["probe-tui", "--jobs", "0", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("probe_tui", run_name="__main__")
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """`same` is equal, and `off` is 50% too large."""
    folder, values = tmp_path_factory.mktemp("pair"), np.float32([1, 2, 3])
    return (
        write_arrays(folder / "golden", {"same": values, "off": values}),
        write_arrays(folder / "test", {"same": values, "off": values * 1.5}),
    )


@pytest.fixture(scope="session")
def samples():
    return SAMPLES


@pytest.fixture(scope="session")
def comparison(sample_pair):
    return probe_tui.compare(*sample_pair, jobs=0)


@pytest.fixture(params=FORMATS)
def format_and_pair(request, sample_pair, pair):
    name = request.param
    elsewhere = {"msprobe": [run / "step1" / "rank1" for run in sample_pair], "plain": pair}
    return name, elsewhere.get(name, (SAMPLES / name / "golden", SAMPLES / name / "test"))
