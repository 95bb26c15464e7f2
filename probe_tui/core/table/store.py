"""The growing columns that workers' results are written into. A row keeps its number for good."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from types import MappingProxyType

import numpy as np

from probe_tui.core.table.array_pairs import Page
from probe_tui.core.table.batch import Batch, BlockRows, Update
from probe_tui.core.table.column_types import Stored
from probe_tui.core.table.schema import SCHEMA
from probe_tui.core.table.setup import Setup
from probe_tui.core.table.table import Measurements, TableData, read_only
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array

_FIRST_CAPACITY = 1024
_MOST_GROWTH = 32  # the first blocks may be far larger than the others


class Store:
    def __init__(self) -> None:
        self.size = self.expected_size = 0
        self._capacity = _FIRST_CAPACITY
        self._calls = 0
        self._columns: dict[str, Array] = {}  # a column takes memory only once it is written to
        self._shared_rows: dict[str, int] = {}  # by column: those that a snapshot or a block holds too
        self._words = dict.fromkeys(("name", "test_name"), _Words())  # nearly all names are in both
        self._exact: dict[tuple[int, str], int] = {}
        self._pages: list[tuple[Page, ...]] = []

    def append(self, block: BlockRows) -> int:
        """Add a block's rows, and return the number of the first."""
        start, stop = self.size, self.size + block.size
        if stop > self._capacity:
            # Room that is never written to takes no memory, but copying does take time.
            foreseen = min(self.expected_size * 9 // 8, _MOST_GROWTH * stop) * (self.expected_size != stop)
            self._capacity = max(stop, 2 * self._capacity, foreseen)
            for name in self._columns:
                self._move(name)
        for name in self._columns.keys() - block.matched.columns.keys() - block.measured.columns.keys():
            self._columns[name][start:stop] = SCHEMA[name].default
        self.size = stop
        rows = slice(start, stop)
        for batch in (block.matched, block.measured):
            self._write(rows, start, batch)
            self._exact.update({(start + row, name): n for (row, name), n in batch.exact.items()})
        self._column("block", start)[rows] = len(self._pages)
        self._column("place", start)[rows] = np.arange(block.size)
        for name in block.matched.columns.keys() & {"call", "parent", "forward"} if self._calls else ():
            calls = self._columns[name][rows]
            calls[calls >= 0] += self._calls
        self._calls += block.calls
        self._pages.append(tuple(block.pages))
        self.update(block.updates, start)
        return start

    def update(self, updates: Sequence[Update], first_row: int = 0) -> None:
        for update in updates:
            rows = np.asarray(update.rows) + first_row
            self._write(rows, int(rows.min()), update.batch)
            self._exact.update({(int(rows[row]), name): n for (row, name), n in update.batch.exact.items()})

    def snapshot(self, setup: Setup) -> Measurements:
        """The rows so far. It shares the store's memory, until the store has to change one of them."""
        columns: dict[str, Stored] = {}
        for name, column in self._columns.items():
            rows = read_only(column[: self.size])
            columns[name] = Coded(rows, self._words[name].frozen()) if name in self._words else rows
        self._shared_rows = dict.fromkeys(columns, self.size)
        exact = MappingProxyType(dict(self._exact))
        return Measurements(TableData(self.size, columns, setup, exact, tuple(self._pages)))

    def _write(self, rows: slice | Array, first: int, batch: Batch) -> None:
        for name, values in batch.columns.items():
            if isinstance(values, Coded):
                if name not in self._words:
                    self._words[name] = _Words()
                values = self._words[name].codes_of(values.values, name)[values.codes]
            if isinstance(rows, slice) and len(values) == self._capacity and name not in self._columns:
                # A block that fills the store is not copied, until one of its rows has to change.
                self._columns[name] = np.asarray(values, SCHEMA[name].dtype)
                self._shared_rows[name] = self.size
            else:
                self._column(name, first)[rows] = values

    def _column(self, name: str, first: int) -> Array:
        """For writing to the row `first` and those after it."""
        if name not in self._columns:
            self._columns[name] = np.empty(self._capacity, SCHEMA[name].dtype)
            self._columns[name][: self.size] = SCHEMA[name].default
        elif first < self._shared_rows.get(name, 0):
            self._move(name)
        return self._columns[name]

    def _move(self, name: str) -> None:
        """Into new memory, which leaves the old to the snapshots."""
        old = self._columns[name]
        self._columns[name] = np.empty(self._capacity, old.dtype)
        self._columns[name][: self.size] = old[: self.size]
        self._shared_rows.pop(name, None)


class _Words:
    """The distinct texts of one column or of two, each with its code."""

    def __init__(self) -> None:
        self._codes = defaultdict(count(1).__next__, {"": 0})
        self._frozen: tuple[str, ...] = ()
        self._last: dict[str, tuple[Sequence[str], Array]] = {}  # by column

    def codes_of(self, words: Sequence[str], column: str) -> Array:
        # Steps and ranks often have the same words.
        for known, codes in self._last.values():
            if words is known or words == known:
                return codes
        codes = np.fromiter(map(self._codes.__getitem__, words), np.int32, len(words))
        self._last[column] = words, codes
        return codes

    def frozen(self) -> tuple[str, ...]:
        if len(self._frozen) < len(self._codes):
            self._frozen = tuple(self._codes)
        return self._frozen
