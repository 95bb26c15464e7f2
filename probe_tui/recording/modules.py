"""Which modules are recorded, and which parameters and buffers are theirs."""

from collections.abc import Container, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

import torch
from torch import Tensor, nn

from probe_tui.parsers.errors import ProbeError

# Wrappers put these into the paths, which must be the same with and without them.
_WRAPPED = frozenset(("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"))
_FUSED = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)


def bare_model(model: nn.Module) -> nn.Module:
    """Without the wrappers of `torch.compile`, checkpointing and data parallelism, in any order."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return bare_model(model.module)
    inner = next((child for name, child in model._modules.items() if name in _WRAPPED), None)
    return model if inner is None else bare_model(inner)


def stands_for(module: nn.Module) -> nn.Module:
    """The call of what `torch.compile` returns is recorded as that of the module inside."""
    return bare_model(module) if "_orig_mod" in module._modules else module


def class_name(module: nn.Module) -> str:
    """`fully_shard` turns a Linear into an FSDPLinear."""
    bases = type(module).__bases__
    return (bases[-1] if bases[0].__name__ == "FSDPModule" else type(module)).__name__


def chosen_modules(model: nn.Module, patterns: list[str] | None) -> dict[int, tuple[nn.Module, str]]:
    """By id, each with its path."""
    model = bare_model(model)
    named = [
        (module, [part for part in path.split(".") if part not in _WRAPPED])
        for path, module in model.named_modules()
        if _WRAPPED.isdisjoint(module._modules.keys())
    ]
    if patterns is None:
        return {id(module): (module, ".".join(parts)) for module, parts in named}
    chosen: dict[int, tuple[nn.Module, str]] = {}
    for pattern in patterns:
        matches = {id(module): (module, ".".join(parts)) for module, parts in named if _under(parts, pattern)}
        if not matches:
            examples = ", ".join(".".join(parts) for _, parts in named[1:4]) or "none"
            raise ProbeError(f"no module matches {pattern!r}; the model's first paths are: {examples}")
        chosen |= matches
    return chosen


def _under(parts: list[str], pattern: str) -> bool:
    return any(fnmatchcase(".".join(parts[:length]), pattern) for length in range(1, len(parts) + 1))


def own_parameters(module: nn.Module) -> dict[str, Tensor]:
    """With those of the children that only hold parameters, and are never called."""
    found: dict[str, Tensor] = dict(module.named_parameters(recurse=False))
    for name, child in module.named_children():
        is_holder = isinstance(child, nn.ParameterList | nn.ParameterDict)
        if is_holder or (name == "out_proj" and isinstance(module, nn.MultiheadAttention)):
            found.update(child.named_parameters(name))
    return found


def gathered_parameters(modules: Iterable[nn.Module]) -> dict[int, Tensor]:
    """By the id of each shard that FSDP2 holds in these modules, the whole weight that gets its gradient."""
    states = (module._get_fsdp_state() for module in modules if hasattr(type(module), "_get_fsdp_state"))  # type: ignore[operator]
    groups = (
        group
        for state in states
        for group in getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    )
    held = (entry for group in groups if group is not None for entry in group.fsdp_params)
    return {id(it.sharded_param): it._unsharded_param for it in held if hasattr(it, "_unsharded_param")}


def uncalled_parts(
    module: nn.Module, called: Container[int], path: str = ""
) -> Iterator[tuple[str, nn.Module]]:
    """The modules inside whose parameters may have been used directly, as in `x + self.positions.weight`."""
    for name, child in module.named_children():
        if id(child) not in called:
            yield path + name, child
            yield from uncalled_parts(child, called, f"{path}{name}.")


def may_run_fused(module: nn.Module) -> bool:
    """Whether torch may pick a fused kernel here, as it does only while no mode is watching."""
    if module.training or not isinstance(module, _FUSED):
        return False
    return not torch.is_grad_enabled() or not any(weight.requires_grad for weight in module.parameters())


class NamedWeight(NamedTuple):
    path: str
    weight: Tensor


def named_weights(modules: Iterable[tuple[nn.Module, str]]) -> dict[int, NamedWeight]:
    """By id. A shared weight has its first path."""
    found: dict[int, NamedWeight] = {}
    for module, path in modules:
        for name, parameter in module.named_parameters(path, recurse=False):
            found.setdefault(id(parameter), NamedWeight(name, parameter))
    return found


def saved_buffers(module: nn.Module) -> dict[str, Tensor]:
    """Those that a checkpoint holds. The others are caches and masks."""
    buffers = module.named_buffers(recurse=False)
    return {name: buffer for name, buffer in buffers if name not in module._non_persistent_buffers_set}
