"""Records pairs of short training runs, healthy and with faults, and for each model a manifest of answers.

The answers are model-labelled, from how each fault was planted, and truth.py checks them. Runs that an
earlier call recorded are replaced.
"""

import argparse
import json
import os
import re
import sys
import time
import warnings
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import calibration
import held_out
import second_held_out
import torch
from plan import Architecture, Pair, Run
from torch import distributed, multiprocessing
from training import Trace, Training
from truth import doubt_fault, doubt_healthy

ARCHITECTURES = calibration.ARCHITECTURES | held_out.ARCHITECTURES | second_held_out.ARCHITECTURES
SETS = {
    "calibration": list(calibration.ARCHITECTURES),
    "held-out": list(held_out.ARCHITECTURES),
    "second-held-out": list(second_held_out.ARCHITECTURES),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--models", nargs="+", choices=[*SETS, *ARCHITECTURES], default=["calibration"], help="models or sets"
    )
    parser.add_argument("--only", type=re.compile, default="", help="a regular expression for model/case")
    parser.add_argument("--statistics-only", action="store_true", help="record no values")
    options = parser.parse_args()
    # One thread keeps sums repeatable.
    torch.set_num_threads(1)
    # transformers imports a model's code on first use. Done here, the processes below inherit it.
    chosen = {}
    for name in (name for word in options.models for name in SETS.get(word, [word])):
        if pairs := [p for p in ARCHITECTURES[name].planned() if options.only.search(f"{name}/{p.case}")]:
            chosen[name] = pairs
            torch.optim.SGD(ARCHITECTURES[name].build().parameters())
    if not chosen:
        parser.error("--only matches no pair")
    doubts = [
        doubt
        for name, pairs in chosen.items()
        for doubt in generate(name, pairs, options.folder / name, options.statistics_only)
    ]
    if doubts:
        sys.exit("These pairs were left out, since their answers do not hold:\n" + "\n".join(doubts))


def generate(name: str, pairs: list[Pair], folder: Path, statistics_only: bool) -> list[str]:
    began, architecture = time.monotonic(), ARCHITECTURES[name]
    # A fault is checked against the same run without it, which needs no recording unless a pair uses it.
    runs: dict[Run, Path | None] = {Run(pair.test.options): None for pair in pairs}
    runs |= {run: folder / run.name for pair in pairs for run in (pair.golden, pair.test)}
    manifest, doubts = folder / "manifest.json", []
    answers = {old["case"]: old for old in json.loads(manifest.read_text())} if manifest.exists() else {}
    with TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for ranks in (1, 2):
            if share := {run: path for run, path in runs.items() if run.ranks == ranks}:
                arguments = (ranks, architecture, share, scratch, statistics_only)
                multiprocessing.start_processes(train_all, arguments, ranks, start_method="fork")

        def traces(run: Run) -> list[Trace]:
            with torch.serialization.safe_globals([Trace]):
                return [torch.load(scratch / f"{run.name}.{rank}") for rank in range(run.ranks)]

        for pair in pairs:
            if pair.test.fault:
                doubt = doubt_fault(pair.test.start, traces(Run(pair.test.options))[0], traces(pair.test)[0])
            else:
                doubt = doubt_healthy(pair, traces(pair.golden), traces(pair.test))
            answers[pair.case] = answer(name, pair)
            if doubt:
                doubts.append(f"{name}/{pair.case}: {doubt}")
                del answers[pair.case]
    kept = [answers[pair.case] for pair in architecture.planned() if pair.case in answers]
    manifest.write_text(json.dumps(kept, indent=1))
    faults = sum(bool(pair.test.fault) for pair in pairs)
    print(f"{name}: {len(pairs) - faults} healthy pairs, {faults} faults, {time.monotonic() - began:.0f} s")
    return doubts


def answer(name: str, pair: Pair) -> dict[str, Any]:
    fault = pair.test.fault
    return {
        "model": name,
        "case": pair.case,
        "golden": pair.golden.name,
        "test": pair.test.name,
        "fault": fault or None,
        "step": pair.test.start if fault else None,
        "pattern": ARCHITECTURES[name].pattern(fault) if fault else None,
    }


def train_all(
    rank: int,
    ranks: int,
    architecture: Architecture,
    runs: dict[Run, Path | None],
    scratch: Path,
    statistics_only: bool,
) -> None:
    # One fault skips the optimizer's step on purpose.
    warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
    # No model here changes such a view in place.
    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        distributed.init_process_group(
            "gloo", (scratch / "store").as_uri(), timedelta(minutes=2), world_size=ranks, rank=rank
        )
    for run, folder in runs.items():
        torch.save(Training(architecture, run).train(folder, statistics_only), scratch / f"{run.name}.{rank}")
    if ranks > 1:
        distributed.barrier()
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
