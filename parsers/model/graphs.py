"""An exported model as a graph of named tensors, of which a dump may hold any part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from probe_tui.parsers.model.calls import Call, Calls
from probe_tui.parsers.model.ops import node_traits
from probe_tui.parsers.model.slots import Role, Slot, Slots

GRAPH_INPUT = "input"  # the op of a node that stands for what the graph is fed

Edges = Mapping[str, Sequence[str]]  # the tensors from which each is made


class Node(NamedTuple):
    op: str
    inputs: tuple[str, ...]  # less weights and constants
    outputs: tuple[str, ...]
    # The paths of the modules in which it ran, from the outermost inwards. None where nothing tells.
    scopes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]  # in an order of execution
    results: Sequence[str]  # what the model returns
    has_edges: bool  # otherwise all of it is guessed from the names in a dump
    # Its paths may lack a container that was never called, and end in `_1` for a module's second call.
    has_loose_paths: bool = False
    traits: int = 0  # of all its calls: 16-bit weights tell that it rounds, whatever its results' dtype

    @property
    def names_modules(self) -> bool:
        return any(node.scopes for node in self.nodes)

    def edges(self, held: set[str]) -> Edges:
        """For the tensors whose inputs are all held. A part of them would hide error that went in."""
        fed = {node.outputs[0] for node in self.nodes if node.op == GRAPH_INPUT} - held
        inputs = (
            (node, [name for name in dict.fromkeys(node.inputs) if name not in fed]) for node in self.nodes
        )
        return {name: used for node, used in inputs if held.issuperset(used) for name in node.outputs}


def graph_trace(graph: Graph, tensors: Mapping[str, Slot], edges: Edges) -> tuple[Slots, Calls]:
    """A call for each tensor, so that it pairs by its name whatever node made it."""
    calls: list[Call] = []
    slots: list[Slot] = []
    made = [(name, node) for node in graph.nodes for name in node.outputs if name in tensors]
    numbers = {name: number for number, (name, _) in enumerate(made)}
    for call, (name, node) in enumerate(made):
        module = node.scopes[-1] if node.scopes else ""
        calls.append(Call(name, node.op, name, name, module=module))
        calls[-1].traits = node_traits(node.op, len(node.inputs)) | graph.traits
        for at, used in enumerate(edges.get(name, ())):
            key = f"input.{at}"
            slots.append(replace(tensors[used], name=f"{name}.{key}", key=key, call=call, role=Role.INPUT))
            slots[-1].tensor = numbers[used]
        slots.append(replace(tensors[name], key="output.0", call=call, role=Role.OUTPUT, tensor=call))
    return Slots.of(slots), Calls.of(calls)
