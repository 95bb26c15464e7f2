"""The `note` column: one plain sentence about a row."""

import json

import numpy as np

from probe_tui.core.measure.axes import axis_nouns
from probe_tui.core.query.curve_notes import curve_notes
from probe_tui.core.table.columns import Doubt, Evidence, Figure, Kind, Verdict
from probe_tui.core.table.table import Side, Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, HAS_POSITIVE_INF

_NONFINITE_NAMES = ((HAS_NAN, "NaN"), (HAS_POSITIVE_INF, "+Inf"), (HAS_NEGATIVE_INF, "-Inf"))
_DOUBTS = {
    Doubt.FAR: "its inputs are too far apart for a fault to show",
    Doubt.CANCELS: "its terms cancel, so it holds little but their rounding",
    Doubt.ABSORBED: "it overflows, but the tanh or sigmoid after it gives the same as for any large value",
    Doubt.SHARD: "it may be a shard that starts equal on all ranks, as a bias of zeros does",
    Doubt.TIE: "rounding can swap near-ties, and few elements differ",
    Doubt.DRIFT: "healthy drift: its gradients hold little but rounding, of which Adam makes full steps",
    Doubt.UNSEEN: "it may be drift, but the updates before this step were not compared",
}
_SELF_EXPLAINING = np.isin(
    list(Verdict), (Verdict.NONFINITE, Verdict.SHAPE, Verdict.DIFFERS, Verdict.UNCHECKED)
)


def notes(table: Table, rows: Array) -> list[str]:
    if table.setup.has_curves:
        return curve_notes(table, rows)
    result = [""] * len(rows)
    has_words = (table.remark.codes[rows] > 0) | (table.explanation.codes[rows] > 0)
    has_words |= table.not_replayed.codes[rows] > 0
    has_words |= _SELF_EXPLAINING[table.verdict[rows]] | (table.figure[rows] == Figure.ZEROS)
    has_words |= table.has_drifted[rows]
    for side in table.sides:
        has_words |= (side.nonfinite[rows] > 0) | side.ranks_disagree[rows]
    for index in np.flatnonzero(has_words).tolist():
        row = int(rows[index])
        finding = _explanation(table, row) if table.failing[row] else ""
        if table.verdict[row] == Verdict.NONFINITE and table.explained_kind[row] == Kind.LOCALISED:
            finding = f"{_finding(table, row)}; {finding}"
        parts = (finding or _finding(table, row), remark(table, row), _afterthought(table, row))
        result[index] = "; ".join(filter(None, parts))
    return result


def _explanation(table: Table, row: int) -> str:
    """The kind of the difference, and where it lies. `localised` says that too, but names no tokens."""
    kind, location = table.explanation[row], table.location[row]
    if table.explained_kind[row] == Kind.LOCALISED:
        return location if location and "axis-" in kind else _with_nouns(table, row, kind)
    return ", ".join(filter(None, (kind, location)))


def _with_nouns(table: Table, row: int, kind: str) -> str:
    """An "axis-1 slice" of a hidden state is a token."""
    nouns = axis_nouns(table.telling_name(row), tuple(json.loads(table.golden.shape[row] or "[]")))
    for axis, noun in enumerate(nouns):
        kind = kind.replace(f"axis-{axis} slice", noun) if noun else kind
    return kind


def remark(table: Table, row: int) -> str:
    """What a worker said of the row."""
    return f"not replayed: {table.not_replayed[row]}" if table.not_replayed[row] else table.remark[row]


def ranks_of(side: Side) -> str:
    return f"the {side.label} run's ranks" if side.label else "the ranks"


def _afterthought(table: Table, row: int) -> str:
    for side in reversed(table.sides):
        if side.ranks_disagree[row]:
            return f"{ranks_of(side)} disagree about it"
    golden = table.golden
    if table.figure[row] == Figure.ZEROS:
        ours, theirs, numel = (int(column[row]) for column in (golden.zero, table.test.zero, table.numel))
        return f"zeros {ours:,} → {theirs:,}, of {numel:,} elements"
    # Of two runs, it is enough to say that both hold it.
    is_mask = golden.nonfinite[row] and not golden.has_unexpected_nonfinite[row] and not table.scalar[row]
    return "intended, as in a mask" if is_mask and len(table.sides) == 1 else ""


def name_nonfinite(bits: int) -> str:
    return " and ".join(name for bit, name in _NONFINITE_NAMES if bits & bit)


def _finding(table: Table, row: int) -> str:
    """What can be said from the figures alone."""
    verdict = table.verdict[row]
    golden, test = table.golden.text[row], table.test.text[row]
    if table.scalar[row]:
        return f"{golden} → {test}" if golden and test and golden != test else ""
    if table.has_drifted[row]:
        return "healthy drift: its updates were right for their gradients"
    if table.doubt[row]:
        return _DOUBTS[Doubt(table.doubt[row])]
    if verdict == Verdict.SHAPE and not table.is_misfit[row]:
        return _shape_finding(table.golden.shape[row], table.test.shape[row])
    if table.golden.nonfinite[row] or table.test.nonfinite[row]:
        return _nonfinite_finding(table, row)
    if verdict == Verdict.DIFFERS and table.checksum_differs[row]:
        return f"checksum {golden} → {test}"
    if verdict == Verdict.UNCHECKED and table.evidence[row] == Evidence.NONE:
        return "" if remark(table, row) else "the dump holds no values or statistics to judge it by"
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
    golden, test = name_nonfinite(table.golden.nonfinite[row]), name_nonfinite(table.test.nonfinite[row])
    if golden == test:
        return f"both hold {golden}" + ", but not in the same elements" * bool(table.nonfinite_differs[row])
    held = zip(table.sides, (golden, test), strict=False)
    return ", ".join(f"{side.label} holds {what}".lstrip() for side, what in held if what)
