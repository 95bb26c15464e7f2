"""The views as plain tables, for export."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probe_tui.core.query.cells import Cell, coded_cells
from probe_tui.core.query.ratios import marked_columns, marks
from probe_tui.core.query.settings import Setting
from probe_tui.core.query.trend import Trend
from probe_tui.core.report.pairing import mapping_file
from probe_tui.core.table.columns import COLUMNS, ROW_COLUMNS
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array

VIEWS = ("tensors", "ratio", "trend", "settings")
_PAGE_CELLS = 1 << 18
_FAILING = frozenset(("name", "verdict"))


class Highlight(NamedTuple):
    """The columns to colour in one row."""

    failing: frozenset[str] = frozenset()
    marked: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Sheet:
    """A header and rows of plain values, made a page at a time."""

    header: Sequence[str]
    size: int
    columns: Callable[[slice], list[Coded[Cell]]]
    highlights: Callable[[slice], list[Highlight]]
    mapping: Callable[[], str] | None = None  # the rows' pairing, as a mapping file

    def pages(self) -> Iterator[slice]:
        rows = max(1, _PAGE_CELLS // len(self.header))
        return (slice(start, min(start + rows, self.size)) for start in range(0, self.size, rows))


def make_sheet(view: str, table: Table, rows: Array, settings: Sequence[Setting] = ()) -> Sheet:
    if view not in VIEWS:
        raise ProbeError(f"unknown view {view!r}; choose from {', '.join(VIEWS)}")
    if view == "trend":
        return trend_sheet(table, Trend(table, rows))
    if view == "settings":
        return Sheet(
            ("setting", "golden", "test", "changed"),
            len(settings),
            lambda page: _columns_of(settings[page]),
            lambda page: [
                Highlight(marked=frozenset(("golden", "test") * s.changed)) for s in settings[page]
            ],
        )

    def highlights(page: slice) -> list[Highlight]:
        flags = zip(table.failing[rows[page]].tolist(), marks(table, rows[page]).tolist(), strict=True)
        return [
            Highlight(_FAILING if failing else frozenset(), marked_columns(bits)) for failing, bits in flags
        ]

    header = COLUMNS if view == "ratio" else ROW_COLUMNS
    return Sheet(
        header,
        len(rows),
        lambda page: [coded_cells(table, name, rows[page]) for name in header],
        highlights,
        lambda: mapping_file(table, rows),
    )


def _columns_of(rows: Iterable[Sequence[Cell]]) -> list[Coded[Cell]]:
    return [Coded.listed(column, None) for column in zip(*rows, strict=True)]


def trend_sheet(table: Table, trend: Trend) -> Sheet:
    steps = trend.steps.tolist()

    def title(step: int) -> str:
        return str(step) if step >= 0 else "no step"

    def line(index: int) -> list[Cell]:
        series = trend[index]
        by_step = {s: v for s, v in zip(series.steps.tolist(), series.values.tolist(), strict=True) if v == v}
        return [series.rank, series.category, series.name, series.figure, *map(by_step.get, steps)]

    def highlight(index: int) -> Highlight:
        rows = trend[index].rows
        return Highlight(frozenset(map(title, table.step[rows[table.failing[rows]]].tolist())))

    return Sheet(
        ("rank", "category", "name", "figure", *map(title, steps)),
        len(trend),
        lambda page: _columns_of(map(line, range(page.start, page.stop))),
        lambda page: list(map(highlight, range(page.start, page.stop))),
    )
