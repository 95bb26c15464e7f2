"""Columns of some rows, as they travel from a worker to the store."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probe_tui.core.table.array_pairs import Page
from probe_tui.core.table.column_types import Stored, TextColumn, Writer
from probe_tui.core.table.schema import column_of
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array

_EXACT_IN_A_FLOAT = 1 << 53


@dataclass
class Batch:
    """Holds only columns of its writer."""

    writer: Writer
    size: int
    columns: dict[str, Stored] = field(default_factory=dict)
    exact: dict[tuple[int, str], int] = field(default_factory=dict)  # integers that a float would round

    def put(self, name: str, values: Sequence[Any] | Stored) -> None:
        column = column_of(self.writer, name)
        if isinstance(values, Coded):
            self.columns[name] = values.compacted()
        elif isinstance(column, TextColumn):
            self.columns[name] = Coded.of(values, "")
        else:
            self.columns[name] = np.ascontiguousarray(values, column.dtype)

    def put_all(self, prefix: str = "", /, **columns: Stored) -> None:
        """For new rows. A column of defaults is left out: it need not travel, nor take memory."""
        for name, values in columns.items():
            default = column_of(self.writer, prefix + name).default
            if not _holds_only(values.codes if isinstance(values, Coded) else values, default):
                self.put(prefix + name, values)

    def share_columns(self, earlier: "Batch") -> None:
        """Takes the arrays of `earlier` that equal its own, which then travel and take memory once."""
        for name, ours in self.columns.items():
            theirs = earlier.columns.get(name, ours)
            if ours is theirs or isinstance(ours, Coded) or isinstance(theirs, Coded):
                continue
            if ours.tobytes() == theirs.tobytes():  # so that NaN equals NaN
                self.columns[name] = theirs

    def take(self, rows: Array) -> "Batch":
        """These rows, each as often as it is named."""
        batch = Batch(self.writer, len(rows), {name: it.take(rows) for name, it in self.columns.items()})
        for (row, name), value in self.exact.items():
            batch.exact.update({(new, name): value for new in np.flatnonzero(rows == row).tolist()})
        return batch

    @classmethod
    def from_rows(cls, writer: Writer, rows: Sequence[Mapping[str, Any]]) -> "Batch":
        """From rows that all have the same keys, in the same order."""
        batch = cls(writer, len(rows))
        for name, values in zip(rows[0], zip(*[row.values() for row in rows], strict=True), strict=True):
            batch.put(name, values)
            stored = batch.columns[name]
            if not isinstance(stored, Coded) and stored.itemsize == 8:
                for index in np.flatnonzero(np.abs(stored) >= _EXACT_IN_A_FLOAT).tolist():
                    if type(values[index]) is int and abs(values[index]) > _EXACT_IN_A_FLOAT:
                        batch.exact[index, name] = values[index]
        return batch


def _holds_only(numbers: Array, default: Any) -> bool:
    if default != default:
        return not len(numbers) or (math.isnan(numbers[0]) and bool(np.isnan(numbers).all()))
    return not len(numbers) or bool(numbers[0] == default and (numbers == default).all())


@dataclass
class Update:
    """New values for rows that the store already has."""

    rows: list[int]
    batch: Batch


def updates_from(writer: Writer, changes: Mapping[int, Mapping[str, Any]]) -> list[Update]:
    """One update for each set of columns, so that a row keeps what its change does not mention."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, change in changes.items():
        groups.setdefault(tuple(change), []).append(row)
    return [Update(rows, Batch.from_rows(writer, [changes[row] for row in rows])) for rows in groups.values()]


@dataclass
class BlockRows:
    """The rows of one paired block, in cause order."""

    matched: Batch
    measured: Batch  # as far as that needs no array
    updates: list[Update] = field(default_factory=list)  # to the rows that hold plain values
    calls: int = 0
    pages: list[Page] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.matched.size
