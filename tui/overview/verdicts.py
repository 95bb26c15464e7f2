"""The step × rank map of verdicts."""

from rich.text import Text

from probe_tui.core.query.overview import VerdictMap, verdict_map
from probe_tui.core.report.wording import SYMBOLS
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.tui.badges import verdict_style
from probe_tui.tui.charts import SHADES, spaced_labels
from probe_tui.tui.overview.base import Part, within
from probe_tui.tui.styles import CURSOR, QUIET, clickable, fit, plain

_WIDEST_CELL = 10


def _span(axis: str, bounds: tuple[int, int]) -> str:
    first, last = bounds
    return "" if last < 0 else f"{axis} {last}" if first in (last, -1) else f"{axis} {first}-{last}"


class VerdictGrid(Part):
    BORDER_TITLE = "Verdicts"
    _made: tuple[Table, int, int, VerdictMap] | None = None

    @property
    def row(self) -> int | None:
        if not self.lines or self._made is None or not len(self.results.table):
            return None
        row = int(self._made[3].entry[self.y, self.x])
        return row if row >= 0 else None

    def compose_lines(self, width: int, height: int) -> list[Text]:
        table = self.results.table
        if not len(table):
            return [plain("No rows yet.", QUIET)]
        margin = max(4, len(str(table.rank.max())) + 1)
        if self._made is None or self._made[:3] != (table, width, height):
            self._made = (table, width, height, verdict_map(table, width - margin - 1, height - 2))
        pooled = self._made[3]
        self.x, self.y = within(self.x, len(pooled.steps)), within(self.y, len(pooled.ranks))
        cell = max(1, min(_WIDEST_CELL, (width - margin - 1) // len(pooled.steps)))
        labels = {x * cell: str(first) for x, (first, _) in enumerate(pooled.steps) if first >= 0}
        lines = [plain(f"{'step':>{margin}} {spaced_labels(labels, width - margin - 1)}", QUIET)]
        digits = len(str(pooled.failing.max()))
        for y, (first, last) in enumerate(pooled.ranks):
            cells = Text.assemble(*(self._cell(pooled, x, y, cell, digits) for x in range(len(pooled.steps))))
            lines.append(
                Text.assemble(
                    (f"{f'r{max(first, 0)}' if last >= 0 else '':>{margin}} ", QUIET),
                    clickable(cells, y, cell),
                )
            )
        failing, total = pooled.failing[self.y, self.x], pooled.total[self.y, self.x]
        place = ", ".join(
            filter(None, (_span("step", pooled.steps[self.x]), _span("rank", pooled.ranks[self.y])))
        )
        status = plain(f"{place or 'all'}: {failing:,}/{total:,} fail", "" if self.has_focus else QUIET)
        return [*lines, *[Text()] * (height - len(lines) - 1), status]

    def _cell(self, pooled: VerdictMap, x: int, y: int, width: int, digits: int) -> Text:
        """`digits` are those of the largest count, so that all cells are worded alike."""
        table, row = self.results.table, int(pooled.worst[y, x])
        text, style = "", ""
        if row >= 0:
            verdict, failing = Verdict(table.verdict[row]), int(pooled.failing[y, x])
            text, style = SYMBOLS[verdict], verdict_style(verdict, bool(failing))
            if failing and digits + 2 < width:
                text = f"{failing} fail" if digits + 5 < width else f"{failing}!"
            elif failing:  # the darker, the larger the share that fails
                text = SHADES[(len(SHADES) * failing - 1) // pooled.total[y, x]] * max(1, width - 1)
        if self.has_focus and (x, y) == (self.x, self.y):
            return fit(plain(text.replace("█", "▓").ljust(max(1, width - 1)), f"{style} {CURSOR}"), width)
        return fit(plain(text, style), width)
