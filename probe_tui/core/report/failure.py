"""The finding, as short as a failed assertion should be."""

from probe_tui.core.printable import printable
from probe_tui.core.report.headline import headline
from probe_tui.core.report.results import Results
from probe_tui.core.report.wording import place

_SUSPECTS = 3


def failure_message(results: Results) -> str:
    lines = [headline(results)]
    for number, suspect in enumerate(results.suspects[:_SUSPECTS], 1):
        where = place(results.table, suspect.row)
        lines.append(f"  {number}. {where}{': ' * bool(where)}{suspect.title}: {suspect.reason}")
    lines.append(f"{results.tally.failing:,} of {results.tally.total:,} rows fail; report() tells more")
    return "\n".join(map(printable, lines))
