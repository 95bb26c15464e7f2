"""A verdict's symbol and colour."""

from rich.text import Text

from probe_tui.core.query.tally import Tally
from probe_tui.core.report.wording import SYMBOLS
from probe_tui.core.table.columns import Verdict
from probe_tui.tui.styles import ALARM, BAD, GOOD, QUIET, WARNING

_PASSING = {Verdict.IDENTICAL: GOOD, Verdict.FINITE: GOOD, Verdict.CLOSE: GOOD, Verdict.PENDING: QUIET}


def verdict_style(verdict: Verdict, failing: bool) -> str:
    if failing:
        return ALARM if verdict == Verdict.NONFINITE else BAD
    return _PASSING.get(verdict, WARNING)


def badge(verdict: Verdict, failing: bool, words: str = "") -> Text:
    """A verdict's symbol, and some words in its colour."""
    return Text.assemble((f"{SYMBOLS[verdict]} {words}".rstrip(), verdict_style(verdict, failing)))


def failing_badge(tally: Tally) -> Text:
    """The worst verdict with its own count, as the banner gives it, and then the other failing rows."""
    worst = tally.failing_of(tally.worst)
    others = f"+{tally.failing - worst:,}" * (tally.failing > worst)
    return badge(tally.worst, bool(worst), f"{worst:,}{others}" * bool(worst))
