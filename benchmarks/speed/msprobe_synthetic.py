"""Made-up statistics in msprobe's layout, for dumps that are too large or too odd for it to write."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from array_dumps import NOISE, SIDES
from msprobe_trace import Model, Tensor, Trace, grow

_STATISTICS = ("Max", "Min", "Mean", "Norm")
_BLANK = "<number>"


def write_statistics(root: Path, model: Model, steps: int = 1, ranks: int = 1) -> dict[str, int]:
    for side in SIDES:
        trace = grow(model, side)
        floats = [tensor for tensor in trace.tensors if _is_float(tensor)]
        typical = np.array([_typical_statistics(tensor) for tensor in floats])
        identities = np.array([tensor.identity for tensor in floats])
        for tensor in floats:
            tensor.entry.update(dict.fromkeys(_STATISTICS, _BLANK))
        # Indented JSON is slow to encode, so that is done once and each rank fills in its numbers.
        texts = _texts(trace, model)
        form = texts["dump"].replace("%", "%%").replace(f'"{_BLANK}"', "%r")
        for step, rank in np.ndindex(steps, ranks):
            rng, count = np.random.default_rng([3, step, rank]), identities.max() + 1
            factors = rng.lognormal(0, 0.2, (count, 1)) * rng.uniform(0.95, 1.05, (count, 4))
            if side == "test":
                factors *= 1 + NOISE * rng.uniform(-1, 1, (count, 4))
            numbers = (typical * factors[identities]).astype(np.float32)
            is_scalar = [not tensor.entry["shape"] for tensor in floats]
            numbers[is_scalar] = numbers[is_scalar, :1]
            texts["dump"] = form % tuple(numbers.ravel().tolist())
            _write(root / side / f"step{step}/rank{rank}", texts)
    tensors = len(trace.tensors) * steps * ranks
    return {"calls": len(trace.data) * steps * ranks, "rows": tensors, "steps": steps, "ranks": ranks}


def _is_float(tensor: Tensor) -> bool:
    return tensor.sample["dtype"] == "torch.float32"


def _spread(tensor: Tensor) -> float:
    return tensor.sample["Norm"] / math.sqrt(math.prod(tensor.sample["shape"])) or 0.02


def _typical_statistics(tensor: Tensor) -> tuple[float, ...]:
    spread, count = _spread(tensor), math.prod(tensor.entry["shape"])
    extreme = spread * math.sqrt(1 + 2 * math.log(count))
    return extreme, -extreme, spread / math.sqrt(count), spread * math.sqrt(count)


def _texts(trace: Trace, model: Model) -> dict[str, str]:
    header = {"task": "statistics", "level": "mix" if model.modules else "L1", "framework": "pytorch"}
    files: dict[str, Any] = {
        "dump": {**header, "dump_data_dir": None, "data": trace.data},
        "stack": trace.stack,
        "construct": trace.construct,
    }
    return {name: json.dumps(content, indent=1) for name, content in files.items()}


def _write(folder: Path, texts: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.json").write_text(text)
