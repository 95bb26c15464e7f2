"""What the names of ONNX tensors and nodes tell of the PyTorch model that was exported."""

import re
from collections.abc import Sequence
from functools import lru_cache

from probe_tui.parsers.containers.limits import MAX_NESTING
from probe_tui.parsers.model.graphs import GRAPH_INPUT, Graph, Node
from probe_tui.parsers.model.ops import ONNX_PREFIX

# TorchScript's exporter writes `/blocks.1/mlp/mlp.0/Add_1` for a node, and adds `_output_0` for its tensor.
_SCOPED = re.compile(r"((?:/[^/]+)*)/([A-Z][A-Za-z0-9]*)(?:_\d+)?(?:_output_\d+)?")
_COUNTED = re.compile(r"([a-z_][a-z0-9_]*?)_\d+")  # the dynamo exporter's `linear_5`
_CAST = re.compile(r"(?:^|_)cast(?:_|$)")  # a converter to fp16 adds these
_CHOSEN_NAME = re.compile(r"[\w.]+")
_FEW_RESULTS = 4  # a dump with no more tensors was hardly made by marking all


def scopes_in(name: str) -> tuple[str, ...] | None:
    return _paths(found[1]) if (found := _SCOPED.fullmatch(name)) else None


@lru_cache(maxsize=1024)
def _paths(scope: str) -> tuple[str, ...]:
    """The child of a Sequential repeats its parent's name: `mlp/mlp.0` is `mlp.0`."""
    paths: list[str] = []
    parent = ""
    for part in scope.split("/")[1 : MAX_NESTING + 1]:
        own = part.removeprefix(f"{parent}.") if parent else part
        paths.append(f"{paths[-1]}.{own}" if paths else own)
        parent = part
    return tuple(paths)


def unplaced_node(name: str) -> Node:
    """For a tensor of which only the name is known."""
    if found := _SCOPED.fullmatch(name):
        return Node(ONNX_PREFIX + found[2], (), (name,), _paths(found[1]))
    if _CAST.search(name):
        return Node(f"{ONNX_PREFIX}Cast", (), (name,))
    return Node(found[1] if (found := _COUNTED.fullmatch(name)) and found[1] != "val" else "", (), (name,))


def graph_from_names(fed: Sequence[str], names: Sequence[str]) -> Graph:
    nodes = list(map(unplaced_node, names))
    first = next((at for at, node in enumerate(nodes) if node.scopes is not None), None)
    # A result is given the user's name in place of its scope. Weights have none either, but come first.
    results = [
        name
        for name, node in zip(names[first:], nodes[first:], strict=True)
        if node.scopes is None and _CHOSEN_NAME.fullmatch(name) and not _CAST.search(name)
    ]
    if first is None and len(results) > _FEW_RESULTS:
        results = results[-1:]
    inputs = [Node(GRAPH_INPUT, (), (name,)) for name in fed]
    return Graph([*inputs, *nodes], results, has_edges=False, has_loose_paths=first is not None)
