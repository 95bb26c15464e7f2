"""What is known of an op from its name, such as `Tensor.add_` or `Distributed.all_reduce`."""

import re
from functools import cache

from probe_tui.parsers.model.calls import CLIPS, COLLECTIVE, HOUSEKEEPING, MASKS, OPTIMIZES, UNSCALES, UPDATES

LEFTOVER_EXCUSE = "it may hold uninitialised memory"
ADDRESS_EXCUSE = "it holds an address or a random seed"
PLATFORM_EXCUSE = "a port may use another dtype, device or layout"
ONNX_PREFIX = "ONNX."

# The torch op that treats an error as each of these does. The others are named alike, or nothing special.
_LIKE_TORCH = {
    ONNX_PREFIX + name: torch_name
    for torch_name, names in {
        "convolution": "Conv ConvTranspose FusedConv",
        "addmm": "Gemm FusedGemm",
        "matmul": "FusedMatMul",
        "sum": "ReduceSum",
        "mean": "ReduceMean AveragePool GlobalAveragePool",
        "add": "Sum",
        "select": "Slice Gather GatherElements GatherND Where",
        "logsumexp": "ReduceLogSumExp SoftmaxCrossEntropyLoss",
        "amax": "ReduceMax ReduceMin NonMaxSuppression",
        "maximum": "Max Min",
        "gt": "Greater GreaterOrEqual Less LessOrEqual Sign Floor Ceil Round QuantizeLinear",
        "gelu": "Elu Selu Celu",
        "layer_norm": "LayerNormalization SkipLayerNormalization",
        "rnn": "If Loop Scan",  # many ops
    }.items()
    for name in names.split()
}
_FILLING = frozenset(("Where", "ConstantOfShape", "Expand", "Trilu", "Pad"))
_CASTS = frozenset(("to", "float", "half", "bfloat16", "double", "type", "typeas", "astype", "cast"))
_MOVES = frozenset(("cpu", "cuda", "npu", "contiguous", "detach"))
_COLLECTIVE_PRIMITIVES = frozenset(("allreduce", "allgather", "reducescatter", "broadcast", "alltoall"))
_UPDATING = frozenset(("add_", "sub_", "addcdiv_", "__iadd__", "__isub__"))
_OPTIMIZER_FILE = re.compile(r"(?:^|/)(?:(?:torch|torch_npu|mindspore/\w+)/optim|apex/optimizers)/")
_CLIPPING_FILE = "torch/nn/utils/clip_grad.py"
_UNINITIALISED = frozenset(("empty", "emptylike", "emptystrided", "emptywithformat", "newempty"))
# These only write to their first argument, which until then may be leftover memory.
_OVERWRITING = frozenset(("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_"))
# The position and the keyword of the buffer into which a collective receives, on every rank.
_RECEIVING = {
    **dict.fromkeys(("recv", "irecv", "scatter"), (0, "tensor")),
    **dict.fromkeys(("all_gather_into_tensor", "_all_gather_base"), (0, "output_tensor")),
    **dict.fromkeys(("reduce_scatter", "reduce_scatter_tensor", "_reduce_scatter_base"), (0, "output")),
    "all_gather": (0, "tensor_list"),
    "all_to_all": (0, "output_tensor_list"),
    "all_to_all_single": (0, "output"),
    "scatter_object_list": (0, "scatter_object_output_list"),
    "gather": (1, "gather_list"),
}
# Fused attention hands the seed and offset of its dropout to its backward op. Without dropout they are
# never set, and on an Ascend device they may be host addresses.
_SEEDS = {
    **dict.fromkeys(
        ("npu_fusion_attention", "npu_fusion_attention_v2", "npu_fusion_attention_v3"),
        ("output.4", "output.5"),
    ),
    **dict.fromkeys(
        ("npu_fusion_attention_grad", "npu_fusion_attention_grad_v2", "npu_fusion_attention_grad_v3"),
        ("kwargs.seed", "kwargs.offset"),
    ),
    "_scaled_dot_product_flash_attention": ("output.6", "output.7"),
    "_scaled_dot_product_cudnn_attention": ("output.6", "output.7"),
    "_scaled_dot_product_efficient_attention": ("output.2", "output.3"),
    "_scaled_dot_product_flash_attention_backward": ("input.12", "input.13"),
    "_scaled_dot_product_cudnn_attention_backward": ("input.6", "input.7"),
    "_scaled_dot_product_efficient_attention_backward": ("input.7", "input.8"),
    "data_ptr": ("output", "output.0"),
}


@cache
def describe_api(op: str) -> tuple[str, int]:
    """Its signature and traits. `Tensor.__add__` and `Torch.add` share a signature, so that ports align."""
    signature = op.rpartition(".")[2].replace("_", "").lower()
    if "Distributed." in op or (op.startswith("Primitive.") and signature in _COLLECTIVE_PRIMITIVES):
        return signature, COLLECTIVE
    if op.rpartition(".")[2] in _UPDATING:
        return signature, UPDATES
    if "unscale" in signature:
        return signature, HOUSEKEEPING | UNSCALES
    return signature, HOUSEKEEPING if signature in _CASTS or signature in _MOVES else 0


@cache
def api_signature(op: str) -> str:
    return describe_api(op)[0]


def like_torch(op: str) -> str:
    """The op by the name under which the judge knows it."""
    return _LIKE_TORCH.get(op, op)


def node_traits(op: str, computed_inputs: int) -> int:
    """Of a node of an exported graph."""
    name = op.removeprefix(ONNX_PREFIX)
    if name in _FILLING or (name == "Add" and computed_inputs == 1):
        return MASKS
    return HOUSEKEEPING if name in ("Cast", "CastLike") else 0


def caller_traits(file: str) -> int:
    """Of a call that code in this file makes itself. A closure's calls are not the optimizer's."""
    return OPTIMIZES if _OPTIMIZER_FILE.search(file) else CLIPS if file.endswith(_CLIPPING_FILE) else 0


@cache
def _leftover_slots(op: str) -> tuple[str, ...]:
    if api_signature(op) in _UNINITIALISED:
        return ("output.",)
    if op.startswith("Init."):
        return ("input.0.", "kwargs.tensor.")
    last = op.rpartition(".")[2]
    if last == "__setitem__":
        return ("input.0.", "output.")
    if "Distributed." in op and last in _RECEIVING:
        position, keyword = _RECEIVING[last]
        return (f"input.{position}.", f"kwargs.{keyword}.")
    return ("input.0.", "kwargs.out.") if last in _OVERWRITING else ("kwargs.out.",)


def slot_excuse(op: str, key: str, is_tensor: bool) -> str:
    """Why that slot of a forward call may differ between healthy runs; empty if it may not."""
    last = op.removesuffix(".default").rpartition(".")[2]
    if key in _SEEDS.get(last, ()):
        return ADDRESS_EXCUSE
    if is_tensor and last == "isend" and key == "output.0":  # some dumps have it, and others do not
        return "it repeats what was sent, which is judged as the input"
    return LEFTOVER_EXCUSE if is_tensor and f"{key}.".startswith(_leftover_slots(op)) else ""
