"""What a table of replayed calls says: each wrong call is a source, since each had its own inputs."""

from collections import Counter

import numpy as np

from probe_tui.core.judge.blame import Diagnosis, Suspect
from probe_tui.core.judge.diagnosis import MAX_SUSPECTS
from probe_tui.core.query.notes import notes
from probe_tui.core.report.wording import counted, place
from probe_tui.core.table.columns import SIDES, Cause, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

_RIGHT = (Verdict.IDENTICAL, Verdict.CLOSE)
_REASONS_SHOWN = 3


def diagnose_replay(table: Table) -> Diagnosis:
    """Fills in `cause`. The call that is furthest beyond its budget comes first, once for all its steps."""
    table["cause"] = np.where(table["failing"], Cause.SOURCE, Cause.NONE).astype(np.uint8)
    rows = table.in_order(table["failing"]) if len(table) else np.zeros(0, np.int64)
    with np.errstate(all="ignore"):
        excess = table["error"][rows] / table["budget"][rows]
    verdict = table["verdict"][rows]
    excess = np.where(verdict == Verdict.DIFFERS, excess, np.where(verdict == Verdict.UNREADABLE, 0, np.inf))
    worst: dict[tuple[int, int], int] = {}
    for row in rows[np.argsort(-excess, kind="stable")].tolist():
        name = table["call_name"][row] or -table["name"][row]
        worst.setdefault((int(table["category"][row]), int(name)), row)
    suspects = tuple(_suspect(table, row) for row in list(worst.values())[:MAX_SUSPECTS])
    wrong = [row for row in worst.values() if table["verdict"][row] != Verdict.UNREADABLE]
    return Diagnosis(suspects, len(wrong))


def _suspect(table: Table, row: int) -> Suspect:
    title = table.text("call_name", row) or table.text("name", row)
    note = notes(table, np.array([row]))[0]
    if table["verdict"][row] == Verdict.UNREADABLE:
        return Suspect(row, row, True, title, note, note)
    brief = describe_error(table, row)
    side = table.text("category", row)
    whose = f"The {side} run's" if side in SIDES else "Its"
    reason = f"{whose} output is not what its own inputs give in float64: {brief}."
    return Suspect(row, row, True, title, brief, f"{reason} Note: {note}." if note else reason)


def describe_error(table: Table, row: int) -> str:
    verdict, budget = table["verdict"][row], table["budget"][row]
    if verdict == Verdict.SHAPE:
        return "another shape"
    if verdict == Verdict.NONFINITE:
        return "NaN or Inf in other elements"
    if verdict == Verdict.IDENTICAL:
        return "identical"
    if (table["n_outside"][row] > 0 and not table["error"][row] > budget > 0) or not budget > 0:
        return f"{counted(int(table['n_outside'][row] or table['n_diff'][row]), 'element')} off"
    return f"error {table['error'][row]:.2g}, budget {budget:.2g}"


def replay_headline(table: Table, diagnosis: Diagnosis, done: bool) -> str:
    if diagnosis.suspects:
        suspect = diagnosis.suspects[0]
        if not diagnosis.sources:
            return f"Unreadable: {suspect.brief}"
        more = f", and {counted(diagnosis.sources - 1, 'more call')}" * (diagnosis.sources > 1)
        where = place(table, suspect.row)
        return f"{_who_is_wrong(table)} at {where}{': ' * bool(where)}{suspect.title} ({suspect.brief}){more}"
    if not done:
        return "Replaying…"
    if gap := what_was_not_replayed(table):
        return gap[0].upper() + gap[1:]
    right = int(np.isin(table["verdict"], _RIGHT).sum())
    rest = f"; {len(table) - right:,} unchecked" * (len(table) > right)
    limit = table.tolerance or "rounding"
    return f"Every replayed call is right: {counted(right, 'output')} within {limit} of float64{rest}"


def _who_is_wrong(table: Table) -> str:
    wrong = table["failing"] & (table["verdict"] != Verdict.UNREADABLE)
    sides = {table.words("category")[code] for code in np.unique(table["category"][wrong])} & set(SIDES)
    if len(sides) == len(SIDES):
        return "Both runs are wrong, worst"
    return f"The {sides.pop()} run is wrong" if sides else "Wrong"


def what_was_not_replayed(table: Table) -> str:
    """Empty if each run had a call replayed. One run's calls do not vouch for the other's."""
    right = np.isin(table["verdict"], _RIGHT) & (table["numel"] != 0)
    if not right.any():
        return f"nothing could be replayed: {_reasons(table, np.arange(len(table)))}"
    for side in table.replayed_runs:
        rows = np.flatnonzero(table.map_text("category", side.__eq__))
        if not right[rows].any():
            return f"nothing of the {side} run could be replayed: {_reasons(table, rows)}"
    return ""


def _reasons(table: Table, rows: Array) -> str:
    if not len(rows):
        return "the dump records no single ops with their outputs; dump at the level of APIs, with values"
    remarks = (table.text("remark", row) or "its result is empty" for row in rows.tolist())
    reasons = Counter(remark.removeprefix("not replayed: ") for remark in remarks)
    return "; ".join(f"{why} ({counted(n, 'output')})" for why, n in reasons.most_common(_REASONS_SHOWN))
