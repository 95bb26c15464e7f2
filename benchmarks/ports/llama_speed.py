"""Times SmolLM2-135M, of 30 layers, against a rewrite, beside the same model paired by name.

The dumps are written to FOLDER on first use, and take 3 GB.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import torch
from llama import Engine
from transformers import AutoModelForCausalLM, AutoTokenizer

import probe_tui

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The harbour was quiet at dawn, and the first boats went out before anyone had read the weather report. "
)
TARGET, REPEATS = 3, 5


def write(folder: Path, tokens: int) -> None:
    reference = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    ids = AutoTokenizer.from_pretrained(MODEL)(TEXT * tokens, return_tensors="pt").input_ids[:, :tokens]
    runs = {
        "golden": (reference, (ids,)),
        "same": (AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).eval(), (ids,)),
        "port": (Engine(reference).bfloat16().eval(), (ids[0], [tokens])),
    }
    for name, (model, inputs) in runs.items():
        with torch.no_grad(), probe_tui.record(model, folder / name, overwrite=True):
            model(*inputs)


def best_time(golden: Path, test: Path) -> tuple[float, str]:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        done = subprocess.run(
            ["probe-tui", golden, test, "--json", "--no-cache"], capture_output=True, check=True
        )
        times.append(time.perf_counter() - start)
    return min(times), json.loads(done.stdout)["summary"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    root = parser.parse_args().folder
    print("| Tokens | Paired by value | By name | Ratio | Target |\n|--:|--:|--:|--:|---|")
    for tokens in (16, 256):
        if not ((folder := root / f"{tokens}-tokens") / "port").exists():
            write(folder, tokens)
        (by_value, summary), (by_name, _) = (
            best_time(folder / "golden", folder / it) for it in ("port", "same")
        )
        assert "by value" in summary, summary
        ratio = by_value / by_name
        print(f"| {tokens} | {by_value:.2f} s | {by_name:.2f} s | {ratio:.1f}× | at most {TARGET}× |")


if __name__ == "__main__":
    main()
