"""Where the user has been: bookmarks, and the places that jumps have left."""

from collections import deque
from typing import NamedTuple

import numpy as np

from probe_tui.core.query.selection import Identity, Selection, find_row, identity
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

_MOST_JUMPS = 100


class Spot(NamedTuple):
    """A row that can be found again after the dumps were read anew."""

    identity: Identity
    row: int

    @classmethod
    def of(cls, table: Table, row: int) -> "Spot":
        return cls(identity(table, row), row)

    def find(self, table: Table) -> int | None:
        is_there = self.row < len(table) and identity(table, self.row) == self.identity
        return self.row if is_there else find_row(table, self.identity)


class Place(NamedTuple):
    spot: Spot
    selection: Selection
    view: str


class Trail:
    def __init__(self) -> None:
        self.jumps: deque[Place] = deque(maxlen=_MOST_JUMPS)
        self._bookmarks: tuple[Spot, ...] = ()  # replaced, never changed, since another thread filters by it

    def note_jump(self, table: Table, row: int, selection: Selection, view: str) -> None:
        self.jumps.append(Place(Spot.of(table, row), selection, view))

    def bookmarks(self, table: Table) -> list[int]:
        """Their rows, the latest last."""
        return [row for spot in self._bookmarks if (row := spot.find(table)) is not None]

    def is_bookmarked(self, table: Table) -> Array:
        mask = np.zeros(len(table), bool)
        mask[self.bookmarks(table)] = True
        return mask

    def toggle_bookmark(self, table: Table, row: int) -> bool:
        """Whether the row now has one."""
        others = tuple(spot for spot in self._bookmarks if spot.find(table) != row)
        is_new = len(others) == len(self._bookmarks)
        self._bookmarks = (*others, Spot.of(table, row)) if is_new else others
        return is_new
