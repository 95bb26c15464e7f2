"""Gets at the values of a tensor subclass. A wrapper's own storage is memory that was never written."""

from typing import Any

import torch
from torch import Tensor

_MAX_WRAPPERS = 8


def unwrapped(tensor: Tensor) -> Tensor:
    """A tensor whose storage holds the values. Raises ValueError if there is none to be had."""
    for _ in range(_MAX_WRAPPERS):
        if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ or tensor.is_nested:
            return tensor
        if hasattr(tensor, "_local_tensor"):  # a DTensor's shard
            tensor = tensor._local_tensor
        elif hasattr(tensor, "trigger_wait"):  # the result of a collective that may still be running
            tensor = tensor.trigger_wait()
        else:
            return _copied_out(tensor)
    raise ValueError("too many wrappers")


def placement_of(tensor: Tensor) -> dict[str, list[Any]]:
    """How a DTensor lies on each axis of its mesh, as fields of its entry in the trace."""
    if not hasattr(tensor, "_local_tensor") or not hasattr(tensor, "placements"):
        return {}
    mesh = tensor.device_mesh  # type: ignore[attr-defined]
    return {"placements": list(map(_describe_placement, tensor.placements)), "mesh": list(mesh.shape)}


def _describe_placement(placement: Any) -> str:
    """torch's own text changes between releases."""
    if hasattr(placement, "split_factor"):
        return f"StridedShard({placement.dim})"
    if placement.is_shard():
        return f"Shard({placement.dim})"
    if hasattr(placement, "norm_type"):
        return f"Partial(norm{placement.norm_type:g})"
    return "Replicate()" if placement.is_replicate() else f"Partial({getattr(placement, 'reduce_op', 'sum')})"


def _copied_out(wrapper: Tensor) -> Tensor:
    """The class itself must write them. Two copies over unlike fillers agree only if it did."""
    try:
        with torch.no_grad():
            first, second = (
                torch.full(wrapper.shape, filler, dtype=wrapper.dtype, device=wrapper.device)
                for filler in (0, 1)
            )
            first.copy_(wrapper)
            second.copy_(wrapper)
            is_written = ((first == second) | (first != first)).all()
    except Exception as error:  # another library's code, which refuses in its own way
        raise ValueError("it cannot be copied") from error
    if type(first) is not Tensor or not is_written:
        raise ValueError("it holds no values")
    return first
