"""Runs someone's model so that afterwards nothing shows that it ran."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_SEED = 0
_TABLES = ("_parameters", "_buffers", "_modules")


@contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """In eval mode, with copies in the place of all that a forward pass may write to.

    `eval()` is not called, since some modules merge an adapter into their weights there.
    """
    modules = list(model.modules())
    renormed = {id(m.weight) for m in modules if isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.max_norm}
    copies: dict[int, Any] = {}

    def stand_in(value: Any, depth: int = 0) -> Any:
        if id(value) not in copies:
            if isinstance(value, nn.Parameter):
                copies[id(value)] = nn.Parameter(value.clone()) if id(value) in renormed else value
            elif isinstance(value, Tensor):
                copies[id(value)] = value.clone()
            elif type(value) is list and depth < 2:
                copies[id(value)] = [stand_in(item, depth + 1) for item in value]
            elif type(value) is dict and depth < 2:
                copies[id(value)] = {key: stand_in(item, depth + 1) for key, item in value.items()}
            else:
                return value
        return copies[id(value)]

    with ExitStack() as undo, torch.no_grad():
        for module in modules:
            state = vars(module)
            undo.callback(_restore, module, dict(state), module.training)
            for name, value in list(state.items()):
                if name in _TABLES and isinstance(value, dict):  # an OrderedDict in older releases
                    state[name] = type(value)((key, stand_in(item)) for key, item in value.items())
                else:
                    state[name] = stand_in(value)
        for module in modules:
            module.training = False
        yield


def _restore(module: nn.Module, state: dict[str, Any], training: bool) -> None:
    vars(module).clear()
    vars(module).update(state)
    module.training = training  # a scripted module keeps it elsewhere


@contextmanager
def seeded(model: nn.Module) -> Iterator[None]:
    """Every pass draws the same random numbers. `torch.manual_seed` would reach other devices too."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(_SEED)
        for device in {tensor.device for tensor in (*model.parameters(), *model.buffers())}:
            backend = getattr(torch, device.type, None)
            if backend is not None and device.type != "cpu" and hasattr(backend, "get_rng_state"):
                undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
                backend.set_rng_state(torch.Generator(device).manual_seed(_SEED).get_state(), device)
        yield
