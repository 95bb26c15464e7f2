"""The finding in a few lines: for a failed assertion, and for the scrollback."""

from collections.abc import Iterator

from probe_tui.core.printable import printable
from probe_tui.core.report.headline import headline
from probe_tui.core.report.reopening import reopening_command
from probe_tui.core.report.results import Results
from probe_tui.core.report.wording import place

_SUSPECTS = 3


def failure_message(results: Results) -> str:
    count = f"{results.tally.failing:,} of {results.tally.total:,} rows fail; report() tells more"
    return "\n".join(map(printable, [headline(results), *_suspects(results, _SUSPECTS), count]))


def farewell(results: Results, row: int | None) -> str:
    """What stays on the terminal when the explorer has gone. `row` is the one that it showed last."""
    lines = [headline(results), *_suspects(results, 1 if results.tally.failing else 0)]
    if not results.progress.done:
        lines.append("The comparison was not finished.")
    if command := reopening_command(results, row):
        lines.append(f"To come back: {command}")
    return "\n".join(map(printable, lines))


def _suspects(results: Results, most: int) -> Iterator[str]:
    for number, suspect in enumerate(results.suspects[:most], 1):
        where = place(results.table, suspect.row)
        yield f"  {number}. {where}{': ' * bool(where)}{suspect.title}: {suspect.reason}"
