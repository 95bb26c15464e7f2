"""Columns of some rows, as they travel from a worker to the table."""

import pickle
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probe_tui.core.table.columns import STORAGE, TEXTS
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray

ArrayPair = tuple[ArrayRef | None, ArrayRef | None]

PAGE_ROWS = 256  # array descriptions are packed by the page: 30 bytes a row instead of 600
_EXACT_IN_A_FLOAT = 1 << 53


@dataclass
class Replicas(ArrayRef):
    """A tensor that several ranks hold whole. The row's `copy` column says which was furthest off."""

    copies: Sequence[ArrayRef]

    def resolve(self) -> LazyArray:
        return self.copies[0].resolve()

    @staticmethod
    def pick(ref: ArrayRef | None, copy: int) -> ArrayRef | None:
        return ref.copies[copy % len(ref.copies)] if isinstance(ref, Replicas) else ref


@dataclass
class Batch:
    size: int
    columns: dict[str, Array] = field(default_factory=dict)
    words: dict[str, list[str]] = field(default_factory=dict)  # what the codes of a text column stand for
    exact: dict[tuple[int, str], int] = field(default_factory=dict)  # integers that a float would round

    def put(self, name: str, values: Sequence[Any] | Array) -> None:
        if name in TEXTS:
            words = self.words[name] = list(dict.fromkeys(values))
            if len(words) in (1, len(values)):
                self.columns[name] = np.arange(len(values), dtype=np.int32) % max(len(words), 1)
            else:
                code_of = dict(zip(words, range(len(words)), strict=True)).__getitem__
                self.columns[name] = np.fromiter(map(code_of, values), np.int32, len(values))
        else:
            self.columns[name] = np.asarray(values, STORAGE[name][0])

    def take(self, rows: Array) -> "Batch":
        """These rows, each as often as it is named."""
        batch = Batch(len(rows), {name: column[rows] for name, column in self.columns.items()}, self.words)
        for (row, name), value in self.exact.items():
            batch.exact.update(
                dict.fromkeys(((new, name) for new in np.flatnonzero(rows == row).tolist()), value)
            )
        return batch

    def drop_defaults(self) -> None:
        """A column that says nothing need not travel, nor take memory in the table."""
        for name, column in list(self.columns.items()):
            fill = STORAGE[name][1]
            if (
                self.words[name] == [""]
                if name in TEXTS
                else (np.isnan(column) if fill != fill else column == fill).all()
            ):
                del self.columns[name]
                self.words.pop(name, None)

    def get(self, name: str) -> Array:
        dtype, fill = STORAGE[name]
        return self.columns[name] if name in self.columns else np.full(self.size, fill, dtype)

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> "Batch":
        """From rows that all have the same keys."""
        batch = cls(len(rows))
        for name in rows[0]:
            values = [row[name] for row in rows]
            batch.put(name, values)
            for index, value in enumerate(values):
                if type(value) is int and abs(value) > _EXACT_IN_A_FLOAT:
                    batch.exact[index, name] = value
        return batch


@dataclass
class Update:
    """New values for rows that the table already has."""

    rows: list[int]
    batch: Batch


def updates_from(changes: Mapping[int, Mapping[str, Any]]) -> list[Update]:
    """One update for each set of columns, so that a row keeps what its change does not mention."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, change in changes.items():
        groups.setdefault(tuple(change), []).append(row)
    return [Update(rows, Batch.from_rows([changes[row] for row in rows])) for rows in groups.values()]


@dataclass
class Part:
    """The rows of one paired block, in cause order."""

    batch: Batch
    calls: int = 0
    pages: list[bytes] = field(default_factory=list)


def pack_arrays(arrays: Sequence[ArrayPair]) -> list[bytes]:
    starts = range(0, len(arrays), PAGE_ROWS)
    return [zlib.compress(pickle.dumps(arrays[start : start + PAGE_ROWS]), 1) for start in starts]


def unpack_arrays(pages: Sequence[bytes], row: int) -> ArrayPair:
    if not pages:
        return None, None
    page: list[ArrayPair] = pickle.loads(zlib.decompress(pages[row // PAGE_ROWS]))
    return page[row % PAGE_ROWS]
