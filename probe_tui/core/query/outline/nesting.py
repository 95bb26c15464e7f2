"""What lies inside what, within one block. Measuring never changes that."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from probe_tui.core.table.table import Table
from probe_tui.parsers.model.calls import MODULE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.lazy import Array

TOP = -1
# A number stays with the word before it: `layers.2` is one level.
_LEVEL = re.compile(r"(?<=\w)[./](?=\w)(?![0-9]+(?:[./]|$))")
_VIEW = re.compile(r"\[| \+ ")  # what follows a name in a port's row
_MOST_LEVELS = 24


class Node(IntEnum):
    BLOCK = 0
    GROUP = 1  # a module of which the dump holds no call
    CALL = 2
    TENSOR = 3


@dataclass(frozen=True)
class Nesting:
    """Arrays by node, except `node_of`. Rows count from the block's first."""

    parent: Array
    kind: Array
    row: Array  # one of its own, which has its name; a group has one of those inside it
    node_of: Array  # by row
    paths: dict[int, str] = field(default_factory=dict)  # of the groups

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes that have a parent, from the deepest up."""
        depth, above = np.zeros(len(self.parent), int), self.parent.copy()
        while len(inner := np.flatnonzero(above >= 0)):
            depth[inner] += 1
            above[inner] = self.parent[above[inner]]
        return [np.flatnonzero(depth == level) for level in range(depth.max(initial=0), 0, -1)]

    def rolled_up(self, values: Array, operation: np.ufunc) -> Array:
        """Each node's value, combined with those of all inside it."""
        total = values.copy()
        for nodes in self.levels:
            operation.at(total, self.parent[nodes], total[nodes])
        return total

    @cached_property
    def first_rows(self) -> Array:
        return self.rolled_up(self.row, np.minimum)

    @cached_property
    def _by_parent(self) -> tuple[Array, Array]:
        order = np.lexsort((self.first_rows, self.parent))
        return order, np.searchsorted(self.parent[order], np.arange(TOP, len(self.parent) + 1))

    def children(self, node: int) -> Array:
        """In cause order."""
        order, starts = self._by_parent
        children: Array = order[starts[node + 1] : starts[node + 2]]
        return children

    def ancestors(self, node: int) -> list[int]:
        path = []
        while (node := int(self.parent[node])) != TOP:
            path.append(node)
        return path


def nest(table: Table, start: int, stop: int) -> Nesting:
    if (table.call[start:stop] >= 0).any():
        return _nest_calls(table, np.arange(start, stop))
    return _nest_names(table.name.take(np.arange(start, stop)).tolist())


def _nest_names(names: list[str]) -> Nesting:
    """`a.b.c` lies inside `a.b`, if that is a tensor too or holds several."""
    prefixes = [
        [name[: level.start()] for level in _LEVEL.finditer(_VIEW.split(name, 1)[0])][:_MOST_LEVELS]
        for name in names
    ]
    inside = Counter(prefix for chain in prefixes for prefix in chain)
    nodes = {name: row for row, name in reversed(list(enumerate(names)))}
    parent, rows, paths = [TOP] * len(names), list(range(len(names))), {}
    for row, chain in enumerate(prefixes):
        node, held = row, 1 + inside[names[row]]
        for prefix in reversed(chain):
            if prefix in nodes:
                parent[node] = nodes[prefix]
                break
            if inside[prefix] > held:
                parent[node] = nodes[prefix] = len(parent)
                node, held, paths[len(parent)] = len(parent), inside[prefix], prefix
                parent.append(TOP)
                rows.append(row)
    kind = np.where(np.arange(len(parent)) < len(names), Node.TENSOR, Node.GROUP)
    return Nesting(np.array(parent), kind, np.array(rows), np.arange(len(names)), paths)


def _nest_calls(table: Table, rows: Array) -> Nesting:
    numbers = np.where(table.call[rows] >= 0, table.call[rows], -2 - np.arange(len(rows)))
    calls, first, call_of, sizes = np.unique(
        numbers, return_index=True, return_inverse=True, return_counts=True
    )
    stated = table.parent[rows[first]]
    parent = np.minimum(np.searchsorted(calls, stated), len(calls) - 1)
    # A call ends after those inside it. Any other link could form a loop.
    parent = np.where((calls[parent] == stated) & (first[parent] > first), parent, TOP)
    paths: dict[int, str] = {}
    if (table.module.is_set[rows[first]] & (parent == TOP)).any():
        parent, first, paths = _adopt(table, rows, parent, first)
    has_calls = np.zeros(len(parent), bool)
    has_calls[parent[parent >= 0]] = True
    # A call's only tensor needs no line of its own.
    leaves = np.flatnonzero((sizes[call_of] > 1) | has_calls[call_of])
    node_of = call_of.copy()
    node_of[leaves] = len(parent) + np.arange(len(leaves))
    kind = np.repeat([Node.CALL, Node.GROUP, Node.TENSOR], [len(calls), len(paths), len(leaves)])
    return Nesting(np.append(parent, call_of[leaves]), kind, np.append(first, leaves), node_of, paths)


def _adopt(table: Table, rows: Array, stated: Array, first: Array) -> tuple[Array, Array, dict[int, str]]:
    """A call that names no parent goes into the module around it. An op gets a group, if there is none."""
    own = rows[first]
    parent, firsts, groups = stated.tolist(), first.tolist(), {}
    paths, backward = table.module.take(own).tolist(), table.gradient[own].tolist()
    traits = table.traits[own] & (MODULE | PARAMETER_GRADIENTS)
    is_op, encloses = (traits == 0).tolist(), (traits == MODULE).tolist()
    later = TOP
    for node in np.argsort(first)[::-1].tolist():
        if parent[node] == TOP and (path := paths[node]):
            around = later
            while around != TOP and not (
                encloses[around]
                and backward[around] == backward[node]
                and (path.startswith(f"{paths[around]}.") or (path == paths[around] and not encloses[node]))
            ):
                around = parent[around]
            if is_op[node] and (around == TOP or paths[around] != path):
                groups[len(parent)] = path
                parent.append(around)
                firsts.append(firsts[node])
                paths.append(path)
                backward.append(backward[node])
                encloses.append(True)
                around = len(parent) - 1
            parent[node] = around
        later = node
    return np.array(parent), np.array(firsts), groups
