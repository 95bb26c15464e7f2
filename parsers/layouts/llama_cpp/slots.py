"""A printed tensor as a slot."""

import numpy as np

from probe_tui.parsers.layouts.llama_cpp.nodes import Node
from probe_tui.parsers.model.lazy import MemoryArray
from probe_tui.parsers.model.slots import Role, Slot, Stats, nonfinite_bits

CATEGORY = "forward"
_DTYPES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    **{f"i{n}": f"int{n}" for n in (8, 16, 32, 64)},
}


def slot_of(node: Node, source: str, call: int, role: Role = Role.OUTPUT) -> Slot:
    key = "output.0" if role == Role.OUTPUT else "input.0"
    slot = Slot(node.heading.name, CATEGORY, source, key, call=call, role=role, line=node.line)
    slot.dtype, slot.problem = _DTYPES.get(node.heading.type, node.heading.type), node.problem
    if node.array is not None:
        slot.array, slot.shape = node.array, node.array.shape
    if node.array is not None and node.total is not None:
        slot.stats = Stats(
            mean=node.total / max(node.array.size, 1), nonfinite=nonfinite_bits(node.total, node.total)
        )
    return slot


def token_slot(tokens: list[int], source: str, call: int) -> Slot:
    shape = (len(tokens),)
    array = MemoryArray(np.array(tokens, np.int32))
    return Slot("inp_tokens", CATEGORY, source, "input.0", shape, "int32", call, Role.INPUT, array=array)
