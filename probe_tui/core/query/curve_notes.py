"""The `note` column for the points of training curves."""

import numpy as np

from probe_tui.core.table.columns import Doubt, Figure, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.lazy import Array


def curve_notes(table: Table, rows: Array) -> list[str]:
    notes = np.full(len(rows), "", object)
    verdict, is_unchecked = table.verdict[rows], table.verdict[rows] == Verdict.UNCHECKED
    for side, lone in ((table.golden, Verdict.ONLY_TEST), (table.test, Verdict.ONLY_GOLDEN)):
        notes[verdict == lone] = f"the {side.name} run has ended"
        notes[(verdict == lone) & table.excused[rows]] = f"the {side.name} run does not log it here"
    notes[table.figure[rows] == Figure.SLOPE] = "the gap stays on one side"
    notes[is_unchecked] = "the loss scaler skips this step"
    notes[is_unchecked & (table.quantity[rows] > Quantity.EVALUATION)] = (
        "only losses, rates and gradient norms are judged"
    )
    notes[table.doubt[rows] == Doubt.FAR] = "the runs have drifted too far apart for a jump to show"
    for at in np.flatnonzero(verdict == Verdict.UNREADABLE).tolist():
        notes[at] = table.remark[rows[at]]
    return list(notes)
