"""Writes the study's dumps, and for each model a manifest with the truth of its pairs.

Dumps that exist are kept. Different models can be generated side by side.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import models
import torch
from dumping import ensure_dump
from plan import CALIBRATION_MODELS, MODELS, test_runs
from runs import Run
from truth import right_entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=CALIBRATION_MODELS,
        help="default: all but the held-out",
    )
    options = parser.parse_args()
    # One thread keeps sums repeatable, and forking safe.
    torch.set_num_threads(1)
    for model in options.models:
        generate(model, options.folder.resolve())


def generate(model: str, root: Path) -> None:
    workload = models.load(model)
    pairs = []
    for test in test_runs(model):
        needed = [test.golden, test]
        if test.module:
            needed += [test.golden.with_modules, test.with_modules]
        for run in needed:
            ensure_dump(run, workload, root)
        pairs.append(describe(test, root))
        print(test.name, flush=True)
    (root / model / "manifest.json").write_text(json.dumps(pairs, indent=1))


def describe(test: Run, root: Path) -> dict[str, Any]:
    pair = {**asdict(test), "dumper": test.dumper, "golden": test.golden.path, "test": test.path}
    if test.module:
        pair["direction"], pair["severity"] = test.direction, test.severity
        # Both sides, since one extra call renumbers the later ones.
        pair["right_in_golden"] = right_entries(test.golden, test.module, test.direction, root)
        pair["right_in_test"] = right_entries(test, test.module, test.direction, root)
    return pair


if __name__ == "__main__":
    main()
