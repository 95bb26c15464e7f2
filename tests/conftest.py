from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "steady", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("steady")


@pytest.fixture(scope="session")
def sample_pair() -> tuple[Path, Path]:
    """Two steps and two ranks, with a wrong LayerNorm eps on the test run's rank 1."""
    samples = Path(__file__).parent.parent / "sample_dumps"
    return samples / "run_a", samples / "run_b"


@pytest.fixture(scope="session")
def real_dumps() -> Path:
    return Path(__file__).parent / "data" / "msprobe"
