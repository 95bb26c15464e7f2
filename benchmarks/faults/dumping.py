"""Has msprobe dump one forward and backward pass."""

import json
import multiprocessing
import os
import shutil
from pathlib import Path

import torch
from device import Kernels
from models import Workload
from msprobe.pytorch import PrecisionDebugger
from plan import Run
from planting import plant

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# fp16 training needs one against underflow. Every run has it, so that gradients stay comparable.
LOSS_SCALE = 128.0


def ensure_dump(run: Run, workload: Workload, root: Path) -> None:
    """Only a complete dump gets its final name, so an interrupted study can resume."""
    folder = root / run.name
    if folder.exists():
        return
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    # msprobe patches torch for good, and a fault changes the model: each run gets a process.
    process = multiprocessing.get_context("fork").Process(target=dump, args=(run, workload, partial))
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"{run.name} could not be dumped; see {partial / 'msprobe.log'}")
    partial.rename(folder)


def dump(run: Run, workload: Workload, folder: Path) -> None:
    with (folder / "msprobe.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    model, inputs, dtype = workload.model, workload.inputs, DTYPES[run.precision]
    # Without rounding noise, the first unequal bit would give an fp32 fault away.
    kernels = Kernels(reverse_sums=run.precision == "fp32" and run.kind != "golden")
    if run.module:
        plant(run.kind, model.get_submodule(run.module), kernels)
    if not run.autocast:
        model.to(dtype)
        inputs = {
            key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()
        }
    torch.manual_seed(0)

    debugger = PrecisionDebugger(config_path=str(write_config(run, folder)))
    # Without a rank the folder is `proc{pid}`, in which `msprobe compare -da` finds nothing.
    debugger.start(model, rank_id=0)
    with kernels:
        with torch.autocast("cpu", dtype=dtype, enabled=run.autocast):
            loss = model(inputs, workload.labels)
        (loss * LOSS_SCALE).backward()
    debugger.stop()
    debugger.step()
    if kernels.targets:
        raise RuntimeError("the kernel that was to be damaged never ran")


def write_config(run: Run, folder: Path) -> Path:
    config = {
        "task": run.task,
        "level": run.level,
        "dump_path": str(folder),
        "rank": [],
        "step": [],
        run.task: {"scope": [], "list": [], "data_mode": ["all"]},
    }
    path = folder / "config.json"
    path.write_text(json.dumps(config))
    return path
