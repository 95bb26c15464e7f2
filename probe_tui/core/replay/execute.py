"""Makes a prepared call on the CPU."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from probe_tui.core.measure.masks import FINITE_MASK, mask_level
from probe_tui.core.replay.allow_list import Family, stem
from probe_tui.core.replay.operands import load
from probe_tui.core.replay.prepare import ATTENTION, MAX_ELEMENTS, TOO_LARGE, Prepared, Unreplayable, elements
from probe_tui.parsers.errors import DumpError, describe, raise_if_fatal
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.recipes import DType, Operand, Value, leaves
from probe_tui.parsers.worker import watchdog

_NAMESPACES = {"Functional": torch.nn.functional, "Torch": torch, "Tensor": torch.Tensor}
# No argument makes these return more than they were given, so they can do without a dry run.
_NEVER_GROWING = ("softmax", "log_softmax", "layer_norm", "gelu", "silu", "relu", "tanh", "dropout")
_TAKING_MASKS = ("softmax", "log_softmax", "logsumexp", "cross_entropy", ATTENTION)


def execute(call: Prepared, jitter: float = 0.0) -> list[Array]:
    """The outputs, with floats in float64. `jitter` first moves each float input by that share."""
    generator = torch.Generator().manual_seed(0)
    try:
        with warnings.catch_warnings(), torch.no_grad(), watchdog.paused():
            warnings.simplefilter("ignore")
            if not jitter:
                _check_size(call)
            results = _apply(call, partial(_tensor, call, jitter, generator))
            if len(results) != len(call.outputs):
                raise Unreplayable(f"it returns {len(results)} tensors, and the dump has {len(call.outputs)}")
            return list(map(_to_array, results, call.outputs))
    except DumpError:
        raise
    except Exception as error:  # noqa: BLE001 - torch has many ways to refuse an argument
        raise_if_fatal(error)
        raise Unreplayable(f"torch refuses it ({describe(error)[:200]})") from None


def _apply(call: Prepared, make_tensor: Callable[[Operand], torch.Tensor]) -> list[torch.Tensor]:
    def build(value: Value) -> Any:
        if isinstance(value, list):
            return tuple(map(build, value))
        if isinstance(value, DType):
            return _computing_dtype(call, value.name)
        return make_tensor(value) if isinstance(value, Operand) else value

    namespace, _, name = call.op.partition(".")
    function = getattr(_NAMESPACES[namespace], name)
    result = function(*map(build, call.args), **{key: build(value) for key, value in call.kwargs.items()})
    results = result if isinstance(result, tuple | list) else [result]
    return [tensor for tensor in results if isinstance(tensor, torch.Tensor)]


def _computing_dtype(call: Prepared, name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, "float64" if is_float(name) and not call.exact else name)
    return dtype


def _check_size(call: Prepared) -> None:
    """A dry run on tensors without memory shows what the arguments would make us allocate."""
    name, inputs = stem(call.op), call.inputs
    if name in _NEVER_GROWING or call.family == Family.CAST:
        return
    if call.family != Family.PRODUCT and name in ("add", "sub", "mul", "div", "truediv", "pow"):
        sizes = [elements(np.broadcast_shapes(*(tensor.shape for tensor in inputs)))]
    else:
        results = _apply(
            call, lambda t: torch.empty(t.shape, dtype=_computing_dtype(call, t.dtype), device="meta")
        )
        sizes = [sum(elements(tuple(result.shape)) for result in results)]
        if name == ATTENTION:  # the scores
            sizes.append(elements(tuple(results[0].shape[:-1])) * max(t.shape[-2] for t in inputs[:3]))
        elif name.startswith("conv"):  # the unfolded input
            axes = int(name[-2])
            unfolded = (inputs[0].shape if "transpose" in name else tuple(results[0].shape))[-axes:]
            batch = inputs[0].shape[: -axes - 1]
            channels = results[0].shape[-axes - 1] if "transpose" in name else inputs[0].shape[-axes - 1]
            sizes.append(elements((*batch, channels, *unfolded, *inputs[1].shape[-axes:])))
        elif name == "interpolate" or "pool" in name:  # a window's weights
            sizes += [abs(n) for n in leaves([*call.args, *call.kwargs.values()]) if isinstance(n, int)]
    if max(sizes) > MAX_ELEMENTS:
        raise Unreplayable(TOO_LARGE)


def _tensor(call: Prepared, jitter: float, generator: torch.Generator, operand: Operand) -> torch.Tensor:
    """Always a copy, which an in-place op may change."""
    if not is_float(operand.dtype):
        return torch.from_numpy(np.array(load(operand), order="C"))
    tensor = torch.from_numpy(np.array(load(operand), np.float64, order="C"))
    if call.autocast:
        tensor = tensor.to(getattr(torch, call.autocast)).double()
    if jitter:
        signs = 2 * torch.randint(2, tensor.shape, generator=generator, dtype=torch.float64) - 1
        level = FINITE_MASK if stem(call.op) in _TAKING_MASKS else mask_level(call.autocast or operand.dtype)
        is_mask = tensor <= level
        tensor = torch.where(is_mask, tensor, tensor * (1 + jitter * signs))
    return tensor.to(_computing_dtype(call, operand.dtype))


def _to_array(result: torch.Tensor, output: Operand) -> Array:
    if not result.is_floating_point():
        return result.contiguous().numpy()
    result = result.double()
    if is_float(output.dtype):  # a kernel is right to overflow where its dtype does
        overflows = result.to(getattr(torch, output.dtype)).isinf()
        result = torch.where(overflows, result * math.inf, result)
    return result.contiguous().numpy()
