"""The data sets by name. Each is written once, and kept with a note of what it holds."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ml_dtypes
from array_dumps import write_folders, write_huge_pair
from containers import WRITERS
from early_fault import write_early_fault
from msprobe_dumps import write_faulty_pair
from msprobe_synthetic import write_statistics
from msprobe_trace import Model
from numpy.typing import DTypeLike
from paddle_logs import write_logs
from paddle_runs import write_runs

Recipe = Callable[[Path, float], dict[str, int]]

# Each side loses this share of its calls or lines, so that no long stretch of the two agrees.
_RAGGED = 0.2


@dataclass(frozen=True)
class Dataset:
    folder: Path
    # `rows` is how many a comparison must have at the least. It must fail if `faulty` is 1, or else pass.
    facts: dict[str, int]

    @property
    def sides(self) -> tuple[Path, Path]:
        return self.folder / "golden", self.folder / "test"


def _count(full: float, scale: float, least: int = 1) -> int:
    return max(least, round(full * scale))


def _npy(
    root: Path, scale: float, files: int, size: float, test_dtype: DTypeLike = "float32"
) -> dict[str, int]:
    return write_folders(root, _count(files, scale), _count(size, scale), test_dtype)


def _msprobe_tensors(root: Path, scale: float, python: Path) -> dict[str, int]:
    return write_faulty_pair(root, python, "tensor", blocks=_count(13, scale), width=384, tokens=160)


def _msprobe_statistics(root: Path, scale: float, python: Path) -> dict[str, int]:
    blocks, micro_batches = _count(32, min(1, 10 * scale)), _count(40, scale)
    return write_faulty_pair(root, python, "statistics", blocks, 32, 8, micro_batches)


def _msprobe_ragged(root: Path, scale: float) -> dict[str, int]:
    layers, micro_batches = _count(42, min(1, 10 * scale)), _count(80, scale)
    model = Model(layers, micro_batches, modules=False, dropped_share=_RAGGED)
    return {**write_statistics(root, model), "faulty": 1}


def _paddle(root: Path, scale: float, python: Path) -> dict[str, int]:
    return write_runs(root, python, steps=_count(400, scale))


def _paddle_ragged(root: Path, scale: float) -> dict[str, int]:
    # Steps are aligned one by one, so it is their length that has to grow.
    return {**write_logs(root, layers=_count(1650, scale), steps=5, dropped_share=_RAGGED), "faulty": 1}


def _wide(root: Path, scale: float) -> dict[str, int]:
    return write_statistics(root, Model(layers=1), steps=_count(100, scale, least=2), ranks=64)


def _many_steps(root: Path, scale: float, steps: int) -> dict[str, int]:
    return write_statistics(root, Model(layers=_count(61, scale)), steps=steps, ranks=8)


def _huge(root: Path, scale: float, container: str) -> dict[str, int]:
    return write_huge_pair(root, container, _count(4e9, scale))


# These also take the interpreter that has the peer.
_WRITTEN_BY_PEERS = {
    "msprobe-tensors": _msprobe_tensors,
    "msprobe-statistics": _msprobe_statistics,
    "paddle": _paddle,
}

RECIPES: dict[str, Recipe] = {
    "msprobe-ragged": _msprobe_ragged,
    "paddle-ragged": _paddle_ragged,
    "npy": partial(_npy, files=250, size=1e9),
    "npy-bf16": partial(_npy, files=250, size=1e9, test_dtype=ml_dtypes.bfloat16),
    "npy-small": partial(_npy, files=100_000, size=4e8),
    "wide": _wide,
    "early-fault": write_early_fault,
    # A million rows in the first 20 steps, and 5 more steps to keep a scan running beyond them.
    "million": partial(_many_steps, steps=25),
    "long": partial(_many_steps, steps=55),
    **{f"huge-{container}": partial(_huge, container=container) for container in WRITERS},
}


def ensure(root: Path, name: str, scale: float, peer_python: Path | None = None) -> Dataset:
    folder = root / (name if scale == 1 else f"{name}-x{scale:g}")
    note = folder / "facts.json"
    # The note is written last, so a folder without it was interrupted.
    if not note.exists():
        print(f"Writing {folder}", file=sys.stderr, flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        if name in _WRITTEN_BY_PEERS:
            facts = _WRITTEN_BY_PEERS[name](folder, scale, peer_python or Path(sys.executable))
        else:
            facts = RECIPES[name](folder, scale)
        note.write_text(json.dumps(facts))
    return Dataset(folder, json.loads(note.read_text()))
