"""Draws the error over a whole slice, in shades that need no colour."""

from itertools import groupby

from rich.text import Text

from probe_tui.core.detail.heat import Heat
from probe_tui.core.detail.overlay import BEYOND, EQUAL, NONFINITE, UNKNOWN, WITHIN, OpenPair
from probe_tui.core.detail.plane import Plane
from probe_tui.core.phrases import short_number
from probe_tui.tui.charts import SHADES
from probe_tui.tui.panes.figures import flow
from probe_tui.tui.styles import ALARM, BAD, GOOD, KEY, QUIET, clickable, fit, plain

_SIZELESS = {UNKNOWN: ("?", QUIET), EQUAL: ("·", QUIET), NONFINITE: ("!", f"bold {ALARM}")}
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
    shades = list(zip(small.level.reshape(-1).tolist(), small.shades.reshape(-1).tolist(), strict=True))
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
        cells = Text()
        for swatch, run in groupby(_swatch(*cell, pair) for cell in shades[start : start + across]):
            cells.append(swatch[0] * stretch * len(list(run)), swatch[1])
        if folded:
            places = [(row, 0) for row in small.row_starts[start : start + across].tolist()]
        else:
            places = [(int(small.row_starts[line]), column) for column in small.column_starts.tolist()]
        edge = fit(plain(label, QUIET), margin - 1, right=True)
        lines.append(
            Text.assemble(edge, ("▶" if line == y else " ", KEY), clickable(cells, "map", stretch, *places))
        )
    return lines + legend


def _ruler(length: int, cursor: int, last: str) -> Text:
    cells = "─" * length
    if last and cursor > 1:
        cells = "0" + cells[1:]
    if last and cursor < length - len(last) - 1:
        cells = cells[: -len(last)] + last
    return Text.assemble((cells[:cursor], QUIET), ("↓", KEY), (cells[cursor + 1 :], QUIET))


def _swatch(level: int, shade: int, pair: OpenPair) -> tuple[str, str]:
    """The shade tells the size, and the colour whether that is within the budget."""
    return _SIZELESS.get(level) or (SHADES[shade], "" if pair.is_lone else GOOD if level == WITHIN else BAD)


def _legend(heat: Heat, pair: OpenPair) -> list[Text]:
    """Only the shades that are in the picture."""
    words = {UNKNOWN: "unknown", EQUAL: "0", NONFINITE: "NaN/Inf"}
    sizes = [f"≤{short_number(bound)}" for bound in heat.bounds]
    title = "|value|" if pair.is_lone else "|error|"
    if not pair.has_numbers:
        title = "signs" if pair.signs else "text"
        words[EQUAL], sizes[-1] = ("−/0", " +") if pair.is_lone else ("equal", " unequal")
    levels = set(heat.level.reshape(-1).tolist())
    shades = set(heat.shades[(heat.level == WITHIN) | (heat.level == BEYOND)].tolist())
    return [
        plain(title, QUIET),
        *(Text.assemble(_SIZELESS[level], f" {words[level]}") for level in sorted(levels & words.keys())),
        *(Text(f"{SHADES[shade]}{sizes[shade]}") for shade in sorted(shades)),
    ]
