"""Which lines the outline has, given what is folded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from probe_tui.core.query.outline.branches import Branches, branches_of_block, branches_of_table, row_of
from probe_tui.core.query.outline.nesting import TOP, Nesting, Node, nest
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

BLOCKS = -1  # in place of a block: the level whose nodes are the blocks
_LEAST_STRETCH = 3
_KEPT_NESTINGS = 64


class Key(NamedTuple):
    """A line. Blocks and their nodes keep their numbers throughout a scan."""

    block: int  # its first row
    node: int
    is_stretch: bool = False  # this node and the siblings after it, which agree


@dataclass(frozen=True)
class Folds:
    opened: frozenset[Key] = frozenset()  # by the user
    path: frozenset[Key] = frozenset()  # by the last jump, until the next
    target: Key | None = None  # of that jump, which stays in sight

    def is_open(self, key: Key) -> bool:
        return key in self.opened or key in self.path


@dataclass
class Folding:
    """What the outlines of one scan share."""

    folds: Folds | None = None
    nestings: dict[int, Nesting] = field(default_factory=dict)


class Outline:
    """Only the blocks that are open cost anything beyond one pass over the table."""

    def __init__(self, table: Table, chosen: Array, folding: Folding) -> None:
        self.table, self._chosen, self._folding = table, chosen, folding
        self._branches = {BLOCKS: branches_of_table(table, chosen)}
        self._blocks = self._branches[BLOCKS].nesting.node_of
        shown = self._branches[BLOCKS].children(TOP)
        self._root = int(self._blocks[shown[0]]) if len(shown) == 1 else BLOCKS
        self._laid: tuple[Folds, Array] | None = None
        self._first_folds: Folds | None = None
        self._pinned: Folds | None = None

    def branches(self, block: int) -> Branches:
        if block not in self._branches:
            nestings = self._folding.nestings
            if (nesting := nestings.get(block)) is None:
                if len(nestings) > _KEPT_NESTINGS:
                    nestings.clear()
                nesting = nestings[block] = nest(self.table, *self.table.block_span(block))
            self._branches[block] = branches_of_block(self.table, nesting, block, self._chosen)
        return self._branches[block]

    @property
    def folds(self) -> Folds:
        if self._folding.folds is None and self._first_folds is None:
            self._first_folds = Folds(path=frozenset(self._first_path()))
        return self._pinned or self._folding.folds or self._first_folds or Folds()

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """For another thread, whose lines must not change when the user folds one."""
        self._pinned = self.folds
        try:
            yield
        finally:
            self._pinned = None

    @property
    def lines(self) -> Array:
        """A line has its block, node, depth, and the number of siblings that it stands for, or 0."""
        if self._laid is None or self._laid[0] is not self.folds:
            folds = self.folds
            self._laid = folds, np.concatenate([np.zeros((0, 4), int), *self._lay(folds, self._root, TOP, 0)])
        return self._laid[1]

    def key(self, index: int) -> Key:
        block, node, _, members = self.lines[index].tolist()
        return Key(block, node, members > 0)

    def find(self, key: Key) -> int | None:
        block, node, _, members = self.lines.T
        found = np.flatnonzero((node == key.node) & (block == key.block) & ((members > 0) == key.is_stretch))
        return int(found[0]) if len(found) else None

    def members(self, index: int) -> Array:
        """The nodes that a line stands for."""
        block, node, _, members = self.lines[index].tolist()
        if not members:
            return np.array([node])
        siblings = self._siblings(self.folds, block, int(self.branches(block).nesting.parent[node]))
        return siblings[int((siblings == node).argmax()) :][:members]

    def row(self, index: int) -> int:
        """A call's worst result, or the worst row of what has no result of its own."""
        key = self.key(index)
        branches = self.branches(key.block)
        if not key.is_stretch and branches.own[key.node] >= 0:
            return int(branches.own[key.node])
        return int(row_of(branches.totals.score[self.members(index)].max()))

    def first_row(self, index: int) -> int:
        key = self.key(index)
        if key.block == BLOCKS:
            return int(self._blocks[key.node])
        nesting = self.branches(key.block).nesting
        return key.block + int(nesting.first_rows[key.node])

    def can_open(self, key: Key) -> bool:
        return (
            key.is_stretch or key.block == BLOCKS or len(self._siblings(self.folds, key.block, key.node)) > 0
        )

    def toggle(self, key: Key) -> None:
        folds = self.folds
        if folds.is_open(key):
            self._folding.folds = replace(folds, opened=folds.opened - {key}, path=folds.path - {key})
        else:
            self._folding.folds = replace(folds, opened=folds.opened | {key, *self._only_children(key)})

    def parent_line(self, index: int) -> int | None:
        depths = self.lines[: index + 1, 2]
        above = np.flatnonzero(depths < depths[-1])
        return int(above[-1]) if len(above) else None

    def reveal(self, row: int) -> int | None:
        """The line of a row, after unfolding what hides it. None if the row is not among those chosen."""
        if not self._chosen[row]:
            return None
        block = row - int(self.table.place[row])
        branches = self.branches(block)
        node = int(branches.nesting.node_of[row - block])
        above = branches.nesting.ancestors(node)
        if above and branches.own[above[0]] == row and branches.nesting.kind[above[0]] == Node.CALL:
            node = above.pop(0)
        if (index := self.find(target := Key(block, node))) is not None and self._folding.folds is not None:
            return index
        path = [Key(block, ancestor) for ancestor in above]
        path.append(Key(BLOCKS, int(np.searchsorted(self._blocks, block))))
        self._folding.folds = Folds(self.folds.opened, frozenset(path), target)
        return self.find(target)

    def _first_path(self) -> list[Key]:
        first = self._branches[BLOCKS].children(TOP)[:1].tolist()
        return [key for node in first for key in (Key(BLOCKS, node), *self._only_children(Key(BLOCKS, node)))]

    def _inside(self, key: Key) -> tuple[int, int]:
        return (int(self._blocks[key.node]), TOP) if key.block == BLOCKS else (key.block, key.node)

    def _only_children(self, key: Key) -> Iterator[Key]:
        """Opening a node that holds a single module opens that too."""
        while not key.is_stretch:
            block, node = self._inside(key)
            children = self.branches(block).children(node)
            if len(children) != 1 or not len(self.branches(block).children(int(children[0]))):
                return
            yield (key := Key(block, int(children[0])))

    def _siblings(self, folds: Folds, block: int, parent: int) -> Array:
        """The children that are shown, and a copy of a tensor if a jump led there."""
        branches = self.branches(block)
        children = branches.nesting.children(parent)
        is_shown = branches.is_shown[children]
        for key in (folds.target, *folds.path) if block != BLOCKS else ():
            if key and key.block == block and branches.nesting.parent[key.node] == parent:
                is_shown |= (children == key.node) & (branches.own[key.node] >= 0)
        shown: Array = children[is_shown]
        return shown

    def _lay(self, folds: Folds, block: int, parent: int, depth: int) -> Iterator[Array]:
        nodes, branches = self._siblings(folds, block, parent), self.branches(block)
        in_block = [key for key in folds.opened | folds.path if key.block == block]
        is_open = np.isin(nodes, [key.node for key in in_block if not key.is_stretch])
        is_quiet = (branches.totals.failing[nodes] == 0) & bool(branches.totals.failing[nodes].any())
        is_quiet &= ~np.isin(
            nodes, [key.node for key in (*folds.path, folds.target) if key and key.block == block]
        )
        members = _stretches(is_quiet, branches.nesting.kind[nodes] == Node.TENSOR)
        heads = np.flatnonzero(members)
        opened = heads[np.isin(nodes[heads], [key.node for key in in_block if key.is_stretch])]
        is_inside, is_unfolded = (_covered(starts, members[starts], len(nodes)) for starts in (heads, opened))

        # Each node has room for the line of the stretch that it starts, and then for its own.
        lines = np.zeros((len(nodes), 2, 4), int)
        lines[..., 0], lines[..., 1], lines[..., 2] = block, nodes[:, None], depth
        lines[:, 0, 3] = members
        lines[:, 1, 2] += is_unfolded
        is_drawn = np.stack([members > 0, ~is_inside | is_unfolded], axis=1)
        done = 0
        for at in np.flatnonzero(is_open & is_drawn[:, 1]).tolist():
            yield lines[done : at + 1][is_drawn[done : at + 1]]
            yield from self._lay(folds, *self._inside(Key(block, int(nodes[at]))), int(lines[at, 1, 2]) + 1)
            done = at + 1
        yield lines[done:][is_drawn[done:]]


def _stretches(is_quiet: Array, kinds: Array) -> Array:
    """The length of each stretch of quiet nodes of one kind, at its first; 0 elsewhere."""
    starts = np.flatnonzero(np.diff(is_quiet * (1 + kinds), prepend=-1))
    lengths = np.diff(starts, append=len(is_quiet))
    members = np.zeros(len(is_quiet), int)
    members[starts] = lengths * (is_quiet[starts] & (lengths >= _LEAST_STRETCH))
    return members


def _covered(starts: Array, lengths: Array, size: int) -> Array:
    edges = np.bincount(starts, minlength=size + 1) - np.bincount(starts + lengths, minlength=size + 1)
    covered: Array = np.cumsum(edges)[:size] > 0
    return covered
