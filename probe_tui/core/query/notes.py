"""The `note` column: one plain sentence about a row."""

import json

import numpy as np

from probe_tui.core.table.columns import SIDES, Evidence, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, HAS_POSITIVE_INF

_NONFINITE_NAMES = ((HAS_NAN, "NaN"), (HAS_POSITIVE_INF, "+Inf"), (HAS_NEGATIVE_INF, "-Inf"))
_SELF_EXPLAINING = np.isin(
    list(Verdict), (Verdict.NONFINITE, Verdict.SHAPE, Verdict.DIFFERS, Verdict.UNCHECKED)
)


def notes(table: Table, rows: Array) -> list[str]:
    result = [""] * len(rows)
    has_words = (table["remark"][rows] > 0) | (table["explanation"][rows] > 0)
    has_words |= _SELF_EXPLAINING[table["verdict"][rows]]
    has_words |= (table["golden_nonfinite"][rows] | table["test_nonfinite"][rows]) > 0
    if table.notes:
        has_words |= np.array([row in table.notes for row in rows.tolist()], bool)
    for index in np.flatnonzero(has_words).tolist():
        row = int(rows[index])
        finding = table.text("explanation", row) if table["failing"][row] else ""
        parts = (finding or _finding(table, row), remark(table, row), table.notes.get(row))
        result[index] = "; ".join(filter(None, parts))
    return result


def remark(table: Table, row: int) -> str:
    """What a worker said of the row. A lone run is stored as golden, but is not called so."""
    text = table.text("remark", row)
    is_lone = table.single or (table.replayed and not table.replayed_runs)
    return text.removeprefix("golden ") if is_lone else text


def name_nonfinite(bits: int) -> str:
    return " and ".join(name for bit, name in _NONFINITE_NAMES if bits & bit)


def _finding(table: Table, row: int) -> str:
    """What can be said from the figures alone."""
    verdict = table["verdict"][row]
    golden, test = (table.text(f"{side}_text", row) for side in SIDES)
    if table["scalar"][row]:
        return f"{golden} → {test}" if golden and test and golden != test else ""
    if verdict == Verdict.SHAPE:
        return _shape_finding(*(table.text(f"{side}_shape", row) for side in SIDES))
    if table["golden_nonfinite"][row] or table["test_nonfinite"][row]:
        return _nonfinite_finding(table, row)
    if verdict == Verdict.DIFFERS and table["checksum_differs"][row]:
        return f"checksum {golden} → {test}"
    if verdict == Verdict.UNCHECKED and table["evidence"][row] == Evidence.NONE:
        return "" if table["remark"][row] else "the dump holds no values or statistics to judge it by"
    return ""


def _shape_finding(golden: str, test: str) -> str:
    if not (golden and test):
        return ""
    a, b = json.loads(golden), json.loads(test)
    changed = [pair for pair in zip(b, a, strict=False) if pair[0] != pair[1]]
    is_shard = len(a) == len(b) and len(changed) == 1 and changed[0][0] and changed[0][1] % changed[0][0] == 0
    hint = (
        f", as if one of {changed[0][1] // changed[0][0]} shards with the other ranks missing"
        if is_shard
        else ""
    )
    return f"shape {golden} → {test}{hint}"


def _nonfinite_finding(table: Table, row: int) -> str:
    golden, test = (name_nonfinite(table[f"{side}_nonfinite"][row]) for side in SIDES)
    if table.single:
        return f"holds {golden}"
    if golden == test:
        return f"both hold {golden}" + (
            ", but not in the same elements" * bool(table["nonfinite_differs"][row])
        )
    return ", ".join(f"{side} holds {what}" for side, what in zip(SIDES, (golden, test), strict=True) if what)
