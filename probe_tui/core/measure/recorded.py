"""Measures what a dump's metadata holds, for all rows of a block at once, and finds what must be read."""

import math
from typing import NamedTuple

import numpy as np

from probe_tui.core.measure.evidence import needs_statistics
from probe_tui.core.measure.shares import distribution_error
from probe_tui.core.measure.statistics import statistics_errors, too_coarse
from probe_tui.core.measure.values import format_shape
from probe_tui.core.options import Tolerance
from probe_tui.core.table.batch import Batch
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.core.table.schema import MEASURE, SCHEMA, MeasuredColumns, SideColumns
from probe_tui.parsers.model.coded import Coded, shared_codes
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Slots, Stats


class Recorded(NamedTuple):
    """The rows of a block. A side that lacks a row has a blank slot there."""

    golden: Slots
    test: Slots
    in_golden: Array
    in_test: Array
    scale: Array
    note: Array  # how each was paired
    flat: bool  # element counts stand in for the shapes
    running_means: bool  # on either side
    resolutions: tuple[float, float] = (0.0, 0.0)  # of each side's statistics

    def on_both(self, golden: Array, test: Array) -> Array:
        """Whether something holds for every side that has the row."""
        both: Array = (golden | ~self.in_golden) & (test | ~self.in_test)
        return both


def describe_recorded(rows: Recorded, labels: tuple[str, str]) -> Batch:
    """The columns that no statistic decides."""
    golden, test = rows.golden, rows.test
    batch = Batch(MEASURE, len(golden))
    for side, slots in zip(SIDES, (golden, test), strict=True):
        batch.put_all(f"{side}_", dtype=slots.dtype, text=slots.checksum)
        if not rows.flat:
            batch.put_all(f"{side}_", shape=slots.shape.converted(format_shape))
    shape = golden.shape.where(rows.in_golden, test.shape)
    numel = shape.map(lambda lengths: math.nan if lengths is None else math.prod(lengths, start=1.0), float)
    numel[np.where(rows.in_golden, golden.scalar.is_set, test.scalar.is_set)] = 1
    state, evidence, remark = _triage(rows, numel == 0, labels)
    batch.put_all(numel=numel, state=state, best_evidence=evidence, remark=remark)
    return batch


def measure_recorded(rows: Recorded, described: Batch, tolerance: Tolerance | None) -> Batch:
    """Those columns, and the rest."""
    golden, test = rows.golden, rows.test
    batch = Batch(MEASURE, described.size, dict(described.columns))
    for side, slots in zip(SIDES, (golden, test), strict=True):
        if slots.has_stats.any():
            batch.put_all(f"{side}_", **{name: slots.statistic(name) for name in Stats._fields})
    known = MeasuredColumns(batch.size, batch.columns)
    numel, state, evidence, remark = known.numel, known.state, known.best_evidence, known.remark
    paired = rows.in_golden & rows.in_test & (state == State.MEASURED)
    by_checksum, is_empty = paired & (evidence == Evidence.CHECKSUM), paired & (numel == 0)
    by_statistics = by_checksum | paired & (evidence == Evidence.STATISTICS) | (evidence == Evidence.SIGNS)
    if by_statistics.any() or is_empty.any():
        ours, theirs = (SideColumns(batch.size, batch.columns, f"{side}_") for side in SIDES)
        # Each side's figure is within half a step of the true one.
        slack = (rows.resolutions[0] + rows.resolutions[1] / rows.scale) / 2
        errors = {
            name: np.where(by_statistics, values, SCHEMA[name].default)
            for name, values in statistics_errors(
                ours, theirs, numel, rows.scale, tolerance, rows.running_means, slack
            ).items()
        }
        if any(rows.resolutions):
            is_coarse = too_coarse(ours, slack) & (errors["measured_error"] == 0) & ~is_empty
            for name in ("measured_error", "measured_drift", "slope"):
                errors[name][is_coarse] = np.nan
            words = f"its figures are rounded to {max(rows.resolutions):g}, which is too coarse to judge it"
            batch.put_all(
                remark=remark.where(remark.is_set | ~is_coarse, Coded.repeated(words, batch.size, ""))
            )
        errors["measured_error"][is_empty] = 0
        for row in np.flatnonzero(golden.distribution.is_set & test.distribution.is_set).tolist():
            error = distribution_error(golden.distribution[row], test.distribution[row], numel[row])
            for name in ("measured_error", "measured_drift"):
                errors[name][row] = np.fmax(errors[name][row], error)
        batch.put_all(**errors, n_diff=np.where(is_empty, 0, np.nan))
    if by_checksum.any():
        batch.put_all(
            checksum_differs=by_checksum & np.not_equal(*shared_codes(golden.checksum, test.checksum))
        )
    return batch


def row_excuses(golden: Slots, test: Slots, in_golden: Array) -> Coded[str]:
    """Why each row may differ. Of two tensors, either can be the one that holds no data."""
    are_tensors = golden.shape.is_set & test.shape.is_set
    return golden.excuse.where(in_golden & (golden.excuse.is_set | ~are_tensors), test.excuse)


def _triage(rows: Recorded, is_empty: Array, labels: tuple[str, str]) -> tuple[Array, Array, Coded[str]]:
    """Each row's state, the best evidence that all its sides have, and a remark."""
    golden, test, paired = rows.golden, rows.test, rows.in_golden & rows.in_test
    unreadable = golden.problem.is_set | test.problem.is_set
    scalars = rows.on_both(golden.scalar.is_set, test.scalar.is_set)
    mixed = (golden.scalar.is_set | test.scalar.is_set) & ~scalars
    other_shape = (
        golden.shape.is_set & test.shape.is_set & np.not_equal(*shared_codes(golden.shape, test.shape))
    )
    # Checksums of another length or dtype are incomparable, not different.
    checksums = (
        paired & golden.checksum.is_set & (golden.checksum.map(len, int) == test.checksum.map(len, int))
    )
    checksums &= np.equal(*shared_codes(golden.dtype, test.dtype))
    # The first that holds.
    conditions, states, evidences = zip(
        (unreadable, State.UNREADABLE, Evidence.NONE),
        (mixed, State.SHAPE, Evidence.NONE),
        (scalars, State.MEASURED, Evidence.VALUES),
        (rows.on_both(golden.array.is_set, test.array.is_set), State.PENDING, Evidence.VALUES),
        (other_shape, State.SHAPE, Evidence.NONE),
        (golden.signs.is_set & test.signs.is_set, State.PENDING, Evidence.SIGNS),
        (checksums, State.MEASURED, Evidence.CHECKSUM),
        (rows.on_both(golden.has_stats, test.has_stats), State.MEASURED, Evidence.STATISTICS),
        (is_empty, State.MEASURED, Evidence.VALUES),
        (needs_statistics(golden, test) | needs_statistics(test, golden), State.PENDING, Evidence.STATISTICS),
        (np.ones(len(paired), bool), State.MEASURED, Evidence.NONE),
        strict=True,
    )
    found = np.argmax(conditions, axis=0)
    state, evidence = np.array(states, np.uint8)[found], np.array(evidences, np.uint8)[found]

    excuse = row_excuses(golden, test, rows.in_golden)
    noted = np.flatnonzero(rows.note.astype(bool))
    remarks: dict[int, str] = dict(zip(noted.tolist(), rows.note[noted].tolist(), strict=True))
    for row in np.flatnonzero(excuse.is_set).tolist():
        if not scalars[row] or (paired[row] and golden.scalar[row] != test.scalar[row]):
            remarks[row] = excuse[row]
    for row in np.flatnonzero((state == State.SHAPE) & other_shape).tolist() if rows.flat else ():
        remarks[row] = (
            " → ".join(f"{math.prod(side.shape[row] or ()):,}" for side in (golden, test)) + " elements"
        )
    remarks |= dict.fromkeys(
        np.flatnonzero(mixed).tolist(), "a tensor on one side and a plain value on the other"
    )
    for row in np.flatnonzero(unreadable).tolist():
        slots, label = (golden, labels[0]) if golden.problem[row] else (test, labels[1])
        place = slots.source[row] + (f":{slots.line[row]}" if slots.line[row] else "")
        remarks[row] = f"{label} {place}: {slots.problem[row]}".removeprefix(" ")
    return state, evidence, Coded.sparse(remarks, len(paired), "").converted(str)
