"""Times probe_tui.record beside msprobe on distilgpt2, and measures what each writes.

Needs probe-tui[torch], mindstudio-probe and transformers. Prints a Markdown table.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import probe_tui

MODEL = "distilbert/distilgpt2"
TEXT = "The ferry left the harbour at dawn, and the gulls followed it out to sea. "
# msprobe's task and level, and the options of `record` that match them.
LEVELS = {
    "modules, values": ("tensor", "L0", {}),
    "modules and ops, values": ("tensor", "mix", {"ops": True}),
    "modules, statistics": ("statistics", "L0", {"statistics_only": True}),
    "modules and ops, statistics": ("statistics", "mix", {"ops": True, "statistics_only": True}),
}


class Workload:
    def __init__(self, layers: int, tokens: int, steps: int, updates: bool) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(
            MODEL, dtype=torch.float32, n_layer=layers, use_cache=False, attn_implementation="eager"
        ).train()
        ids = AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"]
        self.batch = torch.tensor([(ids * tokens)[:tokens]])
        self.steps = steps
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5) if updates else None

    def step(self) -> None:
        self.model.zero_grad()
        self.model(self.batch, labels=self.batch).loss.backward()
        if self.optimizer is not None:
            self.optimizer.step()


def unrecorded(workload: Workload, level: str, folder: Path) -> float:
    start = time.perf_counter()
    for _ in range(workload.steps):
        workload.step()
    return time.perf_counter() - start


def with_probe_tui(workload: Workload, level: str, folder: Path) -> float:
    recorder = probe_tui.record(workload.model, folder / "dump", **LEVELS[level][2])
    start = time.perf_counter()
    with recorder:
        for _ in range(workload.steps):
            workload.step()
            recorder.step()
    return time.perf_counter() - start


def with_msprobe(workload: Workload, level: str, folder: Path) -> float:
    from msprobe.pytorch import PrecisionDebugger

    task, msprobe_level, _ = LEVELS[level]
    config = {"task": task, "level": msprobe_level, "dump_path": str(folder / "dump"), "rank": [], "step": []}
    config[task] = {"scope": [], "list": [], "data_mode": ["all"]}
    (folder / "config.json").write_text(json.dumps(config))
    debugger = PrecisionDebugger(config_path=str(folder / "config.json"))
    start = time.perf_counter()
    for _ in range(workload.steps):
        debugger.start(workload.model)
        workload.step()
        debugger.stop()
        debugger.step()
    return time.perf_counter() - start


Tool = Callable[[Workload, str, Path], float]


def run_in_child(tool: Tool, workload: Workload, level: str, folder: Path) -> None:
    with (folder / "log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    torch.manual_seed(0)
    (folder / "seconds").write_text(str(tool(workload, level, folder)))


def measure(tool: Tool, workload: Workload, level: str, repeats: int) -> tuple[float, float]:
    """Median seconds and megabytes a step. msprobe patches torch for good, so each run gets a process."""
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            context = multiprocessing.get_context("fork")
            process = context.Process(target=run_in_child, args=(tool, workload, level, folder))
            process.start()
            process.join()
            if process.exitcode:
                raise RuntimeError((folder / "log").read_text())
            times.append(float((folder / "seconds").read_text()))
            size = sum(path.stat().st_size for path in (folder / "dump").rglob("*") if path.is_file())
    return statistics.median(times) / workload.steps, size / 1e6 / workload.steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("layers", 6), ("tokens", 128), ("steps", 2), ("repeats", 3)):
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--adamw", action="store_true", help="end each step with an update")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # a thread pool does not survive a fork
    workload = Workload(arguments.layers, arguments.tokens, arguments.steps, arguments.adamw)
    workload.step()  # so that no tool pays for the first use of the weights
    print(f"A step without recording: {measure(unrecorded, workload, '', arguments.repeats)[0]:.2f} s\n")
    print("| Level | probe-tui, s | msprobe, s | probe-tui, MB | msprobe, MB |\n|---|--:|--:|--:|--:|")
    for level in LEVELS:
        ours, theirs = (
            measure(tool, workload, level, arguments.repeats) for tool in (with_probe_tui, with_msprobe)
        )
        print(f"| {level} | {ours[0]:.2f} | {theirs[0]:.2f} | {ours[1]:.3f} | {theirs[1]:.3f} |", flush=True)


if __name__ == "__main__":
    main()
