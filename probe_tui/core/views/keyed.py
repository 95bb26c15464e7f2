"""Tables whose rows are joined by key, since their order is that of a hash map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probe_tui.core.views.operations import gather
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray


@dataclass
class KeyJoin:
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
    """The rows of one side's table whose keys all sides have."""

    array: ArrayRef
    join: KeyJoin
    side: int

    def resolve(self) -> LazyArray:
        array, keys = self.array.resolve(), self.join.keys[self.side]
        if array.shape[:1] != keys.shape:
            raise DumpError(f"the table has {len(keys):,} keys, but its shape is {list(array.shape)}")
        self.join.require_distinct(self.side)
        rows = self.join.rows[self.side]
        gathered = gather(array, rows).resolve()
        gathered.row_keys = keys[rows]
        return gathered
