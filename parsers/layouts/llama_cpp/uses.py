"""Which node of a pass applies which weight, from the sources that each node names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from probe_tui.parsers.ggml.names import EMBEDDING, HEAD
from probe_tui.parsers.layouts.llama_cpp.nodes import Node, source_names

_NORMS = frozenset(("RMS_NORM", "NORM"))
_LAYER_RESULT = re.compile(r"l_out-([0-9]{1,6})")


class Use(NamedTuple):
    """A weight, with the nodes before and after it. A layer's result stands as a use of `blk.N`."""

    weight: str
    input: Node | None
    output: Node


class Links:
    """Names repeat, so a source is the latest node of its name."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._latest: dict[str, Node] = {}
        self._sources: dict[int, Node] = {}  # by a node's line
        self._users: dict[tuple[int, str], Node] = {}  # by that and the user's op
        for node in nodes:
            for source in filter(None, map(self._latest.get, source_names(node.heading))):
                self._sources.setdefault(node.line, source)
                self._users.setdefault((source.line, node.heading.op), node)
            self._latest[node.heading.name] = node

    def source(self, node: Node) -> Node | None:
        """The first that is a node, and no weight or input."""
        return self._sources.get(node.line)

    def user(self, node: Node, op: str) -> Node | None:
        return self._users.get((node.line, op))

    def uses(self) -> Iterator[Use]:
        for node in self._nodes:
            weights = [
                name.removesuffix(".weight")
                for name in source_names(node.heading)
                if name.endswith(".weight")
            ]
            if weights and (use := self._use(weights[0], node)):
                yield use
            if (layer := _LAYER_RESULT.fullmatch(node.heading.name)) and self._latest[layer[0]] is node:
                yield Use(f"blk.{layer[1]}", None, node)

    def _use(self, weight: str, node: Node) -> Use | None:
        biased, given = self.user(node, "ADD"), self.source(node)
        output = biased if biased and f"{weight}.bias" in source_names(biased.heading) else node
        match node.heading.op:
            case "GET_ROWS":
                return Use(weight, None, output)
            case "MUL_MAT":
                return Use(HEAD if weight == EMBEDDING else weight, given, output)
            case "MUL":  # a norm's weight is applied after the norm itself
                return Use(
                    weight, self.source(given) if given and given.heading.op in _NORMS else None, output
                )
        return None
