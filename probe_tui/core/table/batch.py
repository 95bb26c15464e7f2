"""Columns of some rows, as they travel from a worker to the table."""

import pickle
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probe_tui.core.table.columns import STORAGE, TEXTS
from probe_tui.parsers.lazy import Array, ArrayRef, LazyArray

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
            codes: dict[str, int] = {}
            values = [codes.setdefault(text, len(codes)) for text in values]
            self.words[name] = list(codes)
        self.columns[name] = np.asarray(values, STORAGE[name][0])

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
