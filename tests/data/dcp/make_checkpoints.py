"""Writes what checkpoints.tar.xz holds into the current folder. The tests do not run it.

Needs torch, safetensors and zstandard. Every checkpoint holds one model after two steps of AdamW.
"""

import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def trained(data_mesh=None, tensor_mesh=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 7), nn.LayerNorm(7), nn.Linear(7, 1))
    if tensor_mesh is not None:
        parallelize_module(model, tensor_mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    if data_mesh is not None:
        fully_shard(model, mesh=data_mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, foreach=False)
    torch.manual_seed(1)
    for _ in range(2):
        model(torch.randn(6, 8)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    weights, state = get_state_dict(model, optimizer)
    odd = {"turned": torch.arange(6.0).bfloat16().reshape(2, 3).T, "empty": torch.zeros(0, 3), "none": None}
    return {"model": weights, "optimizer": state, "step": 2, "listed": [torch.ones(2), torch.zeros(3)], **odd}


def save(rank, ranks, meeting):
    dist.init_process_group("gloo", init_method=f"file://{meeting}/{ranks}", rank=rank, world_size=ranks)
    if ranks == 4:
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        dcp.save(trained(mesh["data"], mesh["tensor"]), checkpoint_id="both_4")
    elif ranks == 2:
        state = trained(tensor_mesh=init_device_mesh("cpu", (2,)))
        dcp.save(state["model"], checkpoint_id="weights_2")
        dcp.save(state, checkpoint_id="no_collectives_2", use_collectives=False)
        dcp.save(state, storage_writer=dcp.FileSystemWriter("zstd_2", _extensions=[ZStandard()]))
    else:
        dcp.save(trained(init_device_mesh("cpu", (ranks,))), checkpoint_id=f"fsdp_{ranks}")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as meeting:
        for ranks in (1, 2, 3, 4):
            torch.multiprocessing.start_processes(save, (ranks, meeting), ranks, start_method="fork")
    torch.save(whole := trained(), "whole.pt")
    save_file(whole["model"], "weights.safetensors")
