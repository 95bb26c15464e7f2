"""The trend view: a line a tensor, a column a step."""

from dataclasses import replace

from rich.text import Text

from probe_tui.core.phrases import number, short_number
from probe_tui.core.query.selection import Selection
from probe_tui.core.query.trend import EQUAL_SIGNS, Series, Trend
from probe_tui.core.report.results import Results
from probe_tui.core.report.sheets import Sheet, trend_sheet
from probe_tui.core.report.wording import SYMBOLS
from probe_tui.core.table.columns import Evidence, Verdict
from probe_tui.tui.badges import badge
from probe_tui.tui.listings.base import Listing
from probe_tui.tui.names import Shortener
from probe_tui.tui.styles import BAD, QUIET, fit, plain

_CELL = 9


class TrendListing(Listing):
    def __init__(self, results: Results, selection: Selection, shorten: Shortener) -> None:
        self._table, self._shorten = results.table, shorten
        # A trend of one step is none, so the tree's choice of step does not apply.
        self._rows = replace(selection, scope=selection.scope._replace(step=None)).rows(self._table)
        self._trend = Trend(self._table, self._rows)
        self._longest_name = max(7, *map(len, self._table.name.values[:4000]))
        self._rank_width = len(str(self._table.rank.max(initial=0)))
        self._first_step = 0
        signs = self._rows[self._table.evidence[self._rows] == Evidence.SIGNS]
        self._has_errors = bool(
            (self._table.failing[signs] & (self._table.similarity[signs] > EQUAL_SIGNS)).any()
        )

    @property
    def size(self) -> int:
        return len(self._trend)

    def sheet(self) -> Sheet:
        return trend_sheet(self._table, self._trend)

    def row_at(self, index: int) -> int | None:
        """The first step that fails, or else the first."""
        if index >= self.size:
            return None
        rows = self._trend[index].rows
        return int(rows[self._table.failing[rows].argmax()]) if len(rows) else int(self._rows[0])

    def index_of(self, row: int) -> int | None:
        return self._trend.index_of(row)

    def series_at(self, index: int) -> Series | None:
        return self._trend[index] if index < self.size else None

    def move_sideways(self, index: int, direction: int) -> int:
        self._first_step = max(0, min(self._first_step + direction, len(self._trend.steps) - 1))
        return index

    def heading(self, width: int, top: int) -> Text:
        name_width, steps = self._layout(width)
        figure = self._trend[0].figure if self.size else ""
        figure = f"{figure}, e = error" if self._has_errors else f"{figure} by step"
        title = fit(f"{figure}{' (← →)' * (len(steps) < len(self._trend.steps))}", name_width)
        titles = "".join(f"{step if step >= 0 else '':>{_CELL - 1}} " for step in steps)
        return plain(f"  {'r':>{self._rank_width}} {title.plain}{titles}", QUIET)

    def line(self, index: int, width: int) -> Text:
        name_width, steps = self._layout(width)
        series, table = self._trend[index], self._table
        failing = table.failing[series.rows]
        line = Text("  ")
        if len(series.rows):
            verdicts = table.verdict[series.rows[failing] if failing.any() else series.rows]
            line = badge(Verdict(verdicts.max()), bool(failing.any())) + " "
        line += plain(f"{'' if series.rank is None else series.rank:>{self._rank_width}} ", QUIET)
        line += fit(
            plain(self._shorten(series.name, name_width), "" if len(series.rows) else "bold"), name_width
        )
        start = int(series.steps.searchsorted(steps[0])) if steps else 0
        stop = int(series.steps.searchsorted(steps[-1], "right")) if steps else 0
        places = {step: place for place, step in enumerate(series.steps[start:stop].tolist(), start)}
        for step in steps:
            text, fails = "", False
            if (place := places.get(step)) is not None:
                value, fails = float(series.values[place]), bool(len(failing) and failing[place])
                text = f"{value:.4f}" if series.figure == "similarity" else number(value, 2)
                if (
                    fails and series.figure == "similarity" and value > EQUAL_SIGNS
                ):  # equal signs do not fail it; its statistics do
                    text = f"e {short_number(float(table.error[series.rows[place]]))}".replace("e-0", "e-")
                if value != value and len(series.rows):
                    text = SYMBOLS[Verdict(table.verdict[series.rows[place]])]
            line += plain(f"{text:>{_CELL - 1}}{'*' if fails else ' '}", BAD if fails else "")
        return line

    def _layout(self, width: int) -> tuple[int, list[int]]:
        room = width - 3 - self._rank_width
        name_width = min(max(self._longest_name, 24), max(room // 2, room - _CELL * len(self._trend.steps)))
        count = max(1, (room - name_width) // _CELL)
        self._first_step = max(0, min(self._first_step, len(self._trend.steps) - count))
        return name_width, self._trend.steps[self._first_step :][:count].tolist()
