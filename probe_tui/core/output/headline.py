"""The one line that answers the user's question."""

import numpy as np

from probe_tui.core.diagnose.unpaired import little_pairs
from probe_tui.core.output.wording import counted, place
from probe_tui.core.run.results import Results
from probe_tui.core.table.columns import Evidence, Verdict, label


def headline(results: Results) -> str:
    table, tally = results.table, results.tally
    if tally.failing:
        return _where_it_starts(results)
    if not results.progress.done:
        return "Nothing fails so far" if tally.judged else "Reading…"
    if not results.conclusive:
        return "Nothing could be judged: the dumps hold no values, statistics or checksums that pair up"
    rows = counted(tally.judged, "row")
    lone = tally.of(Verdict.ONLY_GOLDEN) + tally.of(Verdict.ONLY_TEST)
    unjudged = tally.total - tally.judged - lone
    rest = f"; {lone:,} in one run only" * bool(lone) + f"; {unjudged:,} unchecked" * bool(unjudged)
    if table.single:
        return f"No NaN or Inf in {rows}{rest}"
    agreeing = np.isin(table["verdict"], (Verdict.IDENTICAL, Verdict.CLOSE))
    tensors = agreeing & ~table["scalar"]
    kinds = np.unique(table["evidence"][tensors if tensors.any() else agreeing])[::-1]
    evidence = " and ".join(label(Evidence(int(kind))).replace("sample", "printed samples") for kind in kinds)
    how = "agree within rounding" if tally.of(Verdict.CLOSE) else "are identical"
    return f"The runs {how}: {rows}, judged by {evidence}{rest}"


def _where_it_starts(results: Results) -> str:
    table, diagnosis = results.table, results.diagnosis
    if results.progress.done and little_pairs(table):
        return f"Little pairs up: {results.notices[0]}"
    suspect = diagnosis.suspects[0]
    where = place(table, suspect.row)
    start = "Starts" if results.progress.done else "So far, starts"
    if table["verdict"][suspect.row] == Verdict.UNREADABLE:
        return f"Unreadable: {suspect.brief}"
    more = f", and in {counted(diagnosis.sources - 1, 'more place')}" * (diagnosis.sources > 1)
    return f"{start} at {where}{': ' * bool(where)}{suspect.title} ({suspect.brief}){more}"
