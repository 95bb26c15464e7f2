"""Where the cursor goes by itself as results come in, until the user moves it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probe_tui.core.report.results import Results
    from probe_tui.tui.trail import Spot

Aim = Callable[["Results"], int | None]


def top_suspect(results: "Results") -> int | None:
    """In a run that passes so far, that is only where rounding grows most, and changes all the time."""
    return results.answer_row if results.tally.failing or results.progress.done else None


def named(name: str) -> Aim:
    return lambda results: results.row_named(name)


def same_row(spot: "Spot") -> Aim:
    return lambda results: spot.find(results.table)
