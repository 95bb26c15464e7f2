"""Draws the error over a whole slice, in shades that need no colour."""

from rich.text import Text

from probe_tui.core.detail.heat import HIGH, LOW, MIDDLE, NAN_OR_INF, Heat
from probe_tui.core.detail.overlay import EQUAL, UNKNOWN, WITHIN, OpenPair
from probe_tui.core.detail.plane import Plane
from probe_tui.core.phrases import number
from probe_tui.tui.panes.figures import flow
from probe_tui.tui.styles import ALARM, BAD, GOOD, KEY, QUIET, fit, plain

_GLYPHS = {UNKNOWN: "?", EQUAL: "·", WITHIN: "░", LOW: "▒", MIDDLE: "▓", HIGH: "█", NAN_OR_INF: "!"}
_STYLES = {UNKNOWN: QUIET, EQUAL: QUIET, WITHIN: GOOD, NAN_OR_INF: f"bold {ALARM}"}
_WIDEST_CELL = 4


def draw_heat(heat: Heat, pair: OpenPair, plane: Plane, width: int, height: int) -> list[Text]:
    """A ruler, the cells and a legend. Arrows on the edges point at the cursor, and so hide no cell."""
    margin = len(str(plane.height - 1)) + 1
    room = max(1, width - margin)
    folded = plane.width == 1 and plane.height >= height - 1  # a long vector runs on like text
    for legend_lines in (1, 2, 3):
        rows = max(1, height - 1 - legend_lines)
        small = heat.shrunk(rows * room, 1) if folded else heat.shrunk(rows, room)
        legend = flow(_legend(small, pair), width, " ")
        if len(legend) <= legend_lines:
            break
    shades: list[int] = small.shades.reshape(-1).tolist()
    across = -(-len(shades) // rows) if folded else len(small.column_starts)
    y, x = small.cell_of(plane.row, plane.column)
    y, x = divmod(y, across) if folded else (y, x)
    stretch = max(1, min(_WIDEST_CELL, room // across))
    last = "" if plane.width == 1 else str(plane.width - 1)
    lines = [Text(" " * margin) + _ruler(across * stretch, x * stretch + (stretch - 1) // 2, last)]
    for line, start in enumerate(range(0, len(shades), across)):
        # Row numbers would mislead beside a grid that is labelled by key.
        label = (
            "" if pair.is_keyed and plane.row_axis == 0 else str(small.row_starts[start if folded else line])
        )
        cells = (_swatch(shade, pair, stretch) for shade in shades[start : start + across])
        edge = fit(plain(label, QUIET), margin - 1, right=True)
        lines.append(Text.assemble(edge, ("▶" if line == y else " ", KEY), *cells))
    return lines + legend


def _ruler(length: int, cursor: int, last: str) -> Text:
    cells = "─" * length
    if last and cursor > 1:
        cells = "0" + cells[1:]
    if last and cursor < length - len(last) - 1:
        cells = cells[: -len(last)] + last
    return Text.assemble((cells[:cursor], QUIET), ("↓", KEY), (cells[cursor + 1 :], QUIET))


def _swatch(shade: int, pair: OpenPair, length: int = 1) -> tuple[str, str]:
    return _GLYPHS[shade] * length, _STYLES.get(shade, "" if pair.is_lone else BAD)


def _legend(heat: Heat, pair: OpenPair) -> list[Text]:
    """Only the shades that are in the picture."""
    words = {UNKNOWN: "unknown", EQUAL: "0", WITHIN: "ok", NAN_OR_INF: "NaN/Inf"}
    words |= {shade: f"≤{number(bound, 2)}" for shade, bound in enumerate(heat.bounds, LOW)}
    title = "|value|" if pair.is_lone else "|error|"
    if not pair.has_numbers:
        title = "signs" if pair.signs else "text"
        words |= {EQUAL: "−/0", HIGH: "+"} if pair.is_lone else {EQUAL: "equal", HIGH: "unequal"}
    present = sorted(set(heat.shades.reshape(-1).tolist()))
    return [
        plain(title, QUIET),
        *(Text.assemble(_swatch(shade, pair), f" {words[shade]}") for shade in present),
    ]
