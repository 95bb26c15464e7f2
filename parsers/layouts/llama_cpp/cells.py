"""Moves a node's printed cells to where PyTorch has those values."""

from dataclasses import replace

import numpy as np

from probe_tui.parsers.ggml.architectures import source_rows
from probe_tui.parsers.layouts.llama_cpp.nodes import Node
from probe_tui.parsers.model.lazy import Array, PrintedArray, Shape

_PRINTING = 1e-3  # more than four decimals can do to the length of a pair


def deinterleaved(node: Node, by_heads: Node | None) -> Node:
    """`by_heads` is the same tensor, reshaped. Without it, no cell's place is known."""
    if (array := node.array) is None:
        return node
    size = by_heads.heading.shape[-1] if by_heads else 0
    if not size or size % 2 or array.shape[-1] % size:
        return replace(node, array=replace(array, places=array.places[:0], values=array.values[:0]))
    return replace(node, array=_moved(array, array.shape, source_rows(array.places, size)))


def heads_first(node: Node) -> Node:
    if (array := node.array) is None or not array.size or node.heading.shape[0] != 1:
        return node
    _, tokens, heads, size = node.heading.shape
    token, head, column = np.unravel_index(array.places, (tokens, heads, size))
    return replace(node, array=_moved(array, (heads, tokens, size), (head * tokens + token) * size + column))


def widened(node: Node, shape: Shape) -> Node:
    """Logits that lack the last columns of those with this shape. Their sum then tells nothing."""
    if (array := node.array) is None or not array.size or shape[-1:] <= array.shape[-1:]:
        return node
    row, column = np.divmod(array.places, array.shape[-1])
    return replace(
        node, array=_moved(array, (*array.shape[:-1], shape[-1]), row * shape[-1] + column), total=None
    )


def rotates_neighbours(before: PrintedArray, after: PrintedArray) -> bool:
    """A rotation keeps the length of each pair. It may be scaled, but then all are alike."""
    if before.shape != after.shape or not np.array_equal(before.places, after.places) or not before.size:
        return False
    first = np.flatnonzero(before.places[:-1] % before.shape[-1] == 0)
    with np.errstate(all="ignore"):
        old, new = (np.hypot(array.values[first], array.values[first + 1]) for array in (before, after))
        return bool(np.all(np.abs(new - old * new.sum() / old.sum()) < _PRINTING * (1 + new)))


def _moved(array: PrintedArray, shape: Shape, places: Array) -> PrintedArray:
    order = np.argsort(places)
    return replace(array, shape=shape, places=places[order], values=array.values[order])
