"""The palette, which suits light and dark backgrounds alike, and pieces of styled text."""

from typing import Any

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from probe_tui.core.printable import printable

QUIET = "dim"
KEY = "bold cyan"
GOOD = "green"
BAD = "red"
# The terminal's own yellow is unreadable on white, so these two are mid-tones of its 256 colours.
WARNING = "color(130)"
GOLDEN = "color(136)"
ALARM = "magenta"
TEST = "cyan"
CURSOR = "reverse"


def plain(text: str, style: str = "") -> Text:
    """Text from a dump: never markup, and never an escape sequence."""
    return Text.assemble((printable(text), style))


def clickable(text: Text, *target: str | int | tuple[int, int], start: int = 0) -> Text:
    """A click on it reaches its widget's `clicked`, wherever the text ends up in a line."""
    text.stylize(Style.from_meta({"target": target}), start)
    return text


def target_at(line: Text, x: int) -> tuple[tuple[Any, ...], int] | None:
    """What a click on this cell of a line means, and how far into that text it is."""
    for span in line.spans:
        if isinstance(span.style, Style) and (target := span.style.meta.get("target")):
            start = cell_len(line.plain[: span.start])
            if start <= x < cell_len(line.plain[: span.end]):
                return target, x - start
    return None


def fit(text: Text | str, width: int, right: bool = False) -> Text:
    """Exactly `width` cells."""
    fitted = plain(text) if isinstance(text, str) else text.copy()
    if width <= 0:
        return Text()
    if fitted.cell_len > width:
        fitted.rstrip()  # padding is not worth an ellipsis
        fitted.truncate(width, overflow="ellipsis")
    (fitted.pad_left if right else fitted.pad_right)(width - fitted.cell_len)
    return fitted


def hints(pairs: list[tuple[str, str]], width: int, keep_last: int = 0) -> Text:
    """Keys and what they do. Those that do not fit are dropped from the end, except the last few."""
    pieces = [Text.assemble((key, KEY), f" {words}") for key, words in pairs]
    while len(pieces) > keep_last and sum(piece.cell_len + 2 for piece in pieces) - 2 > width:
        del pieces[-1 - keep_last]
    return Text("  ").join(pieces)
