"""Changes to what single layers compute. Each layer keeps its class and its path."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def split_sums(model: nn.Module) -> None:
    """Sum over the inputs in two halves, as another kernel might."""

    def linear(layer: nn.Linear, x: Tensor) -> Tensor:
        (x0, x1), (w0, w1) = x.chunk(2, -1), layer.weight.chunk(2, 1)
        return functional.linear(x0, w0, layer.bias) + functional.linear(x1, w1)

    def convolution(layer: nn.Conv2d, x: Tensor) -> Tensor:
        (x0, x1), (w0, w1) = x.chunk(2, 1), layer.weight.chunk(2, 1)
        convolve = partial(functional.conv2d, stride=layer.stride, padding=layer.padding)
        return convolve(x0, w0, layer.bias) + convolve(x1, w1)

    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.forward = partial(linear if isinstance(layer, nn.Linear) else convolution, layer)


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, factor: float) -> Tensor:
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * context.factor, None


def plant(layer: nn.Module, phase: str, factor: float, is_active: Callable[[], bool]) -> None:
    """Scale the layer's output, or in the backward phase the gradient of its input."""
    healthy = layer.forward

    def forward(x: Tensor) -> Tensor:
        if not is_active():
            return healthy(x)
        return healthy(x) * factor if phase == "forward" else healthy(ScaledGradient.apply(x, factor))

    layer.forward = forward
