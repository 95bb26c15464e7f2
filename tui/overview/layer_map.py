"""What the two maps of the layers share: cells shaded by size, and coloured by verdict."""

import numpy as np
from rich.text import Text

from probe_tui.core.phrases import short_number
from probe_tui.core.query.sizes import shade_bounds
from probe_tui.core.table.columns import Cause, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.tui.charts import SHADES, spaced_labels
from probe_tui.tui.overview.base import Part
from probe_tui.tui.panes.figures import flow
from probe_tui.tui.styles import ALARM, BAD, CURSOR, GOOD, QUIET, WARNING, clickable, fit, plain

FRAME_LINES = 3  # the labels above, the legend and the status
PASSES, UNCHECKED, FAILS, STARTS = range(4)
_COLOURS = (GOOD, WARNING, BAD, f"bold {BAD}")
_WIDEST_CELL = 6


def states_of(table: Table, rows: Array) -> Array:
    """Of cells that each stand for a row, or for none."""
    unjudged = np.isin(table.verdict[rows], (Verdict.UNCHECKED, Verdict.PENDING))
    states = np.select(
        [table.cause[rows] == Cause.SOURCE, table.failing[rows], unjudged], [STARTS, FAILS, UNCHECKED]
    )
    return np.where(rows >= 0, states, PASSES)


class LayerMapPart(Part):
    def draw(
        self, names: list[str], labels: list[str], sizes: Array, states: Array, width: int
    ) -> list[Text]:
        """The labels, a line for each name, and the legend."""
        margin, bounds = max(map(len, names)) + 1, shade_bounds(sizes, len(self.results.table.sides) > 1)
        cell = max(1, min(_WIDEST_CELL, (width - margin) // len(labels)))
        ruler = spaced_labels({x * cell: label for x, label in enumerate(labels)}, width - margin)
        lines = [plain(" " * margin + ruler, QUIET)]
        for y, name in enumerate(names):
            cells = Text()
            for x, (size, state) in enumerate(zip(sizes[y].tolist(), states[y].tolist(), strict=True)):
                glyph, style = _swatch(size, state, bounds)
                text = glyph * (cell - (cell > 2))
                text = text[:-1] + "◀" if state == STARTS else text
                if self.has_focus and (x, y) == (self.x, self.y):
                    text, style = "●".center(len(text)), f"{style} {CURSOR}"
                cells += fit(plain(text, style), cell)
            edge = plain(name, "bold" if self.has_focus and y == self.y else QUIET)
            lines.append(fit(edge, margin - 1, right=True) + " " + clickable(cells, y, cell))
        legend = [
            Text(f"{shade}≤{short_number(bound)}") for shade, bound in zip(SHADES, bounds, strict=False)
        ]
        return [*lines, (flow(legend, width, " ") or [Text()])[0]]

    def status(self, size: float, words: str) -> Text:
        figure = "" if np.isnan(size) else f"{short_number(size)}  ".replace("inf", "NaN/Inf")
        return plain(figure + words, "" if self.has_focus else QUIET)


def _swatch(size: float, state: int, bounds: list[float]) -> tuple[str, str]:
    if 0 < size < np.inf:
        return SHADES[int(np.searchsorted(bounds[:-1], size))], _COLOURS[state]
    if state >= FAILS:
        return "!", ALARM
    return ("?", WARNING) if state == UNCHECKED else ("·" if size == 0 else " ", QUIET)
