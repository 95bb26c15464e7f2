"""Which entries of a dump count as naming a fault, from where it was planted and nothing else.

In the fault's direction, those are the module's own entries and the API calls directly inside it. Its
parent and its child modules do not count. Hooks see only outputs, so there a parent counts if it returns
the very same values.
"""

import json
import re
import zlib
from pathlib import Path
from typing import Any

import h5py
import torch
from runs import Run

WORKER = Path("step0/rank0")


def right_entries(run: Run, module: str, direction: str, root: Path) -> list[str]:
    if run.dumper == "hooks":
        return in_hook_dump(root / run.path, module)
    if run.dumper == "recorder":
        return in_recording(root / run.path, module, direction)
    return in_msprobe_dump(run, module, direction, root)


def in_hook_dump(file: Path, module: str) -> list[str]:
    outputs = torch.load(file)
    own = outputs[module]
    return [
        path
        for path, output in outputs.items()
        if f"{module}.".startswith(f"{path}.")
        and (output.shape, output.dtype) == (own.shape, own.dtype)
        and torch.allclose(output, own, rtol=0, atol=0, equal_nan=True)
    ]


def in_recording(folder: Path, module: str, direction: str) -> list[str]:
    """A call's `module` is its own path, or for an op that of the innermost module around it."""
    with h5py.File(folder / WORKER.with_suffix(".h5")) as file:
        calls = json.loads(zlib.decompress(file["trace"][:].tobytes()))["calls"]
    return [
        call["name"]
        for call in calls
        if call.get("module") == module and (call["phase"] == "forward") == (direction == "forward")
    ]


def in_msprobe_dump(run: Run, module: str, direction: str, root: Path) -> list[str]:
    entries = read(root, run, "dump.json")["data"]
    parents = read(root, run.with_modules, "construct.json")
    if run.level == "L1" and forward_calls(entries) != forward_calls(
        read(root, run.with_modules, "dump.json")["data"]
    ):
        raise RuntimeError(f"{run.name} and {run.with_modules.name} made different calls")

    def is_own(entry: str | None, phases: str) -> bool:
        return bool(re.fullmatch(rf"Module\.{re.escape(module)}\.\w+\.({phases})\.\d+", entry or ""))

    def is_right(entry: str) -> bool:
        if entry.startswith("Module."):
            return is_own(entry, "forward" if direction == "forward" else "backward|parameters_grad")
        call, _, phase = entry.rpartition(".")
        return phase == direction and is_own(parents.get(f"{call}.forward"), "forward")

    return [entry for entry in entries if is_right(entry)]


def forward_calls(entries: dict[str, Any]) -> list[str]:
    return [entry for entry in entries if entry.endswith(".forward")]


def read(root: Path, run: Run, file: str) -> Any:
    return json.loads((root / run.name / WORKER / file).read_text())
