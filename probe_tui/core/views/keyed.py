"""Tables whose rows are joined by key, since their order is that of a hash map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray, Window
from probe_tui.parsers.model.slots import Slot


@dataclass
class Join:
    """The keys that all sides have, in the first side's file order, so that it is read front to back."""

    sides: tuple[ArrayRef, ...]

    def __getstate__(self) -> dict[str, Any]:
        return {"sides": self.sides}

    @cached_property
    def keys(self) -> list[Array]:
        return [side.resolve().load().reshape(-1) for side in self.sides]

    @property
    def rows(self) -> list[Array]:
        """For each side, the row of each shared key."""
        return self._joined[0]

    def require_distinct(self, side: int) -> None:
        if len(repeated := self._joined[1][side]):
            raise DumpError(f"key {repeated[0]} is in its table twice")

    @cached_property
    def _joined(self) -> tuple[list[Array], list[Array]]:
        """The rows, and each side's repeated keys. Those do no harm where the sides are alike."""
        first, last = self.keys[0], self.keys[-1]
        if np.array_equal(first, last):
            return [np.arange(len(first))] * len(self.sides), [first[:0]] * len(self.sides)
        order = np.argsort(last, kind="stable")
        in_order = np.sort(first), last[order]
        repeated = [keys[1:][np.diff(keys) == 0] for keys in in_order]
        if not len(last):
            return [np.arange(0)] * 2, repeated
        found = order[np.minimum(np.searchsorted(in_order[1], first), len(last) - 1)]
        shared = np.flatnonzero(last[found] == first)
        return [shared, found[shared]], repeated


@dataclass
class KeyedRef(ArrayRef):
    array: ArrayRef
    join: Join
    side: int

    def resolve(self) -> "KeyedRows":
        array, keys = self.array.resolve(), self.join.keys[self.side]
        if array.shape[:1] != keys.shape:
            raise DumpError(f"the table has {len(keys):,} keys, but its shape is {list(array.shape)}")
        self.join.require_distinct(self.side)
        return KeyedRows(array, self.join.rows[self.side], keys)


@dataclass
class KeyedRows(LazyArray):
    table: LazyArray
    rows: Array
    all_keys: Array

    def __post_init__(self) -> None:
        self.shape, self.dtype = (len(self.rows), *self.table.shape[1:]), self.table.dtype

    def keys(self, rows: slice) -> list[int]:
        return list(self.all_keys[self.rows[rows]].tolist())

    @cached_property
    def key_digits(self) -> int:
        return max(len(str(end)) for end in (self.all_keys.min(initial=0), self.all_keys.max(initial=0)))

    def row_of(self, key: int) -> int | None:
        found = np.flatnonzero(self.all_keys[self.rows] == key)
        return int(found[0]) if len(found) else None

    def window(self, index: Window) -> Array:
        rows = self.rows[index[0]]
        first, stop = (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)
        if stop - first <= 4 * len(rows):
            picked: Array = self.table.window((slice(first, stop), *index[1:]))[rows - first]
        else:  # mapped anew each time, so that the pages touched do not stay resident
            picked = self.table.load()[(slice(None), *index[1:])][rows]
        return picked


def keyed_refs(golden: Slot, test: Slot) -> tuple[ArrayRef | None, ArrayRef | None]:
    """Both records' arrays, joined if each that has one also has keys."""
    present = [record for record in (golden, test) if record.array is not None]
    keys = tuple(record.keys for record in present if record.keys is not None)
    if len(keys) != len(present):
        return golden.array, test.array
    join = Join(keys)
    return golden.array and KeyedRef(golden.array, join, 0), test.array and KeyedRef(test.array, join, -1)
