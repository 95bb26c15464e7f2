"""The kinds of fault and their sizes. Each changes one module, before the dumper hooks the model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import device
import torch
from moderate import MODERATE_FAULTS, OUTPUT_FAULTS, WEIGHT_GRADIENT_FAULTS, Layout
from torch import Tensor, nn
from torch.nn import functional

KERAS_EPS = 1e-3
WEIGHT_FACTOR = 1.25
DROPOUT_RATE = 0.1
FUSED_NORMS = (nn.LayerNorm, nn.BatchNorm2d)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d)
KERNEL_NODES = ("Addmm", "Mm", "Convolution", "NativeLayerNorm", "NativeBatchNorm")


def wrong_eps(norm: Any) -> None:
    norm.eps = KERAS_EPS


def wrong_activation(activation: Any) -> None:
    name = "gelu" if "SiLU" in type(activation).__name__ else "silu"
    # Looked up at the call, because msprobe replaces these functions after the fault is planted.
    activation.forward = lambda values: getattr(functional, name)(values)


def missing_attention_scale(attention: Any) -> None:
    attention.scaling = 1.0


def dropped_mask(attention: Any) -> None:
    forward = attention.forward

    def unmasked(states: Tensor, *_: Any, **options: Any) -> Any:
        keyword = "mask" if "mask" in options else "attention_mask"
        return forward(states, **{**options, keyword: None})

    attention.forward = unmasked


def wrong_padding(convolution: Any) -> None:
    convolution.padding_mode = "reflect"


def wrong_pooling(pool: Any) -> None:
    pool.forward = lambda values: functional.avg_pool2d(values, pool.kernel_size, pool.stride, pool.padding)


def transposed_weight(layer: Any) -> None:
    layer.weight.data = layer.weight.data.transpose(-1, -2).contiguous()


def scaled_weight(layer: Any) -> None:
    layer.weight.data *= WEIGHT_FACTOR


def dropped_bias(layer: Any) -> None:
    """As when a checkpoint's key is not found, and the bias keeps its initial value."""
    layer.bias.data.zero_()


def doubled_bias(layer: Any) -> None:
    """As when both tensor-parallel ranks add it."""
    layer.bias.data *= 2


def extra_op(module: Any) -> None:
    forward = module.forward
    module.forward = lambda *args, **kwargs: forward(*args, **kwargs).clamp(min=0)


def skipped_op(module: Any) -> None:
    module.forward = lambda values: values


def training_mode(module: Any) -> None:
    module.train()
    if isinstance(module, nn.Dropout):
        module.p = DROPOUT_RATE


def wrong_backward(activation: Any) -> None:
    """A custom function with the right values and the derivative of a leaky ReLU."""
    activate = activation.forward

    class FusedActivation(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, values: Tensor) -> Tensor:
            context.save_for_backward(values)
            return activate(values)

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> Tensor:
            return device.aten.leaky_relu_backward(gradient, context.saved_tensors[0], 0.2, False)

    activation.forward = FusedActivation.apply


MODEL_FAULTS: dict[str, Callable[[Any], None]] = {
    fault.__name__: fault
    for fault in (
        wrong_eps,
        wrong_activation,
        missing_attention_scale,
        dropped_mask,
        wrong_padding,
        wrong_pooling,
        transposed_weight,
        scaled_weight,
        dropped_bias,
        doubled_bias,
        extra_op,
        skipped_op,
        training_mode,
        wrong_backward,
    )
}
# A faulty kernel leaves no extra call in the dump: only the result is wrong.
FORWARD_KERNEL_FAULTS = {
    "shifted_output": device.shift_rows,
    "permuted_output": device.interleave_channels,
    "corrupt_row": device.zero_one_row,
    "clipped_output": device.clip_at_half_peak,
    "fp16_overflow": device.overflow_largest,
}
BACKWARD_KERNEL_FAULTS = {
    "scaled_gradient": device.scale_result(0, 2.0),
    "scaled_weight_gradient": device.scale_result(1, 0.5),
}


def plant(kind: str, module: nn.Module, kernels: device.Kernels, head_width: int) -> None:
    def before_forward(*_: Any) -> None:
        kernels.damage_next(device.PRODUCTS, FORWARD_KERNEL_FAULTS[kind])

    def after_forward(*_: Any) -> None:
        kernels.damage_next([device.aten.mul.Tensor], device.double, module.get_parameter("weight"))

    if kind in MODERATE_FAULTS:
        plant_moderate(kind, module, kernels, head_width)
    elif kind in FORWARD_KERNEL_FAULTS:
        module.register_forward_pre_hook(before_forward)
    elif kind == "scaled_gradient" and not isinstance(module, FUSED_NORMS):
        # A norm written out in tensor operations next multiplies by its weight for the input's gradient.
        module.register_forward_hook(after_forward)
    elif kind in BACKWARD_KERNEL_FAULTS:
        # Found by its weight, since a hook on the output is lost if the model then changes that in place.
        kernels.damage_next(
            device.NORM_BACKWARDS, BACKWARD_KERNEL_FAULTS[kind], module.get_parameter("weight")
        )
    else:
        MODEL_FAULTS[kind](module)


def plant_moderate(kind: str, module: Any, kernels: device.Kernels, head_width: int) -> None:
    layout = Layout(isinstance(module, (*CONVOLUTIONS, nn.BatchNorm2d)), head_width)
    of_weight = kind in WEIGHT_GRADIENT_FAULTS
    damage = device.multiply(partial(MODERATE_FAULTS[kind].factors, layout=layout), int(of_weight))

    def before_forward(*_: Any) -> None:
        kernels.damage_next(device.PRODUCTS + device.NORMS, damage)

    def after_forward(_: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, CONVOLUTIONS + FUSED_NORMS):
            targets, size = (device.aten.convolution_backward.default, *device.NORM_BACKWARDS), None
        else:
            # A linear layer's two gradients come from two calls of one kernel.
            targets, size = device.PRODUCTS, (module.weight if of_weight else inputs[0]).shape.numel()
        kernel_node(output).register_prehook(lambda _: kernels.damage_next(targets, damage, size=size))

    if kind in OUTPUT_FAULTS:
        module.register_forward_pre_hook(before_forward)
    else:
        module.register_forward_hook(after_forward)


def kernel_node(output: Tensor) -> Any:
    """The autograd node of the kernel behind a module's output, past any views."""
    node: Any = output.grad_fn
    while not node.name().startswith(KERNEL_NODES):
        node = node.next_functions[0][0]
    return node
