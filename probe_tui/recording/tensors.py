"""Reads a tensor's bytes or statistics, unseen by autograd and by the run's own modes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Array
from probe_tui.recording.step_file import StepFile
from probe_tui.recording.subclasses import placement_of, unwrapped

# A piece stays in the CPU's cache. Taken whole, the float32 norm of a large weight is 0.1% off.
_PIECE_ELEMENTS = 1 << 18


@contextmanager
def unobserved() -> Iterator[None]:
    """Selective checkpointing counts the ops that it sees, and ours must not be among them."""
    has_modes = torch._C._len_torch_dispatch_stack()
    with torch._C.DisableTorchFunction(), _disable_current_modes() if has_modes else nullcontext():
        yield


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def json_float(number: float) -> float | dict[str, str]:
    return number if math.isfinite(number) else {"float": str(number)}


class TensorTable:
    """The distinct tensors of a step, as the trace lists them."""

    def __init__(self, file: StepFile, statistics_only: bool) -> None:
        self.entries: list[dict[str, Any]] = []
        self._file = file
        self._statistics_only = statistics_only
        self._numbers: dict[str, int] = {}

    def add(self, tensor: Tensor) -> int:
        entry = self._describe(tensor)
        number = self._numbers.setdefault(repr(entry), len(self.entries))
        if number == len(self.entries):
            self.entries.append(entry)
        return number

    def _describe(self, tensor: Tensor) -> dict[str, Any]:
        entry: dict[str, Any] = {"dtype": dtype_name(tensor.dtype), "shape": []}
        try:
            entry["shape"] = [] if tensor.is_nested else [int(length) for length in tensor.shape]
            dense = _dense(tensor)
            entry = {"dtype": dtype_name(dense.dtype), "shape": list(dense.shape)} | placement_of(tensor)
            if self._statistics_only:
                return entry | ({"statistics": _statistics(dense)} if dense.numel() else {})
            content = _bytes_of(dense) if dense.numel() else None
        except (RuntimeError, TypeError, ValueError, BufferError):
            return entry  # it has no values to read, as on the meta device or under vmap
        return entry | {"at": None if content is None else self._file.store(content)}


def as_array(tensor: Tensor) -> Array:
    """Its values on the CPU, in its own dtype. They may share the tensor's memory."""
    with unobserved():
        dense = _dense(tensor)
        dtype = numpy_dtype(dtype_name(dense.dtype))
        return (_bytes_of(dense).view(dtype) if dense.numel() else np.empty(0, dtype)).reshape(dense.shape)


def _dense(tensor: Tensor) -> Tensor:
    tensor = unwrapped(tensor).detach()
    if tensor.is_nested:
        return unwrapped(tensor.to_padded_tensor(0.0))
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    if tensor._is_zerotensor():  # autograd's zeros, which have no memory
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    if tensor.is_meta or (tensor.numel() and not tensor.untyped_storage().nbytes()):
        raise ValueError("no storage")  # FSDP frees that of a parameter it has resharded
    return tensor.resolve_conj().resolve_neg()


def _bytes_of(tensor: Tensor) -> Array:
    flat = tensor.cpu().contiguous()
    flat = flat.as_strided((flat.numel(),), (1,))
    # `numpy()` would forbid the run to resize this storage ever again.
    return np.from_dlpack(flat.view(torch.uint8))


def _statistics(tensor: Tensor) -> list[Any]:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if not tensor.is_floating_point():
        tensor = tensor.cpu()  # not every device has float64
    pieces = tensor.reshape(-1).split(_PIECE_ELEMENTS) if tensor.is_cpu else [tensor]  # type: ignore[no-untyped-call]
    lows, highs, sums, norms = zip(*map(_figures, pieces), strict=True)
    if any(map(math.isnan, lows)):
        return [json_float(math.nan)] * 4
    return list(map(json_float, (min(lows), max(highs), sum(sums) / tensor.numel(), math.hypot(*norms))))


def _figures(piece: Tensor) -> list[float]:
    wide = piece.float() if piece.is_floating_point() and piece.dtype != torch.float64 else piece.double()
    return torch.stack([*wide.aminmax(), wide.sum(), torch.linalg.vector_norm(wide)]).tolist()
