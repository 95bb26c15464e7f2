"""Another device's kernels, imitated below the level at which any dumper records.

Everything here calls `aten` operators, because msprobe would record tensor methods as calls of the model.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
Damage = Callable[[Any], Any]

PRODUCTS = (aten.addmm.default, aten.mm.default, aten.convolution.default)
NORMS = (aten.native_layer_norm.default, aten.native_batch_norm.default)
NORM_BACKWARDS = (aten.native_layer_norm_backward.default, aten.native_batch_norm_backward.default)
GROUPS_POSITION = 8
# For each product, the axis that it sums over in each factor, by argument position.
SUMMED_AXES = {
    aten.mm.default: {0: 1, 1: 0},
    aten.addmm.default: {1: 1, 2: 0},
    aten.bmm.default: {0: 2, 1: 1},
    aten.convolution.default: {0: 1, 1: 1},
}


class Kernels(TorchDispatchMode):
    """Can sum products in reverse order, and damage the result of one kernel."""

    def __init__(self, reverse_sums: bool) -> None:
        super().__init__()
        self.reverse_sums = reverse_sums
        self.targets: Collection[Any] = ()
        self.damage: Damage = lambda result: result
        self.operand: Tensor | None = None
        self.size: int | None = None

    def damage_next(
        self, targets: Collection[Any], damage: Damage, operand: Tensor | None = None, size: int | None = None
    ) -> None:
        """With an operand, only a call that is given that very tensor counts. With a size, only one whose
        result has that many elements."""
        self.targets, self.damage, self.operand, self.size = targets, damage, operand, size

    def is_target(self, func: Any, args: Any, result: Any) -> bool:
        return (
            func in self.targets
            and (self.operand is None or any(arg is self.operand for arg in args))
            and (self.size is None or math.prod(result.shape) == self.size)
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Reversing the channels of a grouped convolution would swap its groups.
        grouped = func is aten.convolution.default and args[GROUPS_POSITION] > 1
        if self.reverse_sums and not grouped and (axes := SUMMED_AXES.get(func)):
            args = [aten.flip(arg, [axes[at]]) if at in axes else arg for at, arg in enumerate(args)]
        result = func(*args, **(kwargs or {}))
        if self.is_target(func, args, result):
            self.targets = ()
            return self.damage(result)
        return result


def peak(values: Tensor) -> float:
    return aten.item(aten.max(aten.abs(values)))


def shift_rows(values: Tensor) -> Tensor:
    """Off by one token, or by one row of pixels."""
    return aten.roll(values, [1], [-2])


def interleave_channels(values: Tensor) -> Tensor:
    """Even channels first, then odd ones: the two layouts of rotary embeddings."""
    count = values.shape[1]
    return aten.index_select(values, 1, aten.cat([aten.arange(0, count, 2), aten.arange(1, count, 2)]))


def zero_one_row(values: Tensor) -> Tensor:
    return aten.index_fill(values, -2, aten.arange(3, 4), 0)


def clip_at_half_peak(values: Tensor) -> Tensor:
    limit = peak(values) / 2
    return aten.clamp(values, -limit, limit)


def overflow_largest(values: Tensor) -> Tensor:
    """As if scaled only after an fp16 accumulator, which whatever exceeds half the peak overflows."""
    too_large = aten.gt(aten.abs(values), peak(values) / 2)
    return aten.where(too_large, aten.mul(values, math.inf), values)


def double(values: Tensor) -> Tensor:
    return aten.mul(values, 2.0)


def multiply(factors: Callable[[tuple[int, ...]], Any], position: int) -> Damage:
    """By a NumPy array made for the result's shape. The position picks one of several results."""

    def damage(result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(damage(part) if at == position else part for at, part in enumerate(result))
        return aten.mul_(result, torch.from_numpy(factors(tuple(result.shape))))

    return damage


def scale_result(position: int, factor: float) -> Damage:
    return lambda results: tuple(
        aten.mul(result, factor) if at == position else result for at, result in enumerate(results)
    )
