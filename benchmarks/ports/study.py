"""What the ports share: their interface, the form of an answer, and dumping by hooks.

The answers are model-labelled, from how each bug was planted and before any pair was compared. An answer is
a regular expression for the golden name of the top suspect. It accepts the module or weight where the bug
sits. Where either dump has no row for that place, it accepts the first tensor after it that both expose,
under any of its names, and the module directly around it. A bug in every layer sits in the first.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only


@dataclass(frozen=True)
class Bug:
    name: str
    suspect: str
    bf16: bool = False
    # The answer for the checkpoint, if the bug is in the conversion of the weights.
    weight: str = ""


class Port(Protocol):
    """Both runs write their dump to `path`, and return the final output in the reference's layout."""

    bugs: tuple[Bug, ...]
    suffix: str

    def golden(self, path: Path) -> Tensor: ...

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor: ...


@runtime_checkable
class Converted(Protocol):
    """A port whose checkpoint is compared too."""

    reference: Any

    def save_converted(self, file: Path, bug: str, dtype: torch.dtype) -> None: ...


def recorded(*modules: str, inputs: tuple[str, ...] = ()) -> str:
    """The recorded outputs, weights, masks and positions of `modules`, and argument 0 of `inputs`."""

    def rows(path: str, roles: str) -> str:
        return rf"^Module\.{re.escape(path)}\.\w+\.forward\.\d+\.({roles})"

    return "|".join(
        [rows(path, r"output|parameters|kwargs\.\w*(mask|position)") for path in modules]
        + [rows(path, r"input\.0") for path in inputs]
    )


def keyed(*keys: str) -> str:
    """These keys of an array file, with the members of a tuple that is stored under one."""
    return rf"(^|/)({'|'.join(map(re.escape, keys))})(/\w+)?$"


@contextmanager
def hooked(model: nn.Module) -> Iterator[dict[str, Any]]:
    """Every submodule's output, in call order. As in most scripts, a second call replaces the first."""
    outputs: dict[str, Any] = {}

    def keep(name: str, module: nn.Module, arguments: Any, output: Any) -> None:
        if isinstance(output, Tensor | tuple):
            outputs[name] = tree_map_only(Tensor, torch.clone, output)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name:
                hooks.enter_context(module.register_forward_hook(partial(keep, name)))
        yield outputs


def save_first_outputs(path: Path, outputs: dict[str, Any]) -> None:
    """An .npz file holds no tuples."""
    firsts = {name: value[0] if isinstance(value, tuple) else value for name, value in outputs.items()}
    np.savez(path, **{name: value.numpy() for name, value in firsts.items()})


def pictures(height: int, width: int) -> Tensor:
    """Two normalised images with detail at every scale, as photographs have."""
    generator = torch.Generator().manual_seed(0)
    octaves = [torch.randn(2, 3, side, side, generator=generator) / side**0.3 for side in (3, 7, 19, 53)]
    return torch.stack([functional.interpolate(o, (height, width), mode="bicubic") for o in octaves]).sum(0)
