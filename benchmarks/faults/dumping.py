"""Runs one forward and backward pass under a dumper."""

import multiprocessing
import os
import shutil
from pathlib import Path

import torch
from device import Kernels
from dumpers import DUMPERS
from models import Classifier, Workload
from planting import plant
from runs import SDPA, Run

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
        raise RuntimeError(f"{run.name} could not be dumped; see {partial / 'dump.log'}")
    partial.rename(folder)


def dump(run: Run, workload: Workload, folder: Path) -> None:
    with (folder / "dump.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    model, inputs, dtype = workload.model, workload.inputs, DTYPES[run.precision]
    kernels = Kernels(run.reverses_sums)
    if run.module:
        plant(run.kind, model.get_submodule(run.module), kernels, workload.head_width)
    if run.kind == SDPA:
        use_sdpa(model)
    if not run.autocast:
        cast(model, dtype)
        inputs = {
            key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()
        }
    torch.manual_seed(0)

    with DUMPERS[run.dumper](run, model, folder), kernels:
        with torch.autocast("cpu", dtype=dtype, enabled=run.autocast):
            loss = model(inputs, workload.labels)
        if run.dumper != "hooks":
            (loss * LOSS_SCALE).backward()
    if kernels.targets:
        raise RuntimeError("the kernel that was to be damaged never ran")
    results = [loss, *(weight.grad for weight in model.parameters() if weight.grad is not None)]
    if not run.module and not all(result.isfinite().all() for result in results):
        raise RuntimeError("a run without a fault holds NaN or Inf")


def use_sdpa(model: Classifier) -> None:
    model.backbone.set_attn_implementation("sdpa")
    if model.backbone.config._attn_implementation != "sdpa":
        raise RuntimeError("the model kept its eager attention")


def cast(model: Classifier, dtype: torch.dtype) -> None:
    """Rotary frequencies stay in fp32, as in `from_pretrained`. Rounding them is a fault of its own."""
    rotaries = {module: module.inv_freq for module in model.modules() if hasattr(module, "inv_freq")}
    model.to(dtype)
    for module, frequencies in rotaries.items():
        module.inv_freq = frequencies
