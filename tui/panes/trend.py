"""Trend: the selected tensor's error or similarity, or both sides' values, against the step or the layer."""

import numpy as np
from rich.text import Text

from probe_tui.core.detail.scatter import Axis
from probe_tui.core.phrases import format_numbers, number
from probe_tui.core.query.trend import EQUAL_SIGNS, Series, series_of
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.tui.charts import Canvas, plot_width
from probe_tui.tui.panes.base import DocumentPane, Subject
from probe_tui.tui.styles import BAD, CURSOR, GOLDEN, GOOD, KEY, QUIET, TEST, WARNING, plain

_GLYPHS = {"golden": ("o", GOLDEN), "test": ("x", TEST)}
_CELLS_PER_STEP = 16


class TrendPane(DocumentPane):
    tab = "Trend"
    shows_values = False

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        series = subject.series
        if series is None or len(series.rows) == 1:
            series = series_of(subject.table, subject.row)
        title = plain(f"{series.name}{'' if series.rank is None else f', rank {series.rank}'}", "bold")
        if len(series.steps) < 2:
            value = number(float(series.values[0])) if series.values[0] == series.values[0] else "unknown"
            return [title, plain(f"Only one step holds it. Its {series.figure} is {value}.", QUIET)]
        remarks = _equal_signs_that_fail(subject.table, series)
        x = Axis.over([series.steps], min(plot_width(width), _CELLS_PER_STEP * len(series.steps)))
        y = Axis.over(
            [*series.curves.values(), *[np.zeros(1)] * ("error" in series.curves)],
            max(3, height - 2 - len(remarks)),
            may_be_log=series.figure != "similarity",
        )
        canvas = Canvas(x, y)
        columns = x.cell(series.steps).tolist()
        failing = subject.table.failing[series.rows].tolist() or [False] * len(columns)
        unchecked = np.flatnonzero(subject.table.verdict[series.rows] == Verdict.UNCHECKED).tolist()
        taken: set[tuple[int, int]] = set()
        for name, values in series.curves.items():
            points = list(zip(columns, y.cell(values).tolist(), strict=True))
            for index in sorted(range(len(points)), key=failing.__getitem__):
                glyph, style = _GLYPHS.get(name) or (("✗", BAD) if failing[index] else ("●", GOOD))
                if name not in _GLYPHS and index in unchecked:
                    glyph, style = "?", WARNING
                if points[index] in taken:
                    glyph, style = "*", BAD if failing[index] else GOOD
                if points[index][1] < 0 and failing[index]:  # no figure to plot, yet it must show
                    points[index], glyph, style = (columns[index], y.cells - 1), "!", BAD
                if np.isinf(values[index]):
                    glyph, style = "∞", BAD
                current = len(series.rows) and series.rows[index] == subject.row
                canvas.mark(*points[index], glyph, f"{style} {CURSOR}" if current else style)
            canvas.connect(points, QUIET)
            taken |= set(points)
        legend = Text.assemble(("o golden", GOLDEN), "  ", ("x test", TEST), "  * both")
        heading = legend if len(series.curves) > 1 else plain(series.figure + " (log)" * y.log)
        labels = dict(zip(columns, map(str, series.steps.tolist()), strict=True))
        if series.axis == "layer":
            title = Text("the same tensor in each layer; ") + Text.assemble(("( )", KEY), " go there")
        return [Text.assemble(heading, ("  of ", QUIET), title), *remarks, *canvas.lines(series.axis, labels)]


def _equal_signs_that_fail(table: Table, series: Series) -> list[Text]:
    if series.figure != "similarity" or not len(series.rows):
        return []
    rows = series.rows[table.failing[series.rows] & (series.values > EQUAL_SIGNS)]
    if not len(rows):
        return []
    steps, error = format_numbers(table.step[rows].tolist()), number(float(table.error[rows].max()), 2)
    return [plain(f"At step {steps} the signs agree, but the statistics are off by up to {error}.", BAD)]
