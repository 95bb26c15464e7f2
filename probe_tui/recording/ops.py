"""Sees single ops, and names them as msprobe does."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from probe_tui.recording.tensors import unobserved

OpWatcher = Callable[[Callable[..., Any], str, Sequence[Any], dict[str, Any]], Any]

# These compute nothing. Ops that return no tensor are dropped anyway, but only after their inputs are stored.
_IGNORED = frozenset((
    "__get__", "__set__", "__delete__", "__len__", "__bool__", "__int__", "__float__", "__index__",
    "__repr__", "__format__", "__hash__", "__deepcopy__", "__reduce_ex__", "__array__", "item", "tolist",
    "numpy", "size", "dim", "numel", "nelement", "stride", "element_size", "data_ptr", "untyped_storage",
    "storage_offset", "get_device", "backward", "grad", "register_hook", "retain_grad", "requires_grad_",
))  # fmt: skip
# DTensor's collectives return while other ranks are still writing the result.
_RETURNS_EARLY = re.compile(r"Ops\._c10d_functional\w*\.(?:all_|reduce_scatter|broadcast)")


class OpMode(TorchFunctionMode):
    """torch turns a mode off inside the op that it handles, so only the outermost op is seen."""

    def __init__(self, watcher: OpWatcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_compiling() or not (name := _op_name(func)):
            return func(*args, **(kwargs or {}))
        return self._watcher(func, name, args, kwargs or {})


@contextmanager
def without_op_modes() -> Iterator[None]:
    if isinstance(_get_current_function_mode(), OpMode):  # type: ignore[no-untyped-call]
        with _pop_mode_temporarily(), without_op_modes():
            yield
    else:
        yield


def op_result(name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
    """What an op made, once that is complete. If it returns nothing, the argument that it has filled."""
    if _RETURNS_EARLY.match(name):
        with unobserved():
            for tensor in result if isinstance(result, list) else [result]:
                torch.ops._c10d_functional.wait_tensor(tensor.detach())
    is_collective = name.startswith("Distributed.") and not kwargs.get("async_op")
    return args[0] if result is None and args and (is_collective or name == "Tensor.__setitem__") else result


@lru_cache(maxsize=4096)
def _op_name(func: Any) -> str:
    name, home = getattr(func, "__name__", ""), getattr(func, "__module__", None) or ""
    if not name or name in _IGNORED or name.startswith(("is_", "_record_function")):
        return ""
    if getattr(func, "__qualname__", "").startswith(("Tensor.", "TensorBase.", "_TensorBase.")):
        return f"Tensor.{name}"
    if getattr(torch.nn.functional, name, None) is func or home in ("torch.nn.functional", "torch._C._nn"):
        return f"Functional.{name}"
    if home.startswith("torch.distributed"):
        return f"Distributed.{name}"
    if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return "Ops." + ".".join(str(func).split(".")[:2])
    return f"Init.{name}" if home == "torch.nn.init" else f"Torch.{name}"
