"""What can make two runs of the same code differ."""

import platform
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from probe_tui import __version__
from probe_tui.recording.ranks import rank_and_count
from probe_tui.recording.tensors import dtype_name


def current_autocast() -> str:
    """The dtype, or nothing if autocast is off."""
    if not torch._C._is_any_autocast_enabled():
        return ""
    if not hasattr(torch, "get_autocast_dtype"):  # before torch 2.4
        on_cpu = torch.is_autocast_cpu_enabled()
        return dtype_name(torch.get_autocast_cpu_dtype() if on_cpu else torch.get_autocast_gpu_dtype())
    devices = ("cuda", "xpu", torch._C._get_privateuse1_backend_name(), "cpu")
    enabled = (device for device in devices if torch.is_autocast_enabled(device))
    return next((dtype_name(torch.get_autocast_dtype(device)) for device in enabled), "")


def run_settings(model: nn.Module, autocasts: Iterable[str]) -> dict[str, str]:
    parameters = list(model.parameters())
    settings = {
        "probe-tui": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda or "none",
        "device": _listed(parameter.device.type for parameter in parameters),
        "dtype": _listed(dtype_name(parameter.dtype) for parameter in parameters),
        "autocast": _listed(autocasts),
        "tf32 matmul": _allows_tf32(torch.backends.cuda.matmul, torch.backends.cuda.matmul),
        "tf32 convolution": _allows_tf32(getattr(torch.backends.cudnn, "conv", None), torch.backends.cudnn),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "seed": torch.initial_seed(),
        "training": model.training,
        "threads": torch.get_num_threads(),
        "ranks": rank_and_count()[1],
    }
    return {name: str(value) for name, value in settings.items()}


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names) - {""})) or "none"


def _allows_tf32(new_switch: Any, old_switch: Any) -> bool:
    """Reading the old switch raises once the new one has been used."""
    precision = getattr(new_switch, "fp32_precision", None)
    return bool(old_switch.allow_tf32 if precision is None else precision == "tf32")
