"""Trend, for training curves: both runs against the step, and below them their gap."""

import numpy as np
from rich.text import Text

from probe_tui.core.query.curves import Plot, plot_curve, plot_gap
from probe_tui.core.table.table import Table
from probe_tui.tui.charts import Canvas, plot_width
from probe_tui.tui.panes.base import DocumentPane, Subject
from probe_tui.tui.styles import ALARM, BAD, GOLDEN, GOOD, KEY, QUIET, TEST, plain

_GAP_FROM = 16  # lines. A lower pane has room for the curves alone
_CELLS_PER_POINT = 8
_KEPT = 32
_MARKS = {
    "golden": ("o", GOLDEN),
    "test": ("x", TEST),
    "both": ("*", GOOD),
    "allowed": ("-", QUIET),
    "passing": ("●", GOOD),
    "failing": ("✗", BAD),
}


class CurvePane(DocumentPane):
    tab = "Trend"
    shows_values = False

    def __init__(self) -> None:
        super().__init__()
        self._table: Table | None = None
        self._plots: dict[tuple[int, int, int], list[Plot]] = {}  # a key must not wait for a million points

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        table, row = subject.table, subject.row
        if not table.quantity[row]:
            return self.wrap(plain(table.remark[row], BAD), width)
        rows = slice(*table.block_span(row))
        curve, *gap = self._plots_of(table, rows, plot_width(width), height)
        legend = ["golden", "test", "both"] if len(table.sides) > 1 else []
        lines = [_heading(table.name[row], curve, legend)]
        lines += _draw(curve, int(table.step[row]))[: -1 if gap else None]
        for plot in gap:
            lines += [
                _heading("gap", plot, ["passing", "failing", "allowed"]),
                *_draw(plot, int(table.step[row])),
            ]
        return lines

    def _plots_of(self, table: Table, rows: slice, width: int, height: int) -> list[Plot]:
        if table is not self._table or len(self._plots) > _KEPT:
            self._table, self._plots = table, {}
        if (key := (rows.start, width, height)) not in self._plots:
            width = max(2, min(width, _CELLS_PER_POINT * (rows.stop - rows.start)))
            has_gap = height >= _GAP_FROM and (table.error[rows] > 0).any()
            lower = (height - 3) * 2 // 5 if has_gap else 0
            self._plots[key] = [plot_curve(table, rows, width, max(3, height - 2 - lower - bool(lower)))]
            self._plots[key] += [plot_gap(table, rows, width, lower)] if lower else []
        return self._plots[key]


def _heading(name: str, plot: Plot, legend: list[str]) -> Text:
    parts = [plain(name, "bold") + plain(" (log)" * plot.y.log, QUIET)]
    parts += [plain(f"{_MARKS[it][0]} {it}", _MARKS[it][1]) for it in legend]
    return Text("  ").join(parts + [plain("! NaN or Inf", ALARM)] * bool(plot.nonfinite.any()))


def _draw(plot: Plot, step: int) -> list[Text]:
    canvas, cursor = Canvas(plot.x, plot.y), int(plot.x.cell(np.array(step)))
    for line in range(plot.y.cells):
        canvas.mark(cursor, line, "│", KEY)
    layers = dict(plot.cells)
    if "test" in layers:
        layers["both"] = layers["golden"] & layers["test"]
    for name, cells in layers.items():
        for column, line in np.argwhere(cells).tolist():
            canvas.mark(column, line, *_MARKS[name])
    for column in np.flatnonzero(plot.nonfinite).tolist():
        canvas.mark(column, plot.y.cells - 1, "!", ALARM)
    return canvas.lines("step", plot.labels)
