"""The views: what table a set of rows is shown or exported as."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from probe_tui.core.table.cells import Cell, cells
from probe_tui.core.table.columns import COLUMNS, ROW_COLUMNS
from probe_tui.core.table.table import Table
from probe_tui.parsers.lazy import Array

VIEWS = ("tensors", "ratio")
_PAGE_ROWS = 8192


@dataclass(frozen=True)
class Sheet:
    """A header and rows of plain values, made a page at a time."""

    header: Sequence[str]
    size: int
    page: Callable[[int, int], list[list[Cell]]]  # the columns of rows start to stop

    def pages(self) -> Iterator[list[list[Cell]]]:
        for start in range(0, self.size, _PAGE_ROWS):
            yield self.page(start, min(start + _PAGE_ROWS, self.size))


def row_sheet(table: Table, rows: Array, view: str) -> Sheet:
    header = COLUMNS if view == "ratio" else ROW_COLUMNS
    return Sheet(header, len(rows), lambda start, stop: [cells(table, n, rows[start:stop]) for n in header])
