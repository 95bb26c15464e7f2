"""The three ways to dump a run. Each records into a folder what the model does inside its block."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from msprobe.pytorch import PrecisionDebugger
from runs import HOOK_FILE, RECORDED_OPS, Run
from torch import Tensor, nn

import probe_tui


@contextmanager
def with_msprobe(run: Run, model: nn.Module, folder: Path) -> Iterator[None]:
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
    debugger = PrecisionDebugger(config_path=str(path))
    # Without a rank the folder is `proc{pid}`, in which `msprobe compare -da` finds nothing.
    debugger.start(model, rank_id=0)
    yield
    debugger.stop()
    debugger.step()


def with_recorder(run: Run, model: nn.Module, folder: Path) -> AbstractContextManager[Any]:
    return probe_tui.record(model, folder, ops=(run.task, run.level) == RECORDED_OPS)


@contextmanager
def with_hooks(run: Run, model: nn.Module, folder: Path) -> Iterator[None]:
    """What people write themselves: each module's first output, by path, as the calls end."""
    outputs: dict[str, Tensor] = {}
    calls: Counter[str] = Counter()

    def keep(path: str, module: nn.Module, inputs: Any, output: Any) -> None:
        while output is not None and not isinstance(output, Tensor):
            output = next(iter(output.values() if isinstance(output, Mapping) else output), None)
        calls[path] += 1
        if output is not None:
            outputs[path if calls[path] == 1 else f"{path}#{calls[path]}"] = output.detach().clone()

    for path, module in model.named_modules():
        if path:
            module.register_forward_hook(partial(keep, path))
    yield
    torch.save(outputs, folder / HOOK_FILE)


DUMPERS = {"msprobe": with_msprobe, "recorder": with_recorder, "hooks": with_hooks}
