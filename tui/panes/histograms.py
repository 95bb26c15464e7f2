"""Draws the Stats pane's histograms."""

from rich.text import Text

from probe_tui.core.detail.element_errors import Errors
from probe_tui.core.detail.survey import Survey, bar_heights
from probe_tui.core.phrases import number
from probe_tui.tui.charts import EIGHTHS
from probe_tui.tui.panes.base import Subject
from probe_tui.tui.styles import BAD, GOOD, QUIET, fit, plain

_MARGIN = 8
_WIDEST_BAR = 3


def value_histograms(subject: Subject, found: Survey, width: int, lines: int) -> list[Text]:
    """One above the other, each `lines` high, over a shared axis."""
    sides = [side for side in subject.sides if side[0] in found.histograms]
    if not sides:
        return []
    series = bar_heights([found.histograms[side] for side, _, _ in sides], width - _MARGIN, 8 * lines)
    drawn = [
        line
        for heights, (_, title, style) in zip(series, sides, strict=True)
        for line in _bars(title, heights, lines, style)
    ]
    ends = [number(end, 4) for end in (found.low, found.high)]
    scale = found.pair.scale
    middle = f"test / {number(scale, 6)}" if scale != 1 and not found.pair.is_lone else ""
    if any(census.masked for census in found.sides.values()):
        middle = "without masks"
    if found.low == found.high:
        ends, middle = ["", ""], ends[0]
    return [*drawn, _axis(len(series[0]), ends[0], middle, ends[1])]


def error_histogram(errors: Errors, failing: bool, width: int, lines: int) -> list[Text]:
    """Of the unequal elements, on a log scale."""
    first, decades = errors.by_decade()
    if not len(decades):
        return []
    room = width - _MARGIN
    (heights,) = bar_heights([decades.reshape(-1)], room, 8 * lines)
    stretch = max(1, min(_WIDEST_BAR, room // len(heights)))
    heights = [height for height in heights for _ in range(stretch)]
    axis = _decade_axis(len(heights), first, len(decades))
    return [*_bars("|error|", heights, lines, BAD if failing else GOOD), axis]


def _bars(title: str, heights: list[int], lines: int, style: str) -> list[Text]:
    return [
        fit(plain("" if y else title, style), _MARGIN)
        + plain("".join(EIGHTHS[max(0, min(8, height - 8 * y))] for height in heights), style)
        for y in reversed(range(lines))
    ]


def _decade_axis(length: int, first: int, decades: int) -> Text:
    """Each label begins at its power of ten, except the last, which ends there."""
    end, axis = f" 1e{first + decades}", f"1e{first} "
    for decade in range(1, decades):
        start, label = decade * length // decades - 1, f" 1e{first + decade} "
        if len(axis) < start < length - len(end) - len(label):
            axis = axis.ljust(start, "─") + label
    return plain(" " * _MARGIN + axis.ljust(length - len(end), "─") + end, QUIET)


def _axis(length: int, left: str, middle: str, right: str) -> Text:
    left, right = left and f"{left} ", right and f" {right}"
    room = max(0, length - len(left) - len(right))
    middle = f" {middle} " if 0 < len(middle) <= room - 2 else ""
    return plain(f"{' ' * _MARGIN}{left}{middle.center(room, '─')}{right}", QUIET)
