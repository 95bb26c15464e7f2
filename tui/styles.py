"""The palette: the terminal's own 16 colours, which suit light and dark backgrounds alike."""

from rich.text import Text

from probe_tui.core.printable import printable
from probe_tui.core.report.wording import SYMBOLS
from probe_tui.core.table.columns import Verdict

QUIET = "dim"
KEY = "bold cyan"
GOOD = "green"
BAD = "red"
WARNING = "yellow"
ALARM = "magenta"
GOLDEN = "yellow"
TEST = "cyan"
CURSOR = "reverse"

_PASSING = {Verdict.IDENTICAL: GOOD, Verdict.FINITE: GOOD, Verdict.CLOSE: GOOD, Verdict.PENDING: QUIET}


def verdict_style(verdict: Verdict, failing: bool) -> str:
    if failing:
        return ALARM if verdict == Verdict.NONFINITE else BAD
    return _PASSING.get(verdict, WARNING)


def badge(verdict: Verdict, failing: bool, words: str = "") -> Text:
    """A verdict's symbol, and some words in its colour."""
    return Text.assemble((f"{SYMBOLS[verdict]} {words}".rstrip(), verdict_style(verdict, failing)))


def plain(text: str, style: str = "") -> Text:
    """Text from a dump: never markup, and never an escape sequence."""
    return Text.assemble((printable(text), style))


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
