import gc
import importlib.metadata
import os
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Or each process that a test starts would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The tests' arrays are small, and a thread pool that spins takes a core from the test beside it.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

gc.set_threshold(50_000)  # importing and drawing make many objects and little garbage

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "steady", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("steady")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """xdist's own count overlooks a container's quota. Each worker collects all tests, and may load torch."""
    from probe_tui.core.engine.pool import usable_cores

    return min(usable_cores(), 8)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through every module and test


@pytest.fixture(scope="session", autouse=True)
def _no_real_cache(tmp_path_factory):
    """Also for fixtures that outlive a test, and for every process that is started."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _list_entry_points_once():
    """For each `sys.path`. Opening a run looks for plug-ins, which reads every installed package's list."""
    entry_points = importlib.metadata.entry_points
    listed = cache(lambda path, **selection: entry_points(**selection))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            importlib.metadata, "entry_points", lambda **selection: listed(tuple(sys.path), **selection)
        )
        yield


@pytest.fixture
def cache_home(tmp_path_factory, monkeypatch) -> Path:
    """An empty cache folder for one test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def sample_pair() -> tuple[Path, Path]:
    """Two steps and two ranks, with a wrong LayerNorm eps on the test run's rank 1."""
    samples = Path(__file__).parent.parent / "sample_dumps"
    return samples / "run_a", samples / "run_b"


@pytest.fixture(scope="session")
def real_dumps() -> Path:
    return Path(__file__).parent / "data" / "msprobe"
