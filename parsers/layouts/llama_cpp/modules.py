"""A pass of llama.cpp as the modules of the PyTorch model that it was converted from.

A node that applies a weight stands for that weight's module, in any architecture.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.ggml import architectures
from probe_tui.parsers.ggml.names import EMBEDDING, HEAD, weights_of
from probe_tui.parsers.ggml.package import HOW_TO_INSTALL, gguf_package
from probe_tui.parsers.layouts.llama_cpp import cells
from probe_tui.parsers.layouts.llama_cpp.graph import Weights, site_of
from probe_tui.parsers.layouts.llama_cpp.nodes import Node
from probe_tui.parsers.layouts.llama_cpp.slots import slot_of, token_slot
from probe_tui.parsers.layouts.llama_cpp.uses import Links, Use
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.calls import MODULE, Call, Calls
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.notices import FirstLineNotice, first_of
from probe_tui.parsers.model.slots import Role, Slot, Slots

_LAYER_PATH = re.compile(r".*?\.([0-9]{1,6})(?=\.)")
_ROTATED = re.compile(r"\.attn_[qk]$")
_HEAD_NORM = re.compile(r"\.attn_[qk]_norm$")
# These classes rotate neighbouring values in PyTorch too, so their converters leave the rows alone.
_ROTATES_NEIGHBOURS = re.compile(r"Cohere|Glm|Llama4|Ernie4|Helium|GPTJ|CodeGen|DeepseekV")


class _Module(NamedTuple):
    """What the reference shows of one."""

    path: str
    kind: str = ""  # its class, which the hooks do not print
    shape: Shape = ()  # of its output


@dataclass
class AsModules:
    """A `Block.restore`."""

    nodes: list[Node]
    tokens: list[int]
    weights: Weights
    architecture: str  # only a log with --verbose names it
    source: str
    batches: int

    def __call__(self, block: Block, reference: Block) -> tuple[Block, Block]:
        if not (theirs := _modules_of(reference.as_modules or reference)):
            return block, reference
        if self.batches > 1:
            problem = f"the prompt went in as {self.batches} batches; give llama.cpp a larger -b and -ub"
            return replace(
                block, slots=damaged_file(self.source, self.source, problem), calls=Calls.of([])
            ), reference
        links = Links(self.nodes)
        uses = list(links.uses())
        modules = self._by_weight(uses, theirs)
        kinds = {module.kind for module in theirs.values()}
        is_interleaved = self._is_interleaved(links, kinds)
        is_trimmed = self.architecture in architectures.TRIMMED_VOCABULARY or "Gemma3RMSNorm" in kinds
        slots: list[Slot] = []
        calls: list[Call] = []
        notes = {}
        for use in uses:
            module, heading = modules.get(use.weight, _Module(use.weight)), use.output.heading
            given, made = use.input, _result(use, module, links)
            if made and is_interleaved and _ROTATED.search(use.weight):
                made = cells.deinterleaved(made, links.user(made, "RESHAPE"))
                notes[heading.name] = "interleaving undone"
            elif made and is_trimmed and use.weight == HEAD:
                made = cells.widened(made, module.shape)
            elif _HEAD_NORM.search(use.weight):
                given, made = (node and _with_heads_as_in(module, node) for node in (given, made))
            slots += self._slots(use, given, made, len(calls))
            traits = MODULE | self.weights.traits
            calls.append(
                Call(
                    heading.name,
                    heading.op,
                    module.path,
                    module=module.path,
                    site=site_of(heading),
                    traits=traits,
                )
            )
            if outer := _enclosing(use, module, theirs):
                slots += self._slots(use, None, made, len(calls))
                calls.append(replace(calls[-1], signature=outer, module=outer))
        shown = {slot.line for slot in slots}
        damaged = (slot for slot in block.slots if slot.problem and slot.line not in shown)
        slots += [replace(slot, call=-1, role=Role.NONE, key=None) for slot in damaged]
        notices = list(self._notices([use.weight for use in uses if use.weight not in modules], bool(notes)))
        trace = replace(block, slots=Slots.of(slots), calls=Calls.of(calls), notes=notes)
        return replace(block, as_modules=trace, notices=notices), reference

    def _slots(self, use: Use, given: Node | None, made: Node | None, call: int) -> Iterator[Slot]:
        if use.weight == EMBEDDING and self.tokens:
            yield token_slot(self.tokens, self.source, call)
        for node, role in ((given, Role.INPUT), (made, Role.OUTPUT)):
            if node:
                yield replace(
                    slot_of(node, self.source, call, role), expected_error=self.weights.expected_error
                )

    def _notices(self, unplaced: list[str], is_interleaved: bool) -> Iterator[str]:
        if unplaced and gguf_package() is None:
            yield FirstLineNotice(f"finding the module of {first_of(unplaced)} {HOW_TO_INSTALL}")
        if self.architecture and self.architecture not in architectures.KNOWN:
            yield architectures.unknown_notice(self.architecture)
        elif is_interleaved and not self.architecture:
            yield "q and k are taken to be interleaved, as in Llama; --verbose would name the architecture"

    def _by_weight(self, uses: list[Use], theirs: dict[str, _Module]) -> dict[str, _Module]:
        """The module of each weight and layer."""
        found = weights_of(theirs, {use.weight for use in uses}, self.architecture)
        layers = {
            f"blk.{layer[1]}": _Module(layer[0])
            for layer in filter(None, map(_LAYER_PATH.match, found or theirs))
        }
        return layers | {weight: theirs[path] for path, weight in reversed(found.items())}

    def _is_interleaved(self, links: Links, kinds: set[str]) -> bool:
        """The converter interleaves q and k so that llama.cpp can rotate neighbours, which the log shows."""
        if self.architecture in architectures.KNOWN:
            return self.architecture in architectures.INTERLEAVED
        if any(map(_ROTATES_NEIGHBOURS.match, kinds)):
            return False
        for node in self.nodes:
            if node.heading.op == "ROPE" and node.array and (before := links.source(node)) and before.array:
                return cells.rotates_neighbours(before.array, node.array)
        return any(kind.startswith(("Llama", "Mistral")) for kind in kinds)  # it was filtered, or cut early


def _modules_of(trace: Block) -> dict[str, _Module]:
    calls, slots = trace.calls, trace.slots
    outputs = np.flatnonzero((slots.role == Role.OUTPUT) & (slots.call >= 0))[::-1]
    shapes = dict(zip(slots.call[outputs].tolist(), slots.shape.take(outputs).tolist(), strict=True))
    return {
        calls.module[call]: _Module(calls.module[call], calls.op[call], shapes.get(call) or ())
        for call in np.flatnonzero(calls.have(MODULE) & (calls.forward < 0)).tolist()
    }


def _enclosing(use: Use, module: _Module, theirs: dict[str, _Module]) -> str:
    """The attention or MLP whose result this is too, so that what it does unseen can be blamed on it."""
    outer = module.path.rpartition(".")[0]
    is_last = use.weight.endswith((".attn_output", ".ffn_down"))
    return outer if is_last and outer in theirs and outer.endswith((".self_attn", ".attn", ".mlp")) else ""


def _result(use: Use, module: _Module, links: Links) -> Node | None:
    """Some embeddings scale their result themselves. Without the class, neither node can be trusted."""
    if use.weight == EMBEDDING and (scaled := links.user(use.output, "SCALE")):
        return scaled if "Scaled" in module.kind else use.output if module.kind else None
    return use.output


def _with_heads_as_in(module: _Module, node: Node) -> Node:
    """Gemma 3 moves the heads before the tokens, and only then normalises them."""
    _, tokens, heads, size = node.heading.shape
    is_moved = module.shape == (1, heads, tokens, size) and (
        tokens != heads or module.kind == "Gemma3RMSNorm"
    )
    return cells.heads_first(node) if is_moved else node
