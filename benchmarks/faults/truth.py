"""Which entries of a dump count as naming a fault, from where it was planted and nothing else.

In the fault's direction, those are the module's own entries and the API calls directly inside it. Its
parent and its child modules do not count.
"""

import json
import re
from pathlib import Path
from typing import Any

from plan import Run

WORKER = Path("step0/rank0")


def right_entries(run: Run, module: str, direction: str, root: Path) -> list[str]:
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
