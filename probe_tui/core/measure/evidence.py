"""Measures one row, in whichever way its evidence calls for."""

import json
import math
from dataclasses import dataclass, replace

from probe_tui.core.measure.arrays import Figures, measure
from probe_tui.core.measure.printed import measure_printed
from probe_tui.core.measure.shares import Signs, moved_share
from probe_tui.core.options import Tolerance
from probe_tui.core.table.batch import Replicas
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.core.views.keyed import KeyedRef
from probe_tui.parsers.model.lazy import ArrayRef
from probe_tui.parsers.model.printed import PrintedArray

_SIGNS_NEAR_ZERO = 0.06


@dataclass(slots=True)
class Unread:
    """A row whose arrays are yet to be measured."""

    row: int
    golden: ArrayRef | None
    test: ArrayRef | None
    sources: tuple[str, str]
    elements: int
    scale: float
    remark: str = ""
    recorded_error: float = math.nan  # what the statistics showed


def measure_row(item: Unread, tolerance: Tolerance | None) -> Figures:
    figures = _measure(item, tolerance)
    if item.remark and figures.get("remark"):
        figures["remark"] += f"; {item.remark}"
    return figures


def _measure(item: Unread, tolerance: Tolerance | None) -> Figures:
    golden, test = item.golden, item.test
    if isinstance(golden, Replicas) or isinstance(test, Replicas):
        return _worst_replica(item, tolerance)
    if isinstance(golden, PrintedArray) or isinstance(test, PrintedArray):
        if isinstance(golden, PrintedArray | None) and isinstance(test, PrintedArray | None):
            return measure_printed(golden, test, tolerance, item.scale)
        return {"state": State.MEASURED, "evidence": Evidence.NONE, "remark": "one side is only an excerpt"}
    if isinstance(golden, Signs):
        return _compare_signs(item, tolerance)
    figures = measure(golden, test, tolerance, item.scale, sources=item.sources)
    if isinstance(golden, KeyedRef) and test is not None and figures["state"] == State.MEASURED:
        figures |= _count_keys(golden, figures)
    return figures


def _compare_signs(item: Unread, tolerance: Tolerance | None) -> Figures:
    figures = measure(item.golden, item.test, sources=item.sources)
    if figures["state"] == State.UNREADABLE:
        return figures
    if figures["state"] == State.SHAPE or figures["numel"] != item.elements:
        return {
            "state": State.UNREADABLE,
            "remark": f"{' or '.join(item.sources)}: its signs have another shape",
        }
    error = moved_share(figures["n_diff"], item.elements)
    outside = {}
    # An absolute tolerance allows the signs of small elements to differ, but the dump hides which those are.
    if tolerance is not None and error > max(tolerance.rtol, _SIGNS_NEAR_ZERO * (tolerance.atol > 0)):
        outside["n_outside"] = 1
    error = item.recorded_error if item.recorded_error > error else error
    kept = {name: figures[name] for name in ("state", "similarity", "coverage", "worst_index")}
    return kept | outside | {"error": error, "drift": error}


def _count_keys(golden: KeyedRef, figures: Figures) -> Figures:
    shared = len(golden.join.rows[0])
    totals = [len(keys) for keys in golden.join.keys]
    counts: Figures = {f"{side}_lone_keys": total - shared for side, total in zip(SIDES, totals, strict=True)}
    remarks = []
    if figures["worst_index"]:
        row = json.loads(figures["worst_index"])[0]
        remarks.append(f"worst at key {golden.resolve().keys(slice(row, row + 1))[0]}")
    if shared < max(totals):
        counts["coverage"] = shared / max(totals)
        remarks.append(f"{shared:,} keys shared, of {totals[0]:,} in golden and {totals[1]:,} in test")
    if 2 * shared < max(totals):
        counts |= {"error": math.inf, "drift": math.inf, "n_outside": max(totals) - shared}
    return counts | {"remark": "; ".join(remarks)}


def _worst_replica(item: Unread, tolerance: Tolerance | None) -> Figures:
    sides = [side if isinstance(side, Replicas) else None for side in (item.golden, item.test)]
    count = max(len(side.copies) for side in sides if side is not None)
    measured = []
    for copy in range(count):
        golden, test = (Replicas.pick(side, copy) for side in (item.golden, item.test))
        measured.append(_measure(replace(item, golden=golden, test=test), tolerance))

    def badness(figures: Figures) -> tuple[int, bool, bool, float, float]:
        error, n_diff = (x if (x := figures.get(name, 0)) == x else 0 for name in ("error", "n_diff"))
        return (
            figures["state"],
            bool(figures.get("nonfinite_differs")),
            figures.get("n_outside", 0) > 0,
            error,
            n_diff,
        )

    worst = max(range(count), key=lambda copy: badness(measured[copy]))
    agree = len({badness(figures) for figures in measured}) == 1
    remark = f"all {count} replicas agree" if agree else f"the replicas disagree, rank {worst} the most"
    remarks = filter(None, (measured[worst].get("remark"), remark))
    return measured[worst] | {"copy": worst, "remark": "; ".join(remarks)}
