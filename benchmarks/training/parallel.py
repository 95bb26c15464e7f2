"""DDP, FSDP2 and tensor parallelism on two ranks."""

from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch
from plan import Architecture, Run
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


@cache
def mesh() -> DeviceMesh:
    return init_device_mesh("cpu", (2,))


def distribute(model: nn.Module, architecture: Architecture, run: Run) -> nn.Module:
    if "ddp" in run.options:
        if run.has("not_reduced"):
            ignored = [f"{architecture.site}.weight"]
            DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)
        model = DistributedDataParallel(model)
        if run.has("summed"):
            model.register_comm_hook(None, sum_bucket)
    if "fsdp" in run.options:
        blocks = [module for module in model.modules() if type(module).__name__ == architecture.block]
        for module in (*blocks, model):
            fully_shard(module, mesh=mesh())
            if run.has("summed"):
                module.set_force_sum_reduction_for_comms(True)
                module.set_gradient_divide_factor(1.0)
    if "tp" in run.options:
        styles = {ColwiseParallel: architecture.columns, RowwiseParallel: architecture.rows}
        plan = {
            name: style()
            for name, _ in model.named_modules()
            for style, patterns in styles.items()
            if any(fnmatchcase(name, pattern) for pattern in patterns)
        }
        if not plan:
            raise ValueError("tensor parallelism splits no layer")
        parallelize_module(model, mesh(), plan)
    return model


def sum_bucket(state: Any, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:
    return distributed.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda f: f.value()[0])


def local(tensor: Tensor) -> Tensor:
    return tensor.detach().to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def clip(parameters: list[nn.Parameter], limit: float) -> float:
    """Clip the gradients, and return the norm that they had."""
    split = [p for p in parameters if isinstance(p, DTensor)]
    plain = [p for p in parameters if not isinstance(p, DTensor)]
    if not (split and plain):
        return float(whole(nn.utils.clip_grad_norm_(parameters, limit)))
    # clip_grad_norm_ refuses a mix of DTensors and plain tensors.
    norms = [whole(nn.utils.get_total_norm([p.grad for p in group])) for group in (split, plain)]
    norm = torch.stack(norms).norm()
    for group in (split, plain):
        nn.utils.clip_grads_with_norm_(group, limit, norm)
    return float(norm)
