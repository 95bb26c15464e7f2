"""The error against the order of the calls, with the suspects marked."""

import numpy as np
from rich.text import Text

from probe_tui.core.detail.scatter import Axis
from probe_tui.core.phrases import number
from probe_tui.core.query.cells import cell
from probe_tui.core.query.overview import Profile, error_profile
from probe_tui.core.report.wording import SYMBOLS, place
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.tui.charts import Canvas, plot_width
from probe_tui.tui.overview.base import Part, within
from probe_tui.tui.styles import BAD, CURSOR, GOOD, KEY, QUIET, WARNING, clickable, plain

_WIDEST_STRETCH = 3


class ErrorProfile(Part):
    _made: tuple[Table, int, Profile] | None = None

    @property
    def row(self) -> int | None:
        if not self.lines or self._made is None or not len(self._made[2].rows):
            return None
        return int(self._made[2].rows[self.x])

    def compose_lines(self, width: int, height: int) -> list[Text]:
        table = self.results.table
        if not len(table):
            return [plain("No rows yet.", QUIET)]
        if self._made is None or self._made[:2] != (table, width):
            self._made = (table, width, error_profile(table, plot_width(width)))
            self.border_title = f"{self._made[2].figure.capitalize()} in cause order"
        profile = self._made[2]
        self.x = within(self.x, len(profile.rows))
        spread = max(1, min(_WIDEST_STRETCH, plot_width(width) // len(profile.rows)))
        y = Axis.over([profile.values], max(2, height - 3), may_be_log=True)
        canvas = Canvas(Axis(0, 1, plot_width(width)), y)
        levels = y.cell(profile.values).tolist()
        for x, (row, level) in enumerate(zip(profile.rows.tolist(), levels, strict=True)):
            glyph, style = "·" if level <= 0 else "●", GOOD
            if table.failing[row] or table.verdict[row] == Verdict.UNCHECKED:
                glyph, style = SYMBOLS[Verdict(table.verdict[row])], BAD if table.failing[row] else WARNING
            if self.has_focus and x == self.x:
                for line in range(y.cells):
                    canvas.mark(x * spread, line, "│", QUIET)
                style = f"{style} {CURSOR}"
            canvas.mark(x * spread, level, glyph, style)
        steps = table.step[profile.rows]
        starts = np.flatnonzero(np.diff(steps, prepend=-1)).tolist()
        lines = canvas.lines("step" * bool(starts), {x * spread: str(steps[x]) for x in starts})
        for text in lines:
            clickable(text, 0, spread, start=width - plot_width(width))
        return [self._suspect_marks(profile, spread, width), *lines, self._status(profile)]

    def _suspect_marks(self, profile: Profile, spread: int, width: int) -> Text:
        marks = [" "] * (width + 2)
        for index, suspect in reversed(list(enumerate(self.results.suspects[:9], 1))):
            at = width - plot_width(width) + int(profile.stretch_of[suspect.focus]) * spread
            marks[at : at + 2] = f"▼{index}"
        return plain("".join(marks).rstrip(), KEY)

    def _status(self, profile: Profile) -> Text:
        if not self.has_focus:
            return Text()
        table, row = self.results.table, int(profile.rows[self.x])
        value = float(profile.values[self.x])
        size = number(value) if np.isfinite(value) else cell(table, "verdict", row)
        return plain(f"{size}  {place(table, row)}  {table.name[row]}")
