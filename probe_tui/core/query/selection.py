"""Which rows are shown, and in what order."""

from dataclasses import dataclass, field

import numpy as np

from probe_tui.core.query.cells import STORED_TEXTS, cells, is_text, numbers
from probe_tui.core.query.filter import Filter
from probe_tui.core.query.scope import Scope as Scope
from probe_tui.core.table.columns import ENUMS
from probe_tui.core.table.table import Table
from probe_tui.parsers.files import natural_key
from probe_tui.parsers.model.lazy import Array


@dataclass(frozen=True)
class Selection:
    scope: Scope = field(default_factory=Scope)
    filter: Filter = field(default_factory=Filter)
    failing_only: bool = False
    sort: str | None = None  # None is cause order
    descending: bool = False

    @property
    def is_narrowed(self) -> bool:
        return bool(self.filter.tests) or self.failing_only

    def rows(self, table: Table) -> Array:
        mask = self.scope.mask(table) & self.filter.mask(table)
        if self.failing_only:
            mask &= table.failing
        rows = table.in_order(mask)
        if self.sort is None:
            return rows[::-1] if self.descending else rows
        keys = _sort_keys(table, self.sort, rows)
        # NaN sorts last either way, and ties stay in cause order.
        ordered: Array = rows[np.argsort(-keys if self.descending else keys, kind="stable")]
        return ordered


def _sort_keys(table: Table, column: str, rows: Array) -> Array:
    if column in ENUMS or not is_text(column):
        return numbers(table, column, rows)
    if column in STORED_TEXTS:
        texts = table.column(column).take(rows).compacted()
        codes, words = texts.codes, texts.values
    else:
        known: dict[str, int] = {}
        codes = np.array([known.setdefault(text, len(known)) for text in cells(table, column, rows)], int)
        words = list(known)
    ranks = np.empty(len(words))
    ranks[sorted(range(len(words)), key=lambda index: natural_key(words[index]))] = np.arange(len(words))
    if "" in words:
        ranks[words.index("")] = np.nan
    keys: Array = ranks[codes]
    return keys


def next_in_order(table: Table, rows: Array, current: int | None, backwards: bool = False) -> int | None:
    """The one of `rows`, which are in cause order, that follows or precedes `current`. It wraps around."""
    if not len(rows):
        return None
    if current is None:
        return int(rows[-1 if backwards else 0])
    index = np.searchsorted(table.position[rows], table.position[current], "left" if backwards else "right")
    return int(rows[(index - backwards) % len(rows)])


def neighbour(table: Table, row: int, axis: str, direction: int) -> int | None:
    """The same tensor on the nearest rank or step in a direction."""
    along, across = (table.rank, table.step) if axis == "rank" else (table.step, table.rank)
    mask = np.logical_and.reduce([c == c[row] for c in (table.name.codes, table.category.codes, across)])
    distance = (along - along[row]) * direction
    rows = np.flatnonzero(mask & (distance > 0))
    return int(rows[distance[rows].argmin()]) if len(rows) else None


Identity = tuple[int, int, str, str]


def identity(table: Table, row: int) -> Identity:
    """What a row is known by in another scan, which numbers its rows differently."""
    return (
        int(table.step[row]),
        int(table.rank[row]),
        table.category[row],
        table.name[row],
    )


def find_row(table: Table, wanted: Identity) -> int | None:
    rows = np.flatnonzero(Scope(*wanted[:3]).mask(table) & table.name.map(wanted[3].__eq__))
    return int(rows[0]) if len(rows) else None
