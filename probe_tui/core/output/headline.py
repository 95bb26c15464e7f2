"""The one line that answers the user's question."""

import numpy as np

from probe_tui.core.output.wording import counted, place
from probe_tui.core.run.results import Results
from probe_tui.core.table.columns import Evidence, Verdict, label


def headline(results: Results) -> str:
    table, tally = results.table, results.tally
    if tally.failing:
        suspect = results.diagnosis.suspects[0]
        where = place(table, suspect.row)
        name = table.text("name", suspect.row)
        return f"First failure{' at ' * bool(where)}{where}: {name} ({suspect.reason})"
    if not results.progress.done:
        return "Nothing fails so far" if tally.judged else "Reading…"
    if not results.conclusive:
        return "Nothing could be judged: the dumps hold no values, statistics or checksums that pair up"
    rows = counted(tally.judged, "row")
    if table.single:
        return f"No NaN or Inf in {rows}"
    agreeing = np.isin(table["verdict"], (Verdict.IDENTICAL, Verdict.CLOSE))
    tensors = agreeing & ~table["scalar"]
    kinds = np.unique(table["evidence"][tensors if tensors.any() else agreeing])[::-1]
    evidence = " and ".join(label(Evidence(int(kind))) for kind in kinds)
    how = "agree within rounding" if tally.of(Verdict.CLOSE) else "are identical"
    rest = f"; {tally.total - tally.judged:,} more could not be compared" * (tally.total > tally.judged)
    return f"The runs {how}: {rows}, judged by {evidence}{rest}"
