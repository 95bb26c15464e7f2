"""The results at one moment. Nothing in a table ever changes, so any thread may read it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from probe_tui.core.table.array_pairs import ArrayPair, Page, unpack_arrays
from probe_tui.core.table.column_types import Stored, Writer
from probe_tui.core.table.columns import SIDES
from probe_tui.core.table.schema import SCHEMA, JudgedColumns, MeasuredColumns, SideColumns, column_of
from probe_tui.core.table.setup import Setup
from probe_tui.parsers.model.lazy import Array


@dataclass(frozen=True)
class TableData:
    size: int
    columns: Mapping[str, Stored]
    setup: Setup = field(default_factory=Setup)
    exact: Mapping[tuple[int, str], int] = field(default_factory=dict)  # integers that a float would round
    pages: Sequence[Sequence[Page]] = ()  # by block: its packed arrays


class Side(SideColumns):
    def __init__(self, contents: TableData, name: str, label: str) -> None:
        super().__init__(contents.size, contents.columns, f"{name}_")
        self.name = name  # "golden" or "test"
        self.label = label  # what a sentence calls it

    def source(self, row: int) -> str:
        """Such as `step0/rank1/dump.json`, or `worker.log:94`."""
        path, line = self.folder[row] + self.file[row], self.line[row]
        return f"{path}:{line}" if line else path

    def magnitude(self, rows: Array | slice | int = slice(None)) -> Array:
        largest: Array = np.fmax(np.abs(self.min[rows]), np.abs(self.max[rows]))
        return largest


class Measurements(MeasuredColumns):
    """Rows that are not judged yet. A column is indexed by row number: `table.golden.max[row]`."""

    def __init__(self, contents: TableData) -> None:
        super().__init__(contents.size, contents.columns)
        self._contents = contents
        self.setup, self.exact = contents.setup, contents.exact
        labels = contents.setup.labels
        self.golden, self.test = Side(contents, SIDES[0], labels[0]), Side(contents, SIDES[1], labels[-1])
        self.sides = (self.golden, self.test)[: len(labels)]  # those that there are

    def with_columns(self, writer: Writer, **columns: Array) -> "Table":
        """A table with these as well. Each column is written once, and only by its writer."""
        added = {}
        for name, values in columns.items():
            if name in self._stored:
                raise ValueError(f"the column {name} is written twice")
            added[name] = read_only(np.asarray(values, column_of(writer, name).dtype))
        return self._with_stored(added)

    def _with_stored(self, columns: Mapping[str, Stored]) -> "Table":
        table = Table(replace(self._contents, columns={**self._stored, **columns}))
        # Sorting is slow, and no later column changes the order.
        vars(table).update({name: vars(self)[name] for name in ("order", "position") if name in vars(self)})
        return table

    def column(self, name: str) -> Any:
        """For a column that a user names."""
        side, _, rest = name.partition("_")
        is_of_side = side in SIDES and rest in vars(SideColumns)
        return getattr(getattr(self, side), rest) if is_of_side else getattr(self, name)

    def arrays(self, row: int) -> ArrayPair:
        """The ways to a row's golden and test values, where the dump holds any."""
        return self.arrays_of([row])[row]

    def arrays_of(self, rows: Iterable[int]) -> dict[int, ArrayPair]:
        """Much faster than asking for each."""
        found: dict[int, ArrayPair] = {}
        for block, in_block in groupby(sorted(rows), self.block.__getitem__):
            chosen = list(in_block)
            pairs = unpack_arrays(self._contents.pages[block], self.place[chosen].tolist())
            found |= {
                row: pair.of_replica(int(self.worst_replica[row]))
                for row, pair in zip(chosen, pairs, strict=True)
            }
        return found

    @property
    def _order_keys(self) -> tuple[Array, ...]:
        return self.step, self.stage, self.place, self.rank

    @cached_property
    def order(self) -> Array:
        """All row numbers in cause order: by step, then place in the step, then rank."""
        keys = self._order_keys[::-1]
        return read_only(np.lexsort([key for key in keys if key.size and key.min() < key.max()] or keys))

    @cached_property
    def position(self) -> Array:
        """Each row's index in `order`."""
        position = np.empty(len(self), np.int64)
        position[self.order] = np.arange(len(self))
        return read_only(position)

    def in_order(self, mask: Array) -> Array:
        """The numbers of the chosen rows, in cause order."""
        chosen: Array = self.order[mask[self.order]] if mask.any() else np.zeros(0, np.int64)
        return chosen

    def first_in_order(self, mask: Array) -> int | None:
        """The first of `in_order`, found without sorting the table."""
        rows = np.flatnonzero(mask)
        if not len(rows):
            return None
        for key in self._order_keys:
            rows = rows[key[rows] == key[rows].min()]
        return int(rows[0])

    def telling_name(self, row: int) -> str:
        """All that may tell what a tensor's axes are."""
        return f"{self.module[row]} {self.op[row]} {self.name[row]}"

    def block_span(self, row: int) -> tuple[int, int]:
        """The first row of a row's block, and the row after its last."""
        return row - int(self.place[row]), int(np.searchsorted(self.block, self.block[row], "right"))

    def rows_of_call(self, call: int, near: int) -> Array:
        """`near` is any row of the same block."""
        start, stop = self.block_span(near)
        return start + np.flatnonzero((self.call[start:stop] == call) & (call >= 0))


class Table(Measurements, JudgedColumns):
    """Rows with their verdicts: what the screen, the report and the exports show."""

    @property
    def kind(self) -> Array:
        return np.where(self.failing, self.explained_kind, 0)

    def with_explanations(self, later: Measurements) -> "Table":
        """With those of a later snapshot of the same rows. No verdict depends on them."""
        explained = {name: it for name, it in later._stored.items() if SCHEMA[name].writer is Writer.EXPLAIN}
        return self._with_stored(explained)


def read_only(array: Array) -> Array:
    view: Array = array.view()
    view.flags.writeable = False
    return view
