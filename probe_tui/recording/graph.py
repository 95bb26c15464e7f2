"""Finds where gradients enter and leave a call in the autograd graph, without adding to it.

Module backward hooks would add nodes. Those forbid in-place ops on the outputs, and change the order in
which gradients are summed, and so their last bits.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

Node = Any
Edge = tuple[Any, int]  # a node and which of its results is meant; for a leaf, the tensor's id and 0


class GradientSlot(NamedTuple):
    """A tensor of a call, whose gradient is wanted."""

    path: str
    shape: torch.Size | None = None  # set if the gradient comes in the shape of the tensor's base


def next_node_number() -> int:
    """Nodes are numbered as they are made, which tells a call's own from earlier ones."""
    return int(torch._C._autograd._get_sequence_nr())


def backward_pass() -> int:
    """The running backward pass's number, or -1."""
    return int(torch._C._current_graph_task_id())


def input_edges(tensors: Mapping[str, Tensor]) -> dict[Edge, GradientSlot]:
    """Taken before the call, which may change its inputs in place. A repeated tensor counts once."""
    edges: dict[Edge, GradientSlot] = {}
    for path, tensor in tensors.items():
        if edge := _edge(tensor):
            edges.setdefault(edge, GradientSlot(path))
    for path, tensor in tensors.items():
        if edge := _base_edge(tensor):
            edges.setdefault(edge, GradientSlot(path, tensor.shape))
    return edges


def output_edges(tensors: Mapping[str, Tensor], first_node: int) -> list[tuple[Edge, GradientSlot]]:
    edges = []
    for path, tensor in tensors.items():
        base = _base_edge(tensor)
        if base and _is_own(base[0], first_node):
            edges.append((base, GradientSlot(path, tensor.shape)))
        elif (edge := _edge(tensor)) and not isinstance(edge[0], int):
            edges.append((edge, GradientSlot(path)))
    return edges


def exits(
    outputs: Iterable[Edge], inputs: Mapping[Edge, GradientSlot], first_node: int
) -> dict[Node, list[tuple[int, GradientSlot]]]:
    """The call's nodes that hand a gradient to one of its inputs, and which of their results that is."""
    found: dict[Node, list[tuple[int, GradientSlot]]] = {}
    waiting = list(dict.fromkeys(node for node, _ in outputs if inputs and _is_own(node, first_node)))
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        for position, (earlier, result) in enumerate(node.next_functions):
            if earlier is None:
                continue
            is_leaf = type(earlier).__name__ == "AccumulateGrad"
            if slot := inputs.get((id(earlier.variable) if is_leaf else earlier, result)):
                found.setdefault(node, []).append((position, slot))
            elif not is_leaf and earlier not in seen and _is_own(earlier, first_node):
                seen.add(earlier)
                waiting.append(earlier)
    return found


def _is_own(node: Node, first_node: int) -> bool:
    return not isinstance(node, int) and bool(node._sequence_nr() >= first_node)


def _edge(tensor: Tensor) -> Edge | None:
    if not tensor.requires_grad:
        return None
    try:
        node = tensor.grad_fn
    except RuntimeError:  # a view that autograd can no longer follow, and the run need not use
        return None
    return (id(tensor), 0) if node is None else (node, tensor.output_nr)


def _base_edge(tensor: Tensor) -> Edge | None:
    """Changing a view in place sends its gradient straight to its base. Linear returns such a view."""
    base = tensor._base
    if base is None or not tensor.requires_grad or tensor.is_nested or tensor.layout != torch.strided:
        return None
    is_whole = base.numel() == tensor.numel() and base.dtype == tensor.dtype
    return _edge(base) if is_whole and base.is_contiguous() and tensor.is_contiguous() else None
