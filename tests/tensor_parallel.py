"""Records an MLP whole. As a script, with a folder and a rank, it is one of two tensor-parallel ranks."""

import sys
from pathlib import Path

import torch
from torch import nn

import probe_tui

LEVELS = {"modules": {}, "ops": {"ops": True}, "statistics": {"statistics_only": True}}


def record(folder: Path, mesh=None) -> None:
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    for level, options in LEVELS.items():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.Tanh())
        if mesh is not None:
            parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        with probe_tui.record(model, folder / level, **options):
            model(torch.randn(32, 64, requires_grad=True)).square().mean().backward()


if __name__ == "__main__":
    from torch.distributed.device_mesh import init_device_mesh

    root = Path(sys.argv[1])
    torch.distributed.init_process_group("gloo", f"file://{root}/store", rank=int(sys.argv[2]), world_size=2)
    record(root / "test", init_device_mesh("cpu", (2,)))
    torch.distributed.destroy_process_group()
