"""What an entry's name says about its call."""

import re
from dataclasses import dataclass
from functools import cache

from probe_tui.parsers.model.slots import COLLECTIVE, HOUSEKEEPING, MODULE, UNSCALES, UPDATES

_MODULE = re.compile(r"(?:Module|Cell)\.(.+)\.(forward|backward|parameters_grad)(?:\.(\d+))?")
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


@dataclass(slots=True)
class Entry:
    op: str
    direction: str  # forward, backward, parameters_grad, or empty in a name of unknown form
    forward_name: str
    signature: str
    traits: int = 0
    module: str = ""  # the path, if the entry is a module's


def parse_entry(name: str) -> Entry:
    if match := _MODULE.fullmatch(name):
        path, _, class_name = match[1].rpartition(".")
        direction, number, stem = match[2], match[3], name[: match.start(2)]
        return Entry(class_name, direction, f"{stem}forward.{number or 0}", f"Module.{path}.", MODULE, path)
    stem, _, direction = name.rpartition(".")
    if direction not in ("forward", "backward"):
        return Entry(name, "", name, name)
    op = stem.rpartition(".")[0]
    signature, traits = _describe_api(op)
    return Entry(op, direction, f"{stem}.forward", signature, traits)


@cache
def _describe_api(op: str) -> tuple[str, int]:
    """`Tensor.__add__`, `Torch.add` and `Primitive.add.Add` share a signature, so that ports align."""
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
    return _describe_api(op)[0]


@cache
def leftover_slots(op: str) -> tuple[str, ...]:
    """The slots of an API that may hold uninitialised memory."""
    if api_signature(op) in _UNINITIALISED:
        return ("output.",)
    if op.startswith("Init."):
        return ("input.0.", "kwargs.tensor.")
    last = op.rpartition(".")[2]
    if last == "__setitem__":
        return ("input.0.", "output.")
    return ("input.0.", "kwargs.out.") if last in _OVERWRITING else ("kwargs.out.",)
