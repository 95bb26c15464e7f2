"""The growing columns that workers' results are written into. A row keeps its number for good."""

import numpy as np

from probe_tui.core.table.batch import Batch, Part, Update
from probe_tui.core.table.columns import STORAGE, TEXTS
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

_FIRST_CAPACITY = 1024
_MOST_GROWTH = 32  # the first blocks may be far larger than the others


class Store:
    def __init__(self) -> None:
        self.size = self.expected_size = 0
        self._capacity = _FIRST_CAPACITY
        self._calls = 0
        self._columns: dict[str, Array] = {}  # a column takes memory only once it is written to
        self._words: dict[str, list[str]] = {name: [""] for name in TEXTS}
        self._codes: dict[str, dict[str, int]] = {name: {"": 0} for name in TEXTS}
        self._last: dict[str, tuple[list[str], Array]] = {}
        self._exact: dict[tuple[int, str], int] = {}
        self._pages: list[list[bytes]] = []

    def append(self, part: Part) -> int:
        """Add a block's rows, and return the number of the first."""
        start, stop = self.size, self.size + part.batch.size
        if stop > self._capacity:
            # Room that is never written to takes no memory, but copying does take time.
            foreseen = min(self.expected_size * 9 // 8, _MOST_GROWTH * stop)
            self._grow(max(stop, 2 * self._capacity, foreseen))
        for name in self._columns.keys() - part.batch.columns.keys():
            self._columns[name][start:stop] = STORAGE[name][1]
        self.size = stop
        rows = slice(start, stop)
        self._write(rows, part.batch)
        self._exact.update({(start + row, name): n for (row, name), n in part.batch.exact.items()})
        self._column("block")[rows] = len(self._pages)
        self._column("place")[rows] = np.arange(part.batch.size)
        for name in ("call", "parent", "forward"):
            if name in part.batch.columns:
                calls = self._columns[name][rows]
                calls[calls >= 0] += self._calls
        self._calls += part.calls
        self._pages.append(part.pages)
        return start

    def update(self, update: Update, first_row: int = 0) -> None:
        rows = np.asarray(update.rows) + first_row
        self._write(rows, update.batch)
        self._exact.update({(int(rows[row]), name): n for (row, name), n in update.batch.exact.items()})

    def snapshot(self) -> Table:
        """The rows so far. It shares memory with the store, and later rows do not show in it."""
        columns = {name: column[: self.size] for name, column in self._columns.items()}
        return Table(self.size, columns, self._words, self._exact, self._pages)

    def _grow(self, capacity: int) -> None:
        self._capacity = capacity
        for name, old in self._columns.items():
            self._columns[name] = np.empty(capacity, old.dtype)
            self._columns[name][: self.size] = old[: self.size]

    def _column(self, name: str) -> Array:
        if name not in self._columns:
            dtype, fill = STORAGE[name]
            self._columns[name] = np.empty(self._capacity, dtype)
            self._columns[name][: self.size] = fill
        return self._columns[name]

    def _write(self, rows: slice | Array, batch: Batch) -> None:
        for name, values in batch.columns.items():
            if name in TEXTS:
                values = self._recode(name, batch.words[name])[values]
            self._column(name)[rows] = values

    def _recode(self, name: str, words: list[str]) -> Array:
        codes = self._codes[name]
        # Steps and ranks often have the same words.
        last_words, last_codes = self._last.get(name, (None, None))
        if last_codes is not None and (words is last_words or words == last_words):
            return last_codes
        fresh = [word for word in words if word not in codes]
        codes.update(zip(fresh, range(len(codes), len(codes) + len(fresh)), strict=True))
        self._words[name] += fresh
        recoded = np.fromiter(map(codes.__getitem__, words), np.int32, len(words))
        self._last[name] = words, recoded
        return recoded
