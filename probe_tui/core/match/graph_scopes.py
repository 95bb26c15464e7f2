"""Which nodes of an exported graph belong to each call of a module."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

from probe_tui.parsers.model.graphs import GRAPH_INPUT, Graph

_CALL_NUMBER = re.compile(r"_\d+$")


def exact_paths(graph: Graph, known: set[str]) -> dict[str, str]:
    """For each of the graph's paths, the one among `known` that it stands for, if that is another."""
    by_last: dict[str, list[str]] = defaultdict(list)
    for path in known:
        by_last[path.rpartition(".")[2]].append(path)

    @cache
    def child(parent: str, own: str) -> str:
        start = f"{parent}." * bool(parent)
        for name in (own, _CALL_NUMBER.sub("", own)):
            if start + name in known:
                return start + name
            inside = [
                path
                for path in by_last[name.rpartition(".")[2]]
                if path.startswith(start)
                and path.endswith(f".{name}")
                and path.rpartition(f".{name}")[0] not in known
            ]
            if len(inside) == 1:
                return inside[0]
        return start + own

    exact = {"": ""}
    for node in graph.nodes if graph.has_loose_paths else ():
        for outer, path in pairwise(("", *(node.scopes or ()))):
            exact[path] = child(exact[outer], path.removeprefix(f"{outer}.") if outer else path)
    return exact


class Scopes:
    """Nodes are known by their places in the graph. `paths` renames its modules."""

    def __init__(self, graph: Graph, paths: Mapping[str, str]) -> None:
        self.graph, nodes = graph, graph.nodes
        self._maker = {name: at for at, node in enumerate(nodes) for name in node.outputs}
        self._users: dict[str, list[int]] = defaultdict(list)
        self.stretches: dict[str, list[list[int]]] = defaultdict(list)  # by path: its unbroken runs of nodes
        before: set[str] = set()
        for at, node in enumerate(nodes):
            for name in node.inputs:
                self._users[name].append(at)
            if node.scopes is not None:
                inside = dict.fromkeys(paths.get(path, path) for path in node.scopes)
                for path in inside:
                    self.stretches[path] += [] if path in before else [[]]
                    self.stretches[path][-1].append(at)
                before = set(inside)

    def calls(self, path: str, count: int) -> list[list[int]]:
        """The nodes of each of a module's `count` calls. None, if they cannot be told apart."""
        stretches = self.stretches.get(path, [])
        nodes = [at for stretch in stretches for at in stretch]
        if len(stretches) == count or not nodes:
            return stretches
        # Calls that follow each other at once have no border, but they repeat the same ops.
        ops, length = [self.graph.nodes[at].op for at in nodes], len(nodes) // count
        if ops != ops[:length] * count:
            return []
        return [nodes[at : at + length] for at in range(0, len(nodes), length)]

    def leaving(self, call: Sequence[int]) -> list[str]:
        """The tensors that a call may have returned, the latest first."""
        nodes, inside = self.graph.nodes, self._with_unplaced(call)
        made = [name for at in sorted(inside, reverse=True) for name in nodes[at].outputs]
        if not self.graph.has_edges:
            return made
        results = set(self.graph.results)
        return [name for name in made if name in results or not inside.issuperset(self._users[name])]

    def after(self, call: Sequence[int]) -> list[str]:
        """What nodes without a scope made of its tensors. An optimiser writes such nodes, on either side."""
        nodes = self.graph.nodes
        if not self.graph.has_edges:
            following = range(call[-1] + 1, len(nodes))
            end = next((at for at in following if nodes[at].scopes is not None), len(nodes))
            return [name for node in nodes[call[-1] + 1 : end] for name in node.outputs]
        found = list(self._unplaced_from(self.leaving(call), forwards=True))
        return [name for at in found for name in nodes[at].outputs]

    def entering(self, call: Sequence[int]) -> list[str]:
        """The tensors that a call may have been given, as they are used."""
        nodes, inside = self.graph.nodes, self._with_unplaced(call)
        used = [name for at in sorted(inside) for name in nodes[at].inputs if self._maker[name] not in inside]
        earlier = (name for at in self._unplaced_from(used, forwards=False) for name in nodes[at].inputs)
        return list(dict.fromkeys((*used, *earlier)))

    def fed(self) -> list[str]:
        return [node.outputs[0] for node in self.graph.nodes if node.op == GRAPH_INPUT]

    def _with_unplaced(self, call: Sequence[int]) -> set[int]:
        between = range(call[0], call[-1])
        return {*call, *(at for at in between if self.graph.nodes[at].scopes is None)}

    def _unplaced_from(self, names: Iterable[str], forwards: bool) -> Iterator[int]:
        """The nodes without a scope that use or make these tensors, and so on."""
        waiting, seen = list(names), set()
        for name in waiting:
            for at in self._users[name] if forwards else [self._maker[name]]:
                if at not in seen and (node := self.graph.nodes[at]).scopes is None:
                    seen.add(at)
                    waiting += node.outputs if forwards else node.inputs
                    yield at
