"""What is known of an op from its name, such as `Tensor.add_` or `Distributed.all_reduce`."""

from functools import cache

from probe_tui.parsers.model.calls import COLLECTIVE, HOUSEKEEPING, UNSCALES, UPDATES

LEFTOVER_EXCUSE = "it may hold uninitialised memory"
PLATFORM_EXCUSE = "a port may use another dtype, device or layout"

_CASTS = frozenset(("to", "float", "half", "bfloat16", "double", "type", "typeas", "astype", "cast"))
_MOVES = frozenset(("cpu", "cuda", "npu", "contiguous", "detach"))
_COLLECTIVE_PRIMITIVES = frozenset(("allreduce", "allgather", "reducescatter", "broadcast", "alltoall"))
_UPDATING = frozenset(("add_", "sub_", "addcdiv_", "__iadd__", "__isub__"))
_UNINITIALISED = frozenset(("empty", "emptylike", "emptystrided", "emptywithformat", "newempty"))
# These only write to their first argument, which until then may be leftover memory.
_OVERWRITING = (
    frozenset(
        ("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "__setitem__", "recv", "irecv")
    )
    | frozenset(
        ("all_gather", "all_gather_into_tensor", "_all_gather_base", "all_to_all", "all_to_all_single")
    )
    | frozenset(("reduce_scatter", "reduce_scatter_tensor", "_reduce_scatter_base", "scatter_object_list"))
)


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


@cache
def _leftover_slots(op: str) -> tuple[str, ...]:
    if api_signature(op) in _UNINITIALISED:
        return ("output.",)
    if op.startswith("Init."):
        return ("input.0.", "kwargs.tensor.")
    last = op.rpartition(".")[2]
    if last == "__setitem__":
        return ("input.0.", "output.")
    return ("input.0.", "kwargs.out.") if last in _OVERWRITING else ("kwargs.out.",)


def may_hold_leftovers(op: str, key: str) -> bool:
    """Whether that slot of a forward call may hold uninitialised memory."""
    return f"{key}.".startswith(_leftover_slots(op))
