"""Plain arrays, of which every one differs slightly between the sides."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from containers import WRITERS
from numpy.typing import DTypeLike

SIDES = ("golden", "test")
# What reordered fp32 sums leave behind. `np.allclose` accepts it, as the peer's loop needs.
NOISE = 1e-6

_HUGE_COLUMNS = 16_384
_HUGE_CHUNK_ROWS = 256


def perturbed(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(values * (1 + NOISE * (2 * rng.random(values.shape, np.float32) - 1)), np.float32)


def write_folders(
    root: Path, files: int, total_bytes: int, test_dtype: DTypeLike = np.float32
) -> dict[str, int]:
    """Sizes spread over a factor of about a hundred, as a model's tensors do."""
    rng = np.random.default_rng(1)
    shares = rng.lognormal(0, 1, files)
    columns = 1024 if total_bytes / files > 2**20 else 32
    rows = np.maximum(1, np.rint(shares / shares.sum() * total_bytes / 4 / columns)).astype(int)
    for side in SIDES:
        (root / side).mkdir(parents=True)
    for number, count in enumerate(rows):
        golden = rng.standard_normal((count, columns), np.float32) * np.float32(rng.lognormal(-1, 1))
        name = f"layers.{number // 4}.{('norm', 'attention', 'gate', 'mlp')[number % 4]}.npy"
        np.save(root / "golden" / name, golden)
        np.save(root / "test" / name, perturbed(golden, rng).astype(test_dtype))
    return {"tensors": files, "rows": files, "bytes": int(rows.sum()) * columns * 4}


def write_huge_pair(root: Path, container: str, total_bytes: int) -> dict[str, int]:
    rows = -(-total_bytes // (4 * _HUGE_COLUMNS))
    rng = np.random.default_rng(2)
    golden = rng.standard_normal((_HUGE_CHUNK_ROWS, _HUGE_COLUMNS), np.float32)
    for side, values in zip(SIDES, (golden, perturbed(golden, rng)), strict=True):
        (root / side).mkdir(parents=True)
        WRITERS[container](root / side / f"weight.{container}", (rows, _HUGE_COLUMNS), _tiled(values, rows))
    return {"tensors": 1, "rows": 1, "bytes": rows * _HUGE_COLUMNS * 4}


def _tiled(values: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """One chunk at ever other magnitudes, since drawing a billion numbers would outlast the measurement."""
    for start in range(0, rows, len(values)):
        yield values[: rows - start] * np.float32(1 + start / rows)
