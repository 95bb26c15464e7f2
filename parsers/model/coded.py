"""A column of Python values, stored as an integer a row and a list of what the integers stand for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic, TypeVar

import numpy as np

from probe_tui.parsers.model.lazy import Array

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True, eq=False)
class Coded(Generic[T]):
    """Row `i` holds `values[codes[i]]`. Code 0 is for the blank value, such as "" or None."""

    codes: Array
    values: Sequence[T]

    @classmethod
    def of(cls, items: Iterable[T], blank: T) -> "Coded[T]":
        """Equal items get one code."""
        code_of = defaultdict(count(1).__next__, {blank: 0})
        return cls(np.fromiter(map(code_of.__getitem__, items), np.int32), list(code_of))

    @classmethod
    def listed(cls, items: Sequence[T], blank: T) -> "Coded[T]":
        """Each item but the blank gets a code of its own. For items that are rarely equal."""
        values = [item for item in items if item is not blank]
        if len(values) == len(items):
            return cls(np.arange(1, len(items) + 1, dtype=np.int32), [blank, *values])
        is_set = np.array([item is not blank for item in items]) if values else np.zeros(len(items), bool)
        return cls(np.cumsum(is_set, dtype=np.int32) * is_set, [blank, *values])

    @classmethod
    def sparse(cls, items: Mapping[int, T], size: int, blank: T) -> "Coded[T]":
        """From the rows that are not blank."""
        codes = np.zeros(size, np.int32)
        codes[list(items)] = np.arange(1, len(items) + 1)
        return cls(codes, [blank, *items.values()])

    @classmethod
    def repeated(cls, value: T, size: int, blank: T) -> "Coded[T]":
        if value == blank:
            return cls(np.zeros(size, np.int32), [blank])
        return cls(np.ones(size, np.int32), [blank, value])

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> T:
        value: T = self.values[self.codes[row]]
        return value

    @property
    def is_set(self) -> Array:
        """The rows that are not blank."""
        return self.codes.astype(bool)

    def tolist(self) -> list[T]:
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def map(self, function: Callable[[T], Any], dtype: type = bool) -> Array:
        """A function of each row, called once for each value."""
        mapped: Array = np.fromiter(map(function, self.values), dtype, len(self.values))[self.codes]
        return mapped

    def converted(self, function: Callable[[T], U]) -> "Coded[U]":
        """Another column, made from each value. The blank must give the new blank."""
        blank, *results = map(function, self.values)
        return Coded.of([blank, *results], blank).take(self.codes)

    def take(self, rows: Array) -> "Coded[T]":
        """The row -1 is blank."""
        return Coded(take(self.codes, rows, 0), self.values)

    def where(self, chosen: Array, other: "Coded[T]") -> "Coded[T]":
        """This column in the chosen rows, and the other in the rest."""
        if chosen.all():
            return self
        ours, theirs = self._side_by_side(other)
        return Coded(np.where(chosen, self.codes, theirs), ours)

    def followed_by(self, other: "Coded[T]") -> "Coded[T]":
        values, theirs = self._side_by_side(other)
        return Coded(np.concatenate([self.codes, theirs]), values)

    def blanked(self, rows: Array) -> "Coded[T]":
        """`rows` is a mask."""
        return Coded(self.codes * ~rows, self.values)

    def compacted(self) -> "Coded[T]":
        """Without the values that no row holds."""
        used = np.zeros(len(self.values), bool)
        used[self.codes] = used[0] = True
        if used.all():
            return self
        values = list(map(self.values.__getitem__, np.flatnonzero(used).tolist()))
        return Coded((np.cumsum(used, dtype=np.int32) - 1)[self.codes], values)

    def _side_by_side(self, other: "Coded[T]") -> tuple[Sequence[T], Array]:
        """The values of both columns, and the other's codes into them."""
        if other.values is self.values or len(other.values) == 1:
            return self.values, other.codes
        return [*self.values, *other.values[1:]], (other.codes + (len(self.values) - 1)) * other.is_set


def take(column: Array, rows: Array, blank: Any) -> Array:
    """`column[rows]`, in which the row -1 is blank."""
    taken: Array
    if not len(column):
        taken = np.empty((len(rows), *column.shape[1:]), column.dtype)
    else:  # indexing is slow for rows of several numbers, and `take` would fill out a column of defaults
        taken = column[rows] if column.ndim == 1 else column.take(rows, axis=0)
    taken[(rows < 0).nonzero()] = blank
    return taken


def shared_codes(first: Coded[T], second: Coded[T]) -> tuple[Array, Array]:
    """Codes that are equal wherever the values are, within either column and between them."""
    if second.values is first.values or second.values == first.values:
        ours = Coded.of(first.values, first.values[0]).codes
        return ours[first.codes], ours[second.codes]
    both = Coded.of([*first.values, *second.values], first.values[0]).codes
    return both[first.codes], both[len(first.values) :][second.codes]


def take_columns(columns: Mapping[str, Any], rows: Array, blanks: Mapping[str, Any]) -> dict[str, Any]:
    """Those rows of each column, where -1 is a blank row. `blanks` are for the columns that are not coded."""
    zeros = np.zeros(len(rows), np.int32)  # shared by the columns that hold nothing, which most do
    return {
        name: Coded(take(column.codes, rows, 0) if len(column.values) > 1 else zeros, column.values)
        if isinstance(column, Coded)
        else take(column, rows, blanks[name])
        for name, column in columns.items()
    }
