"""Draws the bits of the element under the Diff pane's cursor."""

from rich.text import Text

from probe_tui.core.detail.bits import Bits, bits_of, in_one_dtype
from probe_tui.core.phrases import counted
from probe_tui.tui.panes.value_grid import Viewport
from probe_tui.tui.styles import BAD, GOLDEN, QUIET, TEST, fit, plain

_MARGIN = 8


def draw_bits(view: Viewport, titles: list[str], width: int) -> list[Text]:
    """A line a side, in its own dtype, and carets under the bits that differ."""
    named = zip(view.elements, titles, (GOLDEN, TEST), strict=False)
    sides = [
        (bits, title, style)
        for value, title, style in named
        if value is not None and (bits := bits_of(value))
    ]
    if view.pair.is_printed or not sides:
        return []
    both = in_one_dtype(*view.elements) if len(sides) == 2 else None
    compared = [bits for value in both or () if (bits := bits_of(value))]
    differing = compared[0].differing(compared[1]) if compared else []

    lines = []
    for at, (bits, title, style) in enumerate(sides):
        is_compared = bool(compared) and bits.dtype == compared[at].dtype
        lines += _lines(plain(title, style), bits, differing * is_compared, bits.dtype, width)
        if compared and not is_compared:
            lines += _lines(
                plain("rounded", style), compared[at], differing, f"to {compared[at].dtype}", width
            )
    if differing:
        carets = "".join("^" if at in differing else " " for at in range(len(compared[0].digits)))
        steps = compared[0].steps_to(compared[1])
        apart = f"unequal in {counted(len(differing), 'bit')}" + f", {steps or 0:,} ulp apart" * (
            steps is not None
        )
        lines += _with_remark(plain(" " * _MARGIN + carets, BAD), apart, width)
    return lines + [plain(f"{'':{_MARGIN}}sign, exponent, mantissa", QUIET)] * (len(sides[0][0].fields) > 1)


def _lines(title: Text, bits: Bits, differing: list[int], remark: str, width: int) -> list[Text]:
    digits = Text(bits.digits)
    for at in differing:
        digits.stylize(f"bold {BAD}", at, at + 1)
    return _with_remark(fit(title, _MARGIN) + digits, remark, width)


def _with_remark(line: Text, remark: str, width: int) -> list[Text]:
    if line.cell_len + 2 + len(remark) <= width:
        return [line + plain(f"  {remark}", QUIET)]
    return [line, plain(" " * _MARGIN + remark, QUIET)]
