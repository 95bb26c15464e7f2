"""Draws the values around the Diff pane's cursor."""

from dataclasses import dataclass

from rich.text import Text

from probe_tui.core.inspect.elements import brief, in_full
from probe_tui.core.inspect.pair import BEYOND, EQUAL, NONFINITE, WITHIN, OpenPair, Patch
from probe_tui.core.inspect.plane import Plane
from probe_tui.core.output.wording import number
from probe_tui.parsers.lazy import Array
from probe_tui.tui.styles import ALARM, BAD, CURSOR, GOLDEN, QUIET, TEST, fit, plain

CELL = 10  # a space, eight characters and a mark
DIVIDER = "│"
_STYLES = {"golden": GOLDEN, "value": GOLDEN, "test": TEST}
_LEVEL_STYLES = {BEYOND: BAD, NONFINITE: f"bold {ALARM}"}


@dataclass(frozen=True)
class Viewport:
    """A window of a plane, read."""

    plane: Plane
    rows: range
    columns: range
    patch: Patch
    keys: list[int] | None  # of the rows, in a keyed table
    margin: int

    def flat(self, values: Array) -> Array:
        return values.reshape(len(self.rows), len(self.columns))


def read_viewport(pair: OpenPair, plane: Plane, rows: range, columns: range) -> Viewport:
    keys = pair.keyed.keys(slice(rows.start, rows.stop)) if pair.keyed and plane.row_axis == 0 else None
    return Viewport(
        plane, rows, columns, pair.read(plane.window(rows, columns)), keys, label_width(pair, plane)
    )


def label_width(pair: OpenPair, plane: Plane) -> int:
    return 1 + (
        max(3, pair.keyed.key_digits) if pair.keyed and plane.row_axis == 0 else len(str(plane.height - 1))
    )


def draw_grid(view: Viewport, layers: tuple[str, ...]) -> list[Text]:
    """A heading, then a line a row, with the layers side by side."""
    blocks = [_draw_layer(view, layer) for layer in layers]
    labels = ["key" if view.keys else "", *map(str, view.keys or view.rows)]
    current = view.plane.row - view.rows.start + 1
    return [
        Text.assemble(fit(plain(f"{text} ", "bold" if y == current else QUIET), view.margin, right=True))
        + plain(DIVIDER, QUIET).join([Text(), *parts])
        for y, (text, *parts) in enumerate(zip(labels, *blocks, strict=True))
    ]


def _draw_layer(view: Viewport, layer: str) -> list[Text]:
    patch = view.patch
    values, known = {
        "golden": (patch.golden, patch.has_golden),
        "value": (patch.golden, patch.has_golden),
        "test": (patch.test, patch.has_test),
        "diff": (patch.difference, patch.has_golden & patch.has_test),
        "rel": (patch.relative, patch.has_golden & patch.has_test),
    }[layer]
    values, known, levels = view.flat(values), view.flat(known), view.flat(patch.level)
    computed = layer in ("diff", "rel")
    lines = [_heading(view, layer)]
    for y, row in enumerate(view.rows):
        line = Text()
        for x, column in enumerate(view.columns):
            level, value = levels[y, x], values[y, x]
            text, style = brief(value, CELL - 2), _LEVEL_STYLES.get(level, "") if layer != "golden" else ""
            if not known[y, x]:
                text, style = "?", QUIET
            elif computed and level in (EQUAL, WITHIN):
                text, style = "·" if level == EQUAL else text, QUIET
            elif computed and level == BEYOND and value != value:
                text = "≠"
            mark = "*" if level >= BEYOND and layer != "golden" else " "
            under_cursor = (row, column) == (view.plane.row, view.plane.column)
            cell = fit(text, CELL - 1, right=True) + mark
            cell.stylize(CURSOR if under_cursor else style)
            line += cell
        lines.append(line)
    return lines


def _heading(view: Viewport, layer: str) -> Text:
    """The column numbers, with the layer's name in the room before the first."""
    numbers = Text()
    for column in view.columns:
        text = "" if view.plane.column_axis is None else str(column)
        numbers += plain(f"{text:>{CELL - 1}} ", "bold" if column == view.plane.column else QUIET)
    room = len(numbers.plain) - len(numbers.plain.lstrip()) - 1
    name = layer[: max(room, 1)]
    return plain(name, f"bold {_STYLES.get(layer, '')}") + numbers[len(name) :]


def describe_cursor(view: Viewport) -> Text:
    """The element under the cursor, in full."""
    patch = view.patch
    at = (view.plane.row - view.rows.start, view.plane.column - view.columns.start)
    sides = ((patch.golden, patch.has_golden, GOLDEN), (patch.test, patch.has_test, TEST))
    shown = [
        plain(in_full(view.flat(values)[at]), style) for values, has, style in sides if view.flat(has)[at]
    ]
    index = [f"key {view.keys[at[0]]}", *view.plane.cursor[1:]] if view.keys else view.plane.cursor
    line = plain(f"[{', '.join(map(str, index))}] ", "bold") + Text(" → ").join(
        shown or [plain("not printed", QUIET)]
    )
    difference, relative = view.flat(patch.difference)[at], view.flat(patch.relative)[at]
    if difference == difference and difference != 0 and not isinstance(difference, complex):
        line += Text.assemble(("  diff ", QUIET), number(float(difference), 4))
        line += Text.assemble(("  relative ", QUIET), number(float(relative)))
    return line
