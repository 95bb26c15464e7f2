"""Logs that Paddle itself writes: a run in fp32, and a faulty one that rounds to fp16."""

from pathlib import Path

from array_dumps import SIDES
from paddle_logs import LOSS_SCALE
from processes import measure

_LAYERS, _FAULTY_BLOCK = 12, 5
FAULTY_ROW = f"scale.{_FAULTY_BLOCK}"  # each block scales once


def write_runs(root: Path, python: Path, steps: int) -> dict[str, int]:
    script, facts = Path(__file__).with_name("paddle_training.py"), {"steps": steps, "faulty": 1}
    root.mkdir(parents=True)
    test_options = f"--loss-scale={LOSS_SCALE}", f"--faulty-block={_FAULTY_BLOCK}"
    for side, options in zip(SIDES, ((), test_options), strict=True):
        measure([python, script, root / side, str(_LAYERS), str(steps), *options], {"OMP_NUM_THREADS": "1"})
        with (root / side / "worker_cpu").open("rb") as log:
            facts[f"{side}_lines"] = sum(1 for _ in log)
    return {**facts, "rows": facts["test_lines"]}
