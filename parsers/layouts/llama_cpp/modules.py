"""A pass of llama.cpp as the modules of the PyTorch model that it was converted from.

A node that applies a weight stands for that weight's module, in any architecture.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from probe_tui.parsers.ggml import architectures
from probe_tui.parsers.ggml.names import EMBEDDING, HEAD, weights_of
from probe_tui.parsers.ggml.package import HOW_TO_INSTALL, gguf_package
from probe_tui.parsers.layouts.llama_cpp.graph import Weights
from probe_tui.parsers.layouts.llama_cpp.nodes import Node
from probe_tui.parsers.layouts.llama_cpp.slots import slot_of, token_slot
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, Call, Calls, Site
from probe_tui.parsers.model.lazy import Array, PrintedArray, Shape
from probe_tui.parsers.model.notices import FirstLineNotice, first_of
from probe_tui.parsers.model.slots import Role, Slot, Slots

_APPLYING = frozenset(("MUL_MAT", "MUL", "GET_ROWS"))
_NORMS = frozenset(("RMS_NORM", "NORM"))
_LAYER_RESULT = re.compile(r"l_out-([0-9]{1,6})")
_LAYER_PATH = re.compile(r".*?\.([0-9]{1,6})(?=\.)")
_ROTATED = re.compile(r"\.attn_[qk]$")
_HEAD_NORM = re.compile(r"\.attn_[qk]_norm$")
_COPY = re.compile(r"^[^#]*#|#[0-9]+$")  # a tensor that went to another device is `CUDA0#name#0`
# These classes rotate neighbouring values in PyTorch too, so their converters leave the rows alone.
_ROTATES_NEIGHBOURS = re.compile(r"Cohere|Glm|Llama4|Ernie4|Helium|GPTJ|CodeGen|Deepseek")
_PRINTING = 1e-3  # what four decimals can do to the length of a pair


@dataclass
class _Use:
    """A weight, with the nodes before and after it. A layer's result has the name `blk.N`."""

    weight: str
    input: Node | None
    output: Node


@dataclass
class AsModules:
    """A `Block.restore`."""

    nodes: list[Node]
    tokens: list[int]
    weights: Weights
    architecture: str
    source: str
    _sources: dict[int, list[Node | None]] = field(default_factory=dict, init=False)  # by a node's line
    _users: dict[int, list[Node]] = field(default_factory=dict, init=False)

    def __call__(self, block: Block, reference: Block) -> tuple[Block, Block]:
        theirs = (reference.as_modules or reference).calls
        is_module = np.flatnonzero(theirs.have(MODULE) & (theirs.forward < 0))
        classes = dict(
            zip(theirs.module.take(is_module).tolist(), theirs.op.take(is_module).tolist(), strict=True)
        )
        if not classes:
            return block, reference
        self._link()
        uses = list(self._uses())
        paths = self._paths(uses, classes)
        shapes = _output_shapes(reference.as_modules or reference)
        is_interleaved = self._is_interleaved(classes)
        slots: list[Slot] = []
        calls: list[Call] = []
        notes = {}
        for use in uses:
            path = paths.get(use.weight, use.weight)
            output = self._output(use, classes.get(path, ""), is_interleaved, notes)
            start = len(slots)
            if use.weight == EMBEDDING and self.tokens:
                slots.append(token_slot(self.tokens, self.source, len(calls)))
            elif use.input:
                slots.append(slot_of(use.input, self.source, len(calls), Role.INPUT))
            if output:
                slots.append(slot_of(output, self.source, len(calls)))
            if _HEAD_NORM.search(use.weight):
                slots[start:] = [
                    _as_shaped(slot, shapes.get(path), classes.get(path, "")) for slot in slots[start:]
                ]
            heading = use.output.heading
            site = Site(code=f"{heading.op}({', '.join(heading.sources)})")
            calls.append(
                Call(
                    heading.name,
                    heading.op,
                    path,
                    module=path,
                    site=site,
                    traits=MODULE | self.weights.traits,
                )
            )
        for slot in slots:
            slot.expected_error = self.weights.expected_error
        shown = {slot.line for slot in slots}
        slots += [
            replace(s, call=-1, role=Role.NONE, key=None)
            for s in block.slots
            if s.problem and s.line not in shown
        ]
        notices = list(self._notices([use.weight for use in uses if use.weight not in paths], bool(notes)))
        modules = replace(block, slots=Slots.of(slots), calls=Calls.of(calls), notes=notes)
        return replace(block, as_modules=modules, notices=notices), reference

    def _notices(self, unplaced: list[str], is_interleaved: bool) -> Iterator[str]:
        if unplaced and gguf_package() is None:
            yield FirstLineNotice(f"finding the module of {first_of(unplaced)} {HOW_TO_INSTALL}")
        if self.architecture and self.architecture not in architectures.KNOWN:
            yield architectures.unknown_notice(self.architecture)
        elif is_interleaved and not self.architecture:
            yield "q and k are taken to be interleaved, as in Llama; a log with --verbose names its architecture"

    def _link(self) -> None:
        """Names repeat. A source is the latest node of its name."""
        latest: dict[str, Node] = {}
        self._users = {node.line: [] for node in self.nodes}
        for node in self.nodes:
            self._sources[node.line] = [latest.get(_COPY.sub("", name)) for name in node.heading.sources]
            for source in filter(None, self._sources[node.line]):
                self._users[source.line].append(node)
            latest[node.heading.name] = node

    def _user(self, node: Node, op: str) -> Node | None:
        return next((user for user in self._users[node.line] if user.heading.op == op), None)

    def _uses(self) -> Iterator[_Use]:
        latest = {node.heading.name: node for node in self.nodes}
        for node in self.nodes:
            name, _, op, sources, _ = node.heading
            named = [_COPY.sub("", source) for source in sources]
            weight = next((it.removesuffix(".weight") for it in named if it.endswith(".weight")), "")
            if weight and op in _APPLYING:
                given = next(filter(None, self._sources[node.line]), None)
                if op == "MUL":  # the weight of a norm comes after the norm itself
                    is_norm = given and given.heading.op in _NORMS
                    given = next(iter(self._sources[given.line]), None) if given and is_norm else None
                biased = self._user(node, "ADD")
                has_bias = biased and any(f"{weight}.bias" in source for source in biased.heading.sources)
                weight = HEAD if weight == EMBEDDING and op == "MUL_MAT" else weight
                yield _Use(
                    weight, None if op == "GET_ROWS" else given, biased if biased and has_bias else node
                )
            if (layer := _LAYER_RESULT.fullmatch(name)) and latest[name] is node:
                yield _Use(f"blk.{layer[1]}", None, node)

    def _paths(self, uses: list[_Use], classes: dict[str, str]) -> dict[str, str]:
        """The module of each weight and layer."""
        found = weights_of(classes, {use.weight for use in uses}, self.architecture)
        paths = {weight: module for module, weight in reversed(found.items())}
        return paths | {
            f"blk.{layer[1]}": layer[0] for module in found if (layer := _LAYER_PATH.match(module))
        }

    def _is_interleaved(self, classes: dict[str, str]) -> bool:
        if self.architecture in architectures.KNOWN:
            return self.architecture in architectures.INTERLEAVED
        if any(map(_ROTATES_NEIGHBOURS.match, classes.values())):
            return False
        ropes = ((self._sources[node.line][:1], node) for node in self.nodes if node.heading.op == "ROPE")
        first = next(
            ((it[0].array, node.array) for it, node in ropes if it and it[0] and it[0].array and node.array),
            None,
        )
        return first is not None and _rotates_neighbours(*first)

    def _output(
        self, use: _Use, module_class: str, is_interleaved: bool, notes: dict[str, str]
    ) -> Node | None:
        """As the module gives it. None if that takes its class to tell, which the hooks do not print."""
        node = use.output
        if use.weight == EMBEDDING and (scaled := self._user(node, "SCALE")):
            return scaled if "Scaled" in module_class else node if module_class else None
        if is_interleaved and _ROTATED.search(use.weight) and node.array:
            heads = self._user(node, "RESHAPE")
            size = heads.heading.shape[-1] if heads else 0
            if not size or size % 2 or node.array.shape[-1] % size:  # the log ends here, or was filtered
                return replace(
                    node, array=replace(node.array, places=node.array.places[:0], values=np.zeros(0))
                )
            notes[node.heading.name] = "interleaving undone"
            return replace(node, array=_moved(node.array, architectures.source_rows(node.array.places, size)))
        return node


def _output_shapes(trace: Block) -> dict[str, Shape | None]:
    rows = np.flatnonzero((trace.slots.role == Role.OUTPUT) & ~trace.slots.gradient)[::-1]
    modules = trace.calls.module.take(trace.slots.call[rows])
    return dict(zip(modules.tolist(), trace.slots.shape.take(rows).tolist(), strict=True))


def _as_shaped(slot: Slot, shape: Shape | None, module_class: str) -> Slot:
    """Gemma 3 moves the heads before the tokens, and only then normalises them."""
    if not (slot.array and (array := slot.array.printed)) or len(array.shape) != 3:
        return slot
    tokens, heads, size = array.shape
    if shape != (1, heads, tokens, size) or (tokens == heads and not module_class.startswith("Gemma3RMS")):
        return slot
    token, head, column = np.unravel_index(array.places, array.shape)
    moved = _moved(array, (head * tokens + token) * size + column)
    return replace(slot, array=replace(moved, shape=shape), shape=shape)


def _moved(array: PrintedArray, places: Array) -> PrintedArray:
    order = np.argsort(places)
    return replace(array, places=places[order], values=array.values[order])


def _rotates_neighbours(before: PrintedArray, after: PrintedArray) -> bool:
    """A rotation keeps the length of each pair. It may be scaled, but then all are alike."""
    if before.shape != after.shape or not np.array_equal(before.places, after.places) or not before.size:
        return False
    first = np.flatnonzero(before.places[:-1] % before.shape[-1] == 0)
    with np.errstate(all="ignore"):
        old, new = (np.hypot(array.values[first], array.values[first + 1]) for array in (before, after))
        return bool(np.all(np.abs(new - old * new.sum() / old.sum()) < _PRINTING * (1 + new)))
