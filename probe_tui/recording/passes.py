"""One recorded forward pass of a live model, and a copy of a model in another precision."""

import copy
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.recording.borrowing import borrowed, seeded
from probe_tui.recording.recorder import record

_COMPUTING = (torch.float64, torch.float32, torch.float16, torch.bfloat16)  # fp8 weights are only stored


def require_model(side: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise ProbeError(
            f"{side} must be a torch.nn.Module, not {type(model).__name__}; see compare and dump"
        )
    if any(map(nn.parameter.is_lazy, _tensors(model).values())):
        raise ProbeError(f"{side} has lazy modules, which a pass would fill at random; call it once first")


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def computing_dtype(model: nn.Module) -> torch.dtype | None:
    """That of most of its weights."""
    sizes: Counter[torch.dtype] = Counter()
    for tensor in list(model.parameters()) or model.buffers():
        if tensor.dtype in _COMPUTING:
            sizes[tensor.dtype] += tensor.numel()
    return max(sizes, key=sizes.__getitem__, default=None)


def record_pass(model: nn.Module, inputs: Any, folder: Path, **options: Any) -> None:
    first = next(iter(_tensors(model).values()), None)
    device = None if first is None or first.is_meta else first.device  # an offloaded model moves its own
    with seeded(model), borrowed(model):
        inputs = _copied(inputs, computing_dtype(model), device, {})
        with record(model, folder, **options):
            if isinstance(inputs, Mapping):
                model(**inputs)
            else:
                model(*(inputs if type(inputs) is tuple else (inputs,)))


def _copied(value: Any, dtype: torch.dtype | None, device: torch.device | None, made: dict[int, Any]) -> Any:
    """One tensor given twice stays one, since attention picks its kernel by `query is key`."""
    if isinstance(value, Tensor):
        if id(value) not in made:
            made[id(value)] = _cast(value.detach(), dtype).to(device=device, copy=True)
        return made[id(value)]
    if isinstance(value, Mapping):
        return {key: _copied(item, dtype, device, made) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_copied(item, dtype, device, made) for item in value]
        return getattr(value, "_make", type(value))(items)
    try:
        return copy.deepcopy(value)  # such as a cache, which the pass fills
    except (TypeError, RuntimeError) as error:
        raise ProbeError(
            f"an input, a {type(value).__name__}, cannot be copied ({describe(error)})"
        ) from None


def _cast(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    if dtype is None or tensor.dtype not in _COMPUTING or tensor.dtype == dtype:
        return tensor
    if tensor.layout != torch.strided or tensor.is_nested or dtype.itemsize > tensor.itemsize:
        return tensor.to(dtype)
    # A mask's lowest number would round to -inf, and a row of those to NaN.
    return tensor.to(dtype).masked_fill_(tensor == torch.finfo(tensor.dtype).min, torch.finfo(dtype).min)


def coarser_dtype(golden: nn.Module, test: nn.Module) -> torch.dtype | None:
    """The test's dtype, if it rounds more than golden's."""
    ours, theirs = computing_dtype(golden), computing_dtype(test)
    return theirs if ours and theirs and torch.finfo(theirs).eps > torch.finfo(ours).eps else None


def bytes_on_host(model: nn.Module, dtype: torch.dtype) -> int:
    """What a copy in that dtype would take of the main memory."""
    return sum(tensor.numel() * dtype.itemsize for tensor in _tensors(model).values() if tensor.is_cpu)


def copy_in(dtype: torch.dtype, golden: nn.Module, test: nn.Module) -> nn.Module:
    """What the test keeps in a finer dtype under the same name, such as rotary frequencies, stays so."""
    theirs = {name: tensor.dtype for name, tensor in _tensors(test).items() if tensor.dtype in _COMPUTING}
    made: dict[int, Any] = {}  # deepcopy takes these, so no copy in golden's own dtype is ever made
    for name, tensor in _tensors(golden).items():
        cast = _cast(tensor.detach(), theirs.get(name, dtype))
        is_plain_parameter = type(tensor) is nn.Parameter
        if is_plain_parameter or cast.dtype != tensor.dtype:
            made[id(tensor)] = nn.Parameter(cast, False) if isinstance(tensor, nn.Parameter) else cast
    return copy.deepcopy(golden, made)
