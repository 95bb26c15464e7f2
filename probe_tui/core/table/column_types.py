"""How a column is declared: its type, its default, and the one stage that may write it."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import numpy as np

from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array

Stored = Array | Coded[str]


class Writer(Enum):
    """In the order in which they run, except that `EXPLAIN` adds to the rows of a finished table."""

    MATCH = auto()
    MEASURE = auto()
    STORE = auto()
    JUDGE = auto()
    BLAME = auto()
    EXPLAIN = auto()


class Columns:
    """Read-only columns of one length. Each attribute that is declared as a `Column` is one of them."""

    def __init__(self, size: int, stored: Mapping[str, Stored], prefix: str = "") -> None:
        self._size, self._stored, self._prefix = size, stored, prefix

    def __len__(self) -> int:
        return self._size


class Column:
    def __init__(self, writer: Writer, dtype: type[np.generic], default: Any) -> None:
        """`default` is the value of a row that nothing was written to. With None, reading one is an error."""
        self.writer, self.dtype, self.default = writer, dtype, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, table: Columns, value: Any) -> None:
        raise AttributeError(f"the column {self.name} cannot be replaced")

    def filled(self, size: int) -> Array:
        """A column of defaults, which takes no memory."""
        if self.default is None:
            raise LookupError(f"the column {self.name} was read before {self.writer.name} wrote it")
        return _filled(self, size)


@lru_cache(maxsize=1024)  # wording a row reads many such columns
def _filled(column: Column, size: int) -> Array:
    return np.ndarray(size, column.dtype, column.dtype(column.default).tobytes(), strides=(0,))


class NumberColumn(Column):
    def __get__(self, table: Columns, owner: type) -> Array:
        stored: Any = table._stored.get(table._prefix + self.name)
        return self.filled(len(table)) if stored is None else stored


class TextColumn(Column):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer, np.int32, 0)

    def __get__(self, table: Columns, owner: type) -> Coded[str]:
        stored: Any = table._stored.get(table._prefix + self.name)
        return Coded(self.filled(len(table)), ("",)) if stored is None else stored


def flag(writer: Writer) -> NumberColumn:
    return NumberColumn(writer, np.bool_, False)


def figure(writer: Writer) -> NumberColumn:
    """NaN stands for unknown."""
    return NumberColumn(writer, np.float64, math.nan)
