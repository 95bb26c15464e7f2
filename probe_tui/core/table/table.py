"""A snapshot of the results: what the judge fills in, and the screen, report and exports show."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from probe_tui.core.table.batch import ArrayPair, Replicas, unpack_arrays
from probe_tui.core.table.columns import STORAGE
from probe_tui.parsers.model.lazy import Array


class Table:
    """`table[column]` is a NumPy array by row number. Text columns hold codes into `words(column)`."""

    def __init__(
        self,
        size: int,
        columns: dict[str, Array],
        words: dict[str, list[str]],
        exact: dict[tuple[int, str], int],
        pages: Sequence[Sequence[bytes]],
    ) -> None:
        self._size = size
        self._columns = columns
        self._words = words
        self._pages = pages
        self.exact = exact
        self.single = False  # one run, which is stored as golden
        self.replayed = False  # golden is each call's float64 result, and test its dumped output
        self.replayed_runs: tuple[str, ...] = ()  # of two, those that were to be replayed
        self.tolerance = ""  # in words, if the user's has replaced the budgets
        self.notes: dict[int, str] = {}  # what the judge has to add about a row

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, name: str) -> Array:
        if name in self._columns:
            return self._columns[name]
        dtype, fill = STORAGE[name]
        return np.broadcast_to(np.asarray(fill, dtype), self._size)

    def __setitem__(self, name: str, column: Array) -> None:
        self._columns[name] = column

    def __contains__(self, name: str) -> bool:
        """Whether anything was ever written to a column."""
        return name in self._columns

    def words(self, name: str) -> list[str]:
        return self._words[name]

    def text(self, name: str, row: int) -> str:
        word: str = self._words[name][self[name][row]]
        return word

    def map_text(self, name: str, function: Callable[[str], Any], dtype: type = bool) -> Array:
        """A function of a text column, called once for each distinct text."""
        codes = self[name].copy()  # first, since a running scan adds words before the codes that use them
        words = self._words[name][:]
        mapped: Array = np.fromiter(map(function, words), dtype, len(words))[codes]
        return mapped

    def arrays(self, row: int) -> ArrayPair:
        """The ways to a row's golden and test values, where the dump holds any."""
        golden, test = unpack_arrays(self._pages[self["block"][row]], int(self["place"][row]))
        return Replicas.pick(golden, self["copy"][row]), Replicas.pick(test, self["copy"][row])

    @cached_property
    def order(self) -> Array:
        """All row numbers in cause order: by step, then place in the step, then rank."""
        keys = [self[name] for name in ("rank", "place", "stage", "step")]
        return np.lexsort([key for key in keys if key.size and key.min() < key.max()] or keys)

    @cached_property
    def position(self) -> Array:
        """Each row's index in `order`."""
        position = np.empty(self._size, np.int64)
        position[self.order] = np.arange(self._size)
        return position

    def in_order(self, mask: Array) -> Array:
        """The numbers of the chosen rows, in cause order."""
        chosen: Array = self.order[mask[self.order]]
        return chosen

    def block_span(self, row: int) -> tuple[int, int]:
        """The first row of a row's block, and the row after its last."""
        blocks = self["block"]
        return row - int(self["place"][row]), int(np.searchsorted(blocks, blocks[row], "right"))

    def rows_of_call(self, call: int, near: int) -> Array:
        """`near` is any row of the same block."""
        start, stop = self.block_span(near)
        return start + np.flatnonzero((self["call"][start:stop] == call) & (call >= 0))
