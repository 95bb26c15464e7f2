"""Draws the values around the Diff pane's cursor."""

from dataclasses import dataclass
from typing import Any

from rich.text import Text

from probe_tui.core.detail.element_text import brief, in_full
from probe_tui.core.detail.overlay import BEYOND, EQUAL, NONFINITE, WITHIN, OpenPair, Patch
from probe_tui.core.detail.plane import Plane
from probe_tui.core.phrases import number
from probe_tui.parsers.model.lazy import Array
from probe_tui.tui.styles import ALARM, BAD, CURSOR, GOLDEN, QUIET, TEST, clickable, fit, plain

CELL = 10  # a space, eight characters and a mark
LAYER_WIDTH = 6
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
    pair: OpenPair

    @property
    def at(self) -> tuple[int, int]:
        """The cursor, within the window."""
        return self.plane.row - self.rows.start, self.plane.column - self.columns.start

    @property
    def elements(self) -> tuple[Any, Any]:
        """Golden and test under the cursor; None for a side that has nothing there."""
        sides = ((self.patch.golden, self.patch.has_golden), (self.patch.test, self.patch.has_test))
        golden, test = (
            self.flat(values)[self.at] if self.flat(has)[self.at] else None for values, has in sides
        )
        return golden, test

    def flat(self, values: Array) -> Array:
        return values.reshape(len(self.rows), len(self.columns))


def read_viewport(pair: OpenPair, plane: Plane, rows: range, columns: range) -> Viewport:
    keys = None
    if pair.row_keys is not None and plane.row_axis == 0:
        keys = pair.row_keys[rows.start : rows.stop].tolist()
    patch = pair.read(plane.window(rows, columns))
    return Viewport(plane, rows, columns, patch, keys, label_width(pair, plane), pair)


def label_width(pair: OpenPair, plane: Plane) -> int:
    return 1 + (
        max(3, pair.key_digits) if pair.is_keyed and plane.row_axis == 0 else len(str(plane.height - 1))
    )


def draw_grid(view: Viewport, layers: tuple[str, ...], interleaved: bool) -> list[Text]:
    """A heading, and then each row: its layers side by side, or one above the other."""
    blocks, divider = [_draw_layer(view, layer) for layer in layers], plain(DIVIDER, QUIET)

    def label(text: object, is_current: bool = False) -> Text:
        return fit(plain(f"{text} ", "bold" if is_current else QUIET), view.margin, right=True)

    corner = label("key" if view.keys else "")
    if interleaved:
        lines = [corner + " " * LAYER_WIDTH + divider + _heading(view, "")]
    else:
        lines = [corner + divider.join([Text(), *(_heading(view, layer) for layer in layers)])]
    for row, name, *parts in zip(view.rows, view.keys or view.rows, *blocks, strict=True):
        edge = label("" if view.plane.row_axis is None else name, row == view.plane.row)
        if not interleaved:
            lines.append(edge + divider.join([Text(), *parts]))
            continue
        for layer, part in zip(layers, parts, strict=True):
            lines.append(edge + fit(plain(layer, _STYLES.get(layer, QUIET)), LAYER_WIDTH) + divider + part)
            edge = label("")
    return lines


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
    lines = []
    for y, row in enumerate(view.rows):
        line = Text()
        for x, column in enumerate(view.columns):
            level, value = levels[y, x], values[y, x]
            text, style = brief(value, CELL - 2), _LEVEL_STYLES.get(level, "") if layer != "golden" else ""
            if view.pair.signs and not computed:
                text = _sign(value)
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
        lines.append(clickable(line, "cell", row, view.columns.start))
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


def _sign(above_zero: Any) -> str:
    return "+" if above_zero else "−/0"


def describe_cursor(view: Viewport) -> list[Text]:
    """The element under the cursor in full, then how far it is off."""
    spell = _sign if view.pair.signs else in_full
    sides = zip(view.elements, (GOLDEN, TEST), strict=True)
    shown = [plain(spell(value), style) for value, style in sides if value is not None]
    absent = plain("not printed" if view.pair.is_printed else "on neither side", QUIET)
    index = plain(f"{view.pair.describe_index(view.plane.cursor)} ", "bold")
    phrases = [index + Text(" → ").join(shown or [absent])]
    difference, relative = view.flat(view.patch.difference)[view.at], view.flat(view.patch.relative)[view.at]
    if difference == difference and difference != 0 and not isinstance(difference, complex):
        phrases.append(Text.assemble(("diff ", QUIET), number(float(difference), 4)))
        phrases.append(Text.assemble(("rel ", QUIET), number(float(relative))))
    return phrases
