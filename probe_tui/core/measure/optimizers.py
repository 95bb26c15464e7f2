"""The updates of Adam, AdamW and SGD, as torch defines them."""

from collections.abc import Mapping

import numpy as np

from probe_tui.parsers.model.lazy import Array

Settings = Mapping[str, float]  # by torch's names, with `betas.0` and `betas.1`


def replayed_update(
    settings: Settings, weight: Array, gradient: Array, state: Mapping[str, Array]
) -> Array | None:
    """What is added to the weight. None for settings of another optimizer."""
    gradient = -gradient if settings.get("maximize") else gradient
    decay, is_decoupled = settings.get("weight_decay", 0.0) * weight, settings.get("decoupled_weight_decay")
    if {"lr", "betas.0", "betas.1", "eps"} <= settings.keys():
        direction = _adam(settings, gradient if is_decoupled else gradient + decay, state)
        return -settings["lr"] * (direction + decay if is_decoupled else direction)
    if {"lr", "momentum", "dampening"} <= settings.keys():
        return -settings["lr"] * _sgd(settings, gradient + decay, state)
    return None


def _adam(settings: Settings, gradient: Array, state: Mapping[str, Array]) -> Array:
    first, second, count = settings["betas.0"], settings["betas.1"], state.get("step", 0) + 1
    mean = first * state.get("exp_avg", 0) + (1 - first) * gradient
    square = second * state.get("exp_avg_sq", 0) + (1 - second) * gradient**2
    if settings.get("amsgrad"):
        square = np.maximum(square, state.get("max_exp_avg_sq", 0))
    direction: Array = mean / (1 - first**count) / (np.sqrt(square / (1 - second**count)) + settings["eps"])
    return direction


def _sgd(settings: Settings, gradient: Array, state: Mapping[str, Array]) -> Array:
    momentum, buffer = settings["momentum"], gradient
    if momentum and "momentum_buffer" in state:
        buffer = momentum * state["momentum_buffer"] + (1 - settings["dampening"]) * gradient
    return gradient + momentum * buffer if settings.get("nesterov") else buffer
