"""Faulty pairs of dumps that msprobe itself writes. One LayerNorm of the test run has a wrong eps."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from array_dumps import SIDES
from processes import measure

_FAULTY_BLOCK = 5


def wrong_norm(block: int) -> str:
    return f"blocks.{block}.ln2"


def write_faulty_pair(
    root: Path, python: Path, task: str, blocks: int, width: int, tokens: int, micro_batches: int = 1
) -> dict[str, int]:
    faulty_block = min(_FAULTY_BLOCK, blocks // 2)
    command = [python, Path(__file__).with_name("msprobe_model.py"), f"--task={task}", f"--blocks={blocks}"]
    command += [f"--width={width}", f"--tokens={tokens}", f"--micro-batches={micro_batches}"]
    root.mkdir(parents=True)
    # msprobe patches torch for good, so each side gets a process.
    for side, fault in zip(SIDES, ([], ["--wrong-norm", wrong_norm(faulty_block)]), strict=True):
        measure([*command, root / side, *fault], {"OMP_NUM_THREADS": "1"})
    folder = root / "golden/step0/rank0"
    calls = json.loads((folder / "dump.json").read_text())["data"]
    values = list(_values(calls))
    return {
        "calls": len(calls),
        "rows": len(values),
        "tensors": sum("shape" in value for value in values),
        "bytes": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()),
        "faulty": 1,
        "faulty_block": faulty_block,
    }


def _values(item: Any) -> Iterator[dict[str, Any]]:
    """The tensors and the plain arguments."""
    if isinstance(item, dict) and "type" in item:
        yield item
    elif isinstance(item, dict | list):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from _values(inner)
