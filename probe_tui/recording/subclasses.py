"""Gets at the values of a tensor subclass. A wrapper's own storage is memory that was never written."""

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
