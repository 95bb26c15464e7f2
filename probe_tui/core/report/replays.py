"""What a table of replayed calls says."""

from collections import Counter

import numpy as np

from probe_tui.core.phrases import counted
from probe_tui.core.table.columns import SIDES, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

_RIGHT = (Verdict.IDENTICAL, Verdict.CLOSE)
_REASONS_SHOWN = 3


def describe_replay(table: Table, row: int) -> str:
    verdict, budget = table.verdict[row], table.budget[row]
    if verdict == Verdict.SHAPE:
        return "another shape"
    if verdict == Verdict.NONFINITE:
        return "NaN or Inf in other elements"
    if verdict == Verdict.IDENTICAL:
        return "identical"
    if (table.n_outside[row] > 0 and not table.error[row] > budget > 0) or not budget > 0:
        return f"{counted(int(table.n_outside[row] or table.n_diff[row]), 'element')} off"
    return f"error {table.error[row]:.2g}, budget {budget:.2g}"


def all_right(table: Table) -> str:
    """The first line of a replay in which no call is wrong."""
    right = int(np.isin(table.verdict, _RIGHT).sum())
    rest = f"; {len(table) - right:,} unchecked" * (len(table) > right)
    limit = table.setup.tolerance or "rounding"
    return f"Every replayed call is right: {counted(right, 'output')} within {limit} of float64{rest}"


def who_is_wrong(table: Table) -> str:
    wrong = table.failing & (table.verdict != Verdict.UNREADABLE)
    sides = {table.category.values[code] for code in np.unique(table.category.codes[wrong])} & set(SIDES)
    if len(sides) == len(SIDES):
        return "Both runs are wrong, worst"
    return f"The {sides.pop()} run is wrong" if sides else "Wrong"


def what_was_not_replayed(table: Table) -> str:
    """Empty if each run had a call replayed. One run's calls do not vouch for the other's."""
    right = np.isin(table.verdict, _RIGHT) & (table.numel != 0)
    if not right.any():
        return f"nothing could be replayed: {_reasons(table, np.arange(len(table)))}"
    for side in table.setup.replayed_runs:
        rows = np.flatnonzero(table.category.map(side.__eq__))
        if not right[rows].any():
            return f"nothing of the {side} run could be replayed: {_reasons(table, rows)}"
    return ""


def _reasons(table: Table, rows: Array) -> str:
    if not len(rows):
        return "the dump records no single ops with their outputs; dump at the level of APIs, with values"
    remarks = (table.not_replayed[row] or table.remark[row] or "its result is empty" for row in rows.tolist())
    reasons = Counter(remarks)
    return "; ".join(f"{why} ({counted(n, 'output')})" for why, n in reasons.most_common(_REASONS_SHOWN))
