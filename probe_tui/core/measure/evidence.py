"""A class for each kind of evidence that takes reading: values, printed cells, signs and so on."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from probe_tui.core.measure.computed import Summary, against_summary
from probe_tui.core.measure.excerpts import measure_excerpt
from probe_tui.core.measure.printed_cells import measure_printed
from probe_tui.core.measure.printed_sums import with_sums
from probe_tui.core.measure.shares import moved_share
from probe_tui.core.measure.values import Figures, measure
from probe_tui.core.options import Tolerance
from probe_tui.core.table.array_pairs import ArrayPair
from probe_tui.core.table.columns import SIDES, State
from probe_tui.core.views.keyed import KeyedRef, KeyJoin
from probe_tui.parsers.model.lazy import Array, ArrayRef
from probe_tui.parsers.model.slots import Slots, Stats

_SIGNS_NEAR_ZERO = 0.06


@dataclass(slots=True)
class Unread:
    """A row whose arrays are yet to be measured."""

    row: int
    arrays: "Values"
    labels: tuple[str, str]
    sources: tuple[str, str]
    elements: int
    scale: float
    note: str  # how it was paired
    recorded_error: float  # what the statistics showed

    @property
    def places(self) -> tuple[str, ...]:
        return f"{self.labels[0]} {self.sources[0]}".strip(), f"{self.labels[1]} {self.sources[1]}".strip()

    def measure(self, tolerance: Tolerance | None) -> Figures:
        figures = self.arrays.measure(self, tolerance)
        if self.note and figures.get("remark"):
            figures["remark"] += f"; {self.note}"
        return figures


@dataclass(slots=True)
class Values(ArrayPair):
    def measure(self, row: Unread, tolerance: Tolerance | None) -> Figures:
        return measure(self.golden, self.test, tolerance, row.scale, places=row.places)


@dataclass(slots=True)
class PrintedCells(Values):
    def measure(self, row: Unread, tolerance: Tolerance | None) -> Figures:
        if self.golden and self.test and not (self.golden.printed and self.test.printed):
            return measure_excerpt(self.golden, self.test, tolerance, row.scale, row.places)
        golden, test = (side.printed if side else None for side in (self.golden, self.test))
        return measure_printed(golden, test, tolerance, row.scale)


@dataclass(slots=True)
class CellsAndSums(PrintedCells):
    stated: tuple[Stats | None, Stats | None] = field(kw_only=True)

    def measure(self, row: Unread, tolerance: Tolerance | None) -> Figures:
        figures = PrintedCells.measure(self, row, tolerance)
        return with_sums(figures, (self.golden, self.test), self.stated, tolerance, row.scale)


@dataclass(slots=True)
class Converted(Values):
    """Values of the stored shape that were changed for the comparison, as by leaving out padding."""

    stored: tuple[ArrayRef, ArrayRef] = field(kw_only=True)

    def as_stored(self) -> ArrayPair:
        return ArrayPair(*self.stored)


@dataclass(slots=True)
class ValuesAndStatistics(Values):
    """One side has values, and the other only statistics."""

    summary: Summary = field(kw_only=True)

    def measure(self, row: Unread, tolerance: Tolerance | None) -> Figures:
        figures = measure(self.golden, self.test, places=row.places)
        return against_summary(figures, self.summary, row.scale, tolerance)


@dataclass(slots=True)
class Signs(Values):
    holds_signs: ClassVar[bool] = True

    def measure(self, row: Unread, tolerance: Tolerance | None) -> Figures:
        figures = measure(self.golden, self.test, places=row.places)
        if figures["state"] == State.UNREADABLE:
            return figures
        if figures["state"] == State.SHAPE or figures["numel"] != row.elements:
            return {
                "state": State.UNREADABLE,
                "remark": f"{' or '.join(row.sources)}: its signs have another shape",
            }
        error = moved_share(figures["n_diff"], row.elements)
        outside = {}
        # An absolute tolerance allows the signs of small elements to differ, but the dump hides which.
        if tolerance is not None and error > max(tolerance.rtol, _SIGNS_NEAR_ZERO * (tolerance.atol > 0)):
            outside["n_outside"] = 1
        error = row.recorded_error if row.recorded_error > error else error
        kept = {name: figures[name] for name in ("state", "similarity", "coverage", "worst_index")}
        return kept | outside | {"measured_error": error, "measured_drift": error}


@dataclass(slots=True)
class KeyedTables(Values):
    """Only the rows whose keys both sides have are compared."""

    join: KeyJoin = field(kw_only=True)

    def measure(self, row: Unread, tolerance: Tolerance | None) -> Figures:
        figures = Values.measure(self, row, tolerance)
        if self.golden is None or self.test is None or figures["state"] != State.MEASURED:
            return figures
        shared, totals = self.join.rows[0], [len(keys) for keys in self.join.keys]
        figures |= {
            f"{side}_lone_keys": total - len(shared) for side, total in zip(SIDES, totals, strict=True)
        }
        remarks = []
        if figures["worst_index"]:
            remarks.append(f"worst at key {self.join.keys[0][shared[json.loads(figures['worst_index'])[0]]]}")
        if len(shared) < max(totals):
            figures["coverage"] = len(shared) / max(totals)
            remarks.append(
                f"{len(shared):,} keys shared, of {totals[0]:,} in golden and {totals[1]:,} in test"
            )
        if 2 * len(shared) < max(totals):
            figures |= {
                "measured_error": math.inf,
                "measured_drift": math.inf,
                "n_outside": max(totals) - len(shared),
            }
        return figures | {"remark": "; ".join(remarks)}


@dataclass(slots=True)
class Replicas(Values):
    """A tensor that several ranks hold whole. The one that is furthest off stands for all."""

    by_rank: Sequence[Values] = field(kw_only=True)
    holders: Sequence[str] = field(default=(), kw_only=True)  # of each, unless the n-th is rank n

    @classmethod
    def of(cls, golden: Sequence[ArrayRef | None], test: Sequence[ArrayRef | None]) -> "Replicas":
        """The side with fewer ranks starts again at its first."""
        ranks = range(max(len(golden), len(test)))
        return cls(by_rank=[of_arrays(golden[rank % len(golden)], test[rank % len(test)]) for rank in ranks])

    def of_replica(self, rank: int) -> ArrayPair:
        return self.by_rank[rank]

    def measure(self, row: Unread, tolerance: Tolerance | None) -> Figures:
        measured = [pair.measure(row, tolerance) for pair in self.by_rank]
        worst = max(range(len(measured)), key=lambda rank: _badness(measured[rank]))
        agree = len(set(map(_badness, measured))) == 1
        holder, count = (self.holders[worst], "") if self.holders else (f"rank {worst}", f" {len(measured)}")
        remark = f"all{count} replicas agree" if agree else f"the replicas disagree, {holder} the most"
        remarks = filter(None, (measured[worst].get("remark"), remark))
        return measured[worst] | {
            "worst_replica": worst,
            "replicas_differ": not agree,
            "remark": "; ".join(remarks),
        }


def _badness(figures: Figures) -> tuple[int, bool, bool, float, float]:
    error, n_diff = (x if (x := figures.get(name, 0)) == x else 0 for name in ("measured_error", "n_diff"))
    return (
        figures["state"],
        bool(figures.get("nonfinite_differs")),
        figures.get("n_outside", 0) > 0,
        error,
        n_diff,
    )


def array_pairs(golden: Slots, test: Slots) -> list[Values]:
    """For each row of two sides, its arrays as the kind of evidence that they are."""
    pairs = list(map(of_arrays, golden.array.tolist(), test.array.tolist()))
    has_array = golden.array.is_set | test.array.is_set
    for row in np.flatnonzero(~has_array & (golden.signs.is_set | test.signs.is_set)).tolist():
        pairs[row] = Signs(golden.signs[row], test.signs[row])
    has_sum = [
        side.has_stats & side.array.is_set & np.isnan(side.statistic("max")) for side in (golden, test)
    ]
    for row in np.flatnonzero(has_sum[0] | has_sum[1]).tolist():
        if isinstance(pairs[row], PrintedCells):
            stated = golden[row].stats, test[row].stats
            pairs[row] = CellsAndSums(golden.array[row], test.array[row], stated=stated)
    lacks_keys = golden.array.is_set & ~golden.keys.is_set | test.array.is_set & ~test.keys.is_set
    for row in np.flatnonzero(has_array & ~lacks_keys).tolist():
        join = KeyJoin(tuple(keys for side in (golden, test) if side.array[row] and (keys := side.keys[row])))
        ours, theirs = golden.array[row], test.array[row]
        pairs[row] = KeyedTables(
            ours and KeyedRef(ours, join, 0), theirs and KeyedRef(theirs, join, -1), join=join
        )
    for side, own, other in (("golden", golden, test), ("test", test, golden)):
        for row in np.flatnonzero(needs_statistics(other, own)).tolist():
            slot = own[row]
            assert slot.stats is not None
            summary = Summary(side, slot.shape, slot.dtype, slot.stats)
            pairs[row] = ValuesAndStatistics(golden.array[row], test.array[row], summary=summary)
    return pairs


def needs_statistics(own: Slots, other: Slots) -> Array:
    """The rows in which one side has all values but no statistics, and the other has only statistics."""
    rows: Array = own.array.is_set & ~own.has_stats & other.has_stats & ~other.array.is_set
    if rows.any():
        rows &= ~own.array.map(lambda array: array is not None and array.printed is not None)
    return rows


def of_arrays(golden: ArrayRef | None, test: ArrayRef | None) -> Values:
    is_printed = (golden and golden.printed) or (test and test.printed)
    return PrintedCells(golden, test) if is_printed else Values(golden, test)
