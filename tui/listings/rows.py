"""What the table shows in the tensors and ratio views: which columns fit, and how a cell reads."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from rich.text import Text

from probe_tui.core.phrases import number
from probe_tui.core.query.cells import cell, cells, is_text, numbers
from probe_tui.core.query.notes import name_nonfinite
from probe_tui.core.query.ratios import RATIO_BAND, marked_columns, marks
from probe_tui.core.query.selection import Selection
from probe_tui.core.report.results import Results
from probe_tui.core.report.sheets import Sheet, make_sheet
from probe_tui.core.table.columns import Evidence, Verdict
from probe_tui.core.table.setup import Task
from probe_tui.parsers.model.lazy import Array
from probe_tui.tui.badges import badge, verdict_style
from probe_tui.tui.listings.base import Listing, Marks
from probe_tui.tui.names import Shortener
from probe_tui.tui.styles import BAD, QUIET, WARNING, clickable, fit, plain


class Column(NamedTuple):
    name: str
    title: str
    width: int
    need: int = 0  # the higher, the sooner it gives way on a narrow screen


_PLACE = (Column("step", "step", 4), Column("rank", "rank", 4))
_ROOMY = 80  # below this width, step and rank get one-letter titles
_NAME = Column("name", "name", 0)
_TENSORS = (
    *_PLACE,
    _NAME,
    Column("golden_shape", "shape", 12, 4),
    Column("verdict", "verdict", 11, 5),
    Column("error", "error", 8),
    Column("rel_l2", "rel_l2", 8, 6),
    Column("max_abs", "max_abs", 8, 2),
    Column("similarity", "signs", 8, 2),
    Column("coverage", "coverage", 8, 4),
    Column("cosine", "cosine", 8, 7),
    Column("paired_by", "paired", 6, 5),
    Column("note", "note", 24, 3),
)
_RATIOS = (
    *_PLACE,
    _NAME,
    Column("golden_max", "golden max", 10, 3),
    Column("test_max", "test max", 9, 3),
    Column("ratio_max", "max ×", 8),
    Column("ratio_min", "min ×", 8),
    Column("ratio_mean", "mean ×", 8, 1),
    Column("ratio_norm", "norm ×", 8),
    Column("test_dtype", "dtype", 8, 4),
    Column("marks", "marks", 24, 2),
)
_ONE_RUN = (
    *_PLACE,
    _NAME,
    Column("golden_shape", "shape", 12, 2),
    Column("golden_dtype", "dtype", 8, 3),
    Column("golden_min", "min", 9),
    Column("golden_max", "max", 9),
    Column("golden_mean", "mean", 9, 4),
    Column("golden_norm", "norm", 9, 6),
)
_CURVES = {
    Task.COMPARE: (
        _PLACE[0],
        _NAME,
        Column("golden_max", "golden", 9),
        Column("test_max", "test", 9),
        Column("error", "gap", 8),
        Column("budget", "allowed", 8, 1),
        Column("note", "note", 12, 2),
    ),
    Task.EXAMINE: (_PLACE[0], _NAME, Column("golden_max", "value", 10), Column("note", "note", 12, 2)),
}
_DEFAULT_COLUMNS: dict[Task, dict[str, tuple[Column, ...]]] = {
    Task.COMPARE: {"tensors": _TENSORS, "ratio": _RATIOS},
    Task.REPLAY: {"tensors": _TENSORS, "ratio": _RATIOS},
    Task.REPLICAS: {"tensors": _TENSORS, "ratio": _RATIOS},
    Task.EXAMINE: {
        "tensors": (*_ONE_RUN, Column("note", "note", 24, 5)),
        "ratio": (*_ONE_RUN, Column("marks", "marks", 24)),
    },
}
EXCUSABLE = (Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST, Verdict.SHAPE)
_NAME_WIDTHS = (22, 46)  # the least that a name needs, and the most that other columns give way for
_SAMPLE = 1000  # rows


class RowListing(Listing):
    def __init__(
        self,
        results: Results,
        selection: Selection,
        view: str,
        shorten: Shortener,
        chosen: Mapping[str, bool],
        marked: Marks,
    ) -> None:
        """`chosen` holds the columns that the user turned on or off."""
        self._table = table = results.table
        self._selection, self._view, self._shorten = selection, view, shorten
        self.rows: Array = selection.rows(table)
        self._marks, self._sample = marked, self.rows[:: max(1, len(self.rows) // _SAMPLE)]
        columns = _DEFAULT_COLUMNS[table.setup.task][view]
        if table.setup.has_curves and view == "tensors":
            columns = _CURVES[table.setup.task]
        if table.setup.replayed_runs:  # each call has a row in both runs
            columns = (*_PLACE, Column("category", "run", 6), *columns[len(_PLACE) :])
        if selection.sort is not None and all(column.name != selection.sort for column in columns):
            columns = (*columns, column_for(selection.sort))
        usual = {column.name: column for column in columns}
        self._columns = [c for c in columns if chosen.get(c.name) is None and self._says_something(c.name)]
        wanted = [
            usual.get(name, column_for(name))._replace(need=0) for name, shown in chosen.items() if shown
        ]
        after_name = self._columns.index(_NAME) + 1
        self._columns[after_name:after_name] = wanted
        self._skipped = 0
        self._name_share = 40 if view == "ratio" else 68  # percent
        self._longest_name = max(map(len, table.name.take(self._sample).tolist()), default=0)
        self._layouts: dict[int, list[Column]] = {}

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self._columns]

    def move_sideways(self, index: int, direction: int) -> int:
        after_name = len(self._columns) - self._columns.index(_NAME) - 1
        self._skipped = max(0, min(self._skipped + direction, after_name - 1))
        self._layouts.clear()
        return index

    def row_at(self, index: int) -> int | None:
        return int(self.rows[index]) if index < self.size else None

    def index_of(self, row: int) -> int | None:
        found = np.flatnonzero(self.rows == row)
        return int(found[0]) if len(found) else None

    def sheet(self) -> Sheet:
        return make_sheet(self._view, self._table, self.rows)

    def heading(self, width: int, top: int) -> Text:
        line = Text("   ")
        for column in self._layout(width):
            arrow = ("↓" if self._selection.descending else "↑") * (column.name == self._selection.sort)
            title = plain(arrow + column.title, "bold" if arrow else QUIET)
            line += clickable(fit(title, column.width, not is_text(column.name)), "sort", column.name) + " "
        return line

    def line(self, index: int, width: int) -> Text:
        table, row = self._table, int(self.rows[index])
        verdict, failing = Verdict(table.verdict[row]), bool(table.failing[row])
        bits = int(marks(table, self.rows[index : index + 1])[0]) if self._view == "ratio" else 0
        # These verdicts can pass or fail, and colour alone must not say which.
        flag = "◀" if row in self._marks.starts else "!" if failing and verdict in EXCUSABLE else " "
        line = badge(verdict, failing) + plain(flag, f"bold {BAD}") + self._marks.bookmark(row)
        columns = self._layout(width)
        if words := self._instead_of_ratios(row):
            at = next(at for at, column in enumerate(columns) if column.name.startswith("ratio_"))
            ratios = [column for column in columns if column.name.startswith("ratio_")]
            room = sum(column.width + 1 for column in ratios) - 1
            columns = [*columns[:at], Column("", "", room), *columns[at + len(ratios) :]]
        for column in columns:
            if not column.name:
                line += (
                    fit(plain(words, f"bold {WARNING}" if bits else QUIET), column.width, right=True) + " "
                )
                continue
            text = self._cell(column, row)
            if text and column.name in marked_columns(bits):
                text = plain(f"{text.plain}!" if len(text) < column.width else text.plain, f"bold {WARNING}")
            elif column.name.startswith("ratio_") and self._is_noise(column.name, row):
                text = plain(f"~{text.plain}" if len(text) < column.width else text.plain, QUIET)
            elif column.name == "verdict" or (column.name == "error" and failing):
                text.stylize(verdict_style(verdict, failing))
            line += fit(text, column.width, not is_text(column.name)) + " "
        return line

    def _instead_of_ratios(self, row: int) -> str:
        """A row that one run lacks has none, but may be the very one that overflows."""
        sides = [side for side in self._table.sides if side.present[row]]
        if self._view != "ratio" or len(sides) == len(self._table.sides) or not self._shows_ratios:
            return ""
        largest = float(sides[0].magnitude(row))
        size = name_nonfinite(sides[0].nonfinite[row]) or ("" if math.isnan(largest) else number(largest))
        return f"only {sides[0].name}" + f": {size.replace('+Inf and -Inf', '±Inf')}" * bool(size)

    @property
    def _shows_ratios(self) -> bool:
        return not self._skipped and "ratio_max" in self.column_names

    def _is_noise(self, name: str, row: int) -> bool:
        """Whether a ratio is off, yet unmarked, as that of two values near zero is."""
        ratio = cell(self._table, name, row)
        return isinstance(ratio, float) and abs(ratio / self._table.scale[row] - 1) > RATIO_BAND

    def _cell(self, column: Column, row: int) -> Text:
        name, table = column.name, self._table
        if name == "golden_shape" and not table.golden.present[row]:
            name = "test_shape"
        value = cell(table, name, row)
        if name in ("name", "test_name"):
            return plain(self._shorten(str(value), column.width))
        if name == "note" and row in self._marks.starts:
            return plain(str(value or "starts here"), f"bold {BAD}")
        if name.endswith("_shape"):
            if table.scalar[row]:  # it has no shape, and its value says more
                return plain(f"= {table.column(name.replace('shape', 'text'))[row]}", QUIET)
            return plain(compact_shape(str(value)), QUIET)
        if name == "coverage" and isinstance(value, float):
            return plain(f"{value:.0%}", QUIET)
        if isinstance(value, str | bool):
            return plain(str(value).lower() if isinstance(value, bool) else value)
        if value is not None and (name.startswith("ratio_") or name in ("cosine", "similarity")):
            return plain(
                f"{value:.{3 if name.startswith('ratio_') else 4}f}"
                if 0.01 <= abs(value) < 10
                else number(value, 2)
            )
        if table.setup.has_curves and name in ("golden_max", "test_max"):
            side = table.golden if name == "golden_max" else table.test
            return plain(name_nonfinite(side.nonfinite[row]) or ("" if value is None else f"{value:#.4g}"))
        text = number(value)
        if len(text) > column.width and value is not None:
            text = number(float(value), 2)
        return plain(text, QUIET if name in ("step", "rank") or value == 0 else "")

    def _says_something(self, name: str) -> bool:
        if name in ("step", "rank"):
            values = self._table.column(name)
            return (
                getattr(self._selection.scope, name) is None
                and bool(len(values))
                and values.min() < values.max()
            )
        if name == self._selection.sort or not len(self._table) or self._table.setup.has_curves:
            return True
        if name in ("rel_l2", "max_abs", "cosine"):
            return bool(self._table.golden.shape.codes[self._table.n_diff >= 0].any())
        if name in ("similarity", "coverage"):
            evidence = Evidence.SIGNS if name == "similarity" else Evidence.SAMPLE
            return bool((self._table.evidence == evidence).any())
        if name == "paired_by":
            return bool(self._table.is_port.any())
        if name == "golden_shape":
            return bool(self._table.golden.shape.is_set.any())
        if name in ("note", "marks") and self.size <= _SAMPLE:
            return any(cells(self._table, name, self.rows))
        statistic = name.replace("ratio_", "golden_")
        return is_text(name) or name == "budget" or not np.isnan(numbers(self._table, statistic)).all()

    def _place_column(self, column: Column, width: int) -> Column:
        digits = len(str(self._table.column(column.name).max(initial=0))) + (
            column.name == self._selection.sort
        )
        if width < _ROOMY and not self._table.setup.has_curves:
            return column._replace(title=column.title[0], width=digits)
        return column._replace(width=max(column.width, digits))

    def _layout(self, width: int) -> list[Column]:
        """The name takes what the other columns leave, and the last text column what the name leaves."""
        if width not in self._layouts:
            columns = [self._place_column(c, width) if c in _PLACE else c for c in self._columns]
            if self._skipped:  # scrolled sideways: the next columns are shown, however little they are needed
                after_name = columns.index(_NAME) + 1
                rest = columns[after_name + self._skipped :]
                columns[after_name:] = [column._replace(need=need) for need, column in enumerate(rest)]

            def spare() -> int:
                return width - 3 - sum(column.width + 1 for column in columns)

            wanted = min(
                self._longest_name,
                max(_NAME_WIDTHS[0], min(width * self._name_share // 100, _NAME_WIDTHS[1])),
            )
            optional = [c for c in columns if c.need and c.name != self._selection.sort]
            for column in sorted(optional, key=lambda column: column.need):
                optional.remove(column)
                if spare() + sum(other.width + 1 for other in optional) < wanted:
                    columns.remove(column)
            name_width = max(4, min(max(spare(), _NAME_WIDTHS[0] // 2), self._longest_name))
            if is_text(columns[-1].name):
                columns[-1] = columns[-1]._replace(width=columns[-1].width + max(0, spare() - name_width))
            self._layouts[width] = [c._replace(width=name_width) if c.name == "name" else c for c in columns]
        return self._layouts[width]


def column_for(name: str) -> Column:
    return Column(name, name, max(len(name) + 1, 16 if is_text(name) else 9), 1)


def compact_shape(shape: str) -> str:
    return "scalar" if shape == "[]" else shape.strip("[]").replace(",", "×")
