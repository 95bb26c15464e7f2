from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "steady", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("steady")


@pytest.fixture(scope="session", autouse=True)
def _no_real_cache(tmp_path_factory):
    """Also for fixtures that outlive a test, and for every process that is started."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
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
