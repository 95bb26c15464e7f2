"""Plots drawn with characters."""

from itertools import pairwise

from rich.text import Text

from probe_tui.core.detail.scatter import Axis
from probe_tui.core.phrases import number
from probe_tui.tui.styles import QUIET, fit, plain

LABEL_WIDTH = 9
EIGHTHS = " ▁▂▃▄▅▆▇█"
SHADES = "░▒▓█"


class Canvas:
    """Cells count from the bottom left. A later mark covers an earlier one."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y = x, y
        self._marks: dict[tuple[int, int], tuple[str, str]] = {}

    def mark(self, x: int, y: int, glyph: str, style: str) -> None:
        self._marks[x, y] = (glyph, style)

    def connect(self, points: list[tuple[int, int]], style: str) -> None:
        """A dotted line, under the marks."""
        for (x0, y0), (x1, y1) in pairwise(points):
            for x in range(x0 + 1, x1) if min(y0, y1) >= 0 else ():
                self._marks.setdefault((x, round(y0 + (y1 - y0) * (x - x0) / (x1 - x0))), ("·", style))

    def lines(self, x_title: str, x_labels: dict[int, str]) -> list[Text]:
        """As many lines as the y axis has cells, and one for the x axis."""
        ticks = self.y.ticks()
        lines = []
        for y in reversed(range(self.y.cells)):
            label = number(ticks[y], 3 if self.y.log or abs(ticks[y]) < 0.01 else 4) if y in ticks else ""
            line = fit(plain(f"{label} {'┤' if y in ticks else '│'}", QUIET), LABEL_WIDTH + 2, right=True)
            lines.append(line + Text.assemble(*(self._marks.get((x, y), " ") for x in range(self.x.cells))))
        axis = spaced_labels(x_labels, self.x.cells)
        return [*lines, plain(f"{x_title:>{LABEL_WIDTH}}  {axis}", QUIET)]


def spaced_labels(labels: dict[int, str], width: int) -> str:
    """Each at its cell, leaving out those that would touch."""
    axis = ""
    for x, label in sorted(item for item in labels.items() if item[1]):
        start = min(x, width - len(label))
        if not axis or start > len(axis) + (len(label) > 1):
            axis = axis.ljust(start) + label
    return axis


def bar(halves: int) -> str:
    """One that lies on its side. Full blocks would look like a gap in the cursor's line."""
    return "━" * (halves // 2) + "╸" * (halves % 2)


def plot_width(width: int) -> int:
    return max(2, width - LABEL_WIDTH - 2)
