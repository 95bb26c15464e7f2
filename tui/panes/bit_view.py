"""Draws the bits of the element under the Diff pane's cursor."""

from rich.text import Text

from probe_tui.core.detail.bits import bits_of
from probe_tui.core.phrases import counted
from probe_tui.tui.panes.value_grid import Viewport
from probe_tui.tui.styles import BAD, GOLDEN, QUIET, TEST, fit, plain

BIT_LINES = 3
_MARGIN = 7


def draw_bits(view: Viewport, titles: list[str], width: int) -> list[Text]:
    """A line a side, and carets under the bits that differ. Nothing where the dump holds no bits."""
    named = zip(view.elements, titles, (GOLDEN, TEST), strict=False)
    sides = [side for side in named if side[0] is not None]
    stored = view.pair.has_numbers and not view.pair.is_printed
    if not stored or (bits := bits_of([element for element, _, _ in sides])) is None:
        return []
    differing, lines = bits.differing, []
    for digits, (_, title, style) in zip(bits.digits, sides, strict=True):
        text = Text(digits)
        for at in differing:
            text.stylize(f"bold {BAD}", at, at + 1)
        lines.append(fit(plain(title, style), _MARGIN) + text)
    remarks = [f"{bits.dtype}: {bits.fields}"]
    if differing:
        carets = "".join("^" if at in differing else " " for at in range(len(bits.digits[0])))
        lines.append(plain(" " * _MARGIN + carets, BAD))
        apart = "" if bits.steps is None else f", {bits.steps:,} ulp apart"
        remarks.append(f"unequal in {counted(len(differing), 'bit')}{apart}")
    for y, remark in enumerate(remarks):
        if lines[y].cell_len + 2 + len(remark) <= width:
            lines[y] += plain(f"  {remark}", QUIET)
        else:
            lines.append(plain(remark, QUIET))
    return lines
