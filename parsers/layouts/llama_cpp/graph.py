"""A pass of llama.cpp as a trace of its graph's nodes, which pairs with another log's."""

import re
from collections.abc import Collection

from probe_tui.parsers.ggml.quantisation import ERRORS, error_of_bits
from probe_tui.parsers.layouts.llama_cpp.nodes import Heading, Node, source_names
from probe_tui.parsers.layouts.llama_cpp.slots import slot_of, token_slot
from probe_tui.parsers.model.calls import HOUSEKEEPING, ROUNDS_TO_BF16, ROUNDS_TO_FP16, Call, Site
from probe_tui.parsers.model.slots import HAS_NAN, Slot

_VIEWS = frozenset(("VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"))
_COPIES = frozenset(("CPY", "CONT", "SET_ROWS"))
_UNNAMED = re.compile(r"\b(node|leaf)_[0-9]+")  # their numbers shift between graphs
_LAYER = re.compile(r"(?:-|_l)([0-9]{1,6})\b")
_IN_ATTENTION = re.compile(r"__fattn__|kq|cache_")
_BITS = re.compile(r"[A-Z]*(?:Q|FP)([1-8])")
_QUANTISED_GAIN = 4  # the activations are quantised too, and attention magnifies both errors


class Weights:
    """What the log tells of their types and of the cache's. It does not say which weight has which."""

    def __init__(self, types: Collection[str]) -> None:
        errors = {
            name: ERRORS.get(name) or error_of_bits(int(bits[1]))
            for name in sorted(types)
            if (bits := _BITS.match(name))
        }
        self.coarsest = max(errors, key=errors.__getitem__, default="")
        self.expected_error = _QUANTISED_GAIN * errors.get(self.coarsest, 0.0)
        # Every result says f32, but products and the K/V cache round to 16 bits.
        self.traits = ROUNDS_TO_BF16 if "BF16" in types else ROUNDS_TO_FP16


def graph_trace(
    nodes: list[Node], tokens: list[int], weights: Weights, source: str
) -> tuple[list[Slot], list[Call]]:
    slots: list[Slot] = []
    calls: list[Call] = []
    layer = ""
    is_rotated = any("attn_inp_k_rot" in node.heading.sources for node in nodes)
    for node in nodes:
        heading = node.heading
        if heading.op in _VIEWS and heading.name.endswith(")") and not node.problem:
            continue  # it repeats its source, in a shape that depends on the backend
        if tokens and "inp_tokens" in heading.sources and not calls:
            slots.append(token_slot(tokens, source, 0))
        if found := _LAYER.search(heading.name):
            layer = f"blk.{found[1]}"
        elif not _UNNAMED.match(heading.name) and not heading.name.endswith(")"):
            layer = ""
        slots.append(slot := slot_of(node, source, len(calls)))
        slot.name, slot.expected_error = f"{heading.name} {heading.op}", weights.expected_error
        if "mask" in heading.name and slot.stats and not slot.stats.nonfinite & HAS_NAN:
            slot.excuse = "a mask holds -inf on purpose"
        elif heading.op == "ARGSORT":  # the chosen ones follow, in a node of their own
            slot.excuse = "rounding can swap the experts that were not chosen"
        calls.append(_call(heading, layer, weights.traits, is_rotated))
    return slots, calls


def _call(heading: Heading, layer: str, traits: int, is_rotated: bool) -> Call:
    signature = f"{layer}:{_UNNAMED.sub(heading.op, heading.name)}"
    if _UNNAMED.match(heading.name):
        signature += "".join(_UNNAMED.sub("", name) for name in source_names(heading))
    if is_rotated and _IN_ATTENTION.match(heading.name):  # for a quantised cache, into another basis
        signature += ":rotated"
    if heading.name.endswith(")"):  # a cache has another shape with flash attention, or another context size
        signature += str(heading.shape)
    traits |= HOUSEKEEPING * (heading.op in _COPIES and heading.name.endswith(")"))
    stem = _LAYER.sub("", heading.name).partition(" (")[0]
    key = f"{signature}:{heading.op}"
    return Call(
        f"{heading.name} {heading.op}",
        heading.op,
        signature.replace(" ", ""),
        key,
        module=f"{layer}.{stem}".strip("."),
        site=site_of(heading),
        traits=traits,
    )


def site_of(heading: Heading) -> Site:
    return Site(code=f"{heading.op}({', '.join(heading.sources)})")
