"""What the PyTorch hooks of llama.cpp's model-conversion example print, as a trace of modules."""

import numpy as np

from probe_tui.parsers.layouts.llama_cpp.nodes import Node
from probe_tui.parsers.layouts.llama_cpp.slots import slot_of
from probe_tui.parsers.model.calls import MODULE, ROUNDS_TO_BF16, ROUNDS_TO_FP16, Call
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.slots import Role, Slot

_TELLING_SIZE = 0.5  # from here on, four decimals show whether a number is one of fp16's
_LEAST_TELLING = 32


def hook_trace(nodes: list[Node], source: str) -> tuple[list[Slot], list[Call]]:
    slots: list[Slot] = []
    calls: list[Call] = []
    traits = MODULE | _rounding(nodes)
    for node in nodes:
        name = node.heading.name
        role = Role.INPUT if name.endswith("_in") else Role.OUTPUT
        module = name.removesuffix("_in" if role == Role.INPUT else "_out")
        if not (role == Role.OUTPUT and slots and slots[-1].name == f"{module}_in"):
            calls.append(Call(module, "", module, module, module=module, traits=traits))
        slots.append(slot_of(node, source, len(calls) - 1, role))
    return slots, calls


def _rounding(nodes: list[Node]) -> int:
    """The hooks print f32 whatever the model ran in. Routers and rotary tables may really be in that."""
    values = np.concatenate([np.zeros(0), *(node.array.values for node in nodes if node.array)])
    values = values[np.isfinite(values) & (np.abs(values) > _TELLING_SIZE)]
    values = values[values != np.round(values)]
    for dtype, trait in (("bfloat16", ROUNDS_TO_BF16), ("float16", ROUNDS_TO_FP16)):
        with np.errstate(over="ignore"):
            gaps = np.abs(values.astype(numpy_dtype(dtype)).astype(float) - values)
        if len(values) >= _LEAST_TELLING and np.mean(gaps < 6e-5) > 0.8:
            return trait
    return 0
