"""Verdicts on training curves. Healthy runs drift apart gradually, so a fault is a jump in their gap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probe_tui.core.judge.blame import MAX_SUSPECTS, Blame, Diagnosis, Lead
from probe_tui.core.measure.curves import LAG
from probe_tui.core.options import Options
from probe_tui.core.table.columns import Cause, Doubt, Figure, State, Verdict
from probe_tui.core.table.schema import BLAME, JUDGE
from probe_tui.core.table.table import Measurements, Table
from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.lazy import Array


class Limits(NamedTuple):
    """Relative to golden's value."""

    first: float  # the gap that is allowed while nothing tells how the runs round
    least: float  # the gap that is always allowed
    lasting: float  # the largest gap that may stay on one side


LIMITS = {
    Quantity.LOSS: Limits(0.02, 0.003, 0.1),
    Quantity.NORM: Limits(0.1, 0.03, 0.4),
    Quantity.EVALUATION: Limits(0.02, 0.003, 0.1),
}
JUMP = 8  # how many times a gap may exceed the largest before it
_UNSTABLE = 3  # how many times it may exceed those of the last steps
LASTING_POINTS = 30
_LASTING_SHARE = 0.9
_SETTLED = 8  # points, whose gaps tell how the runs round
_FP32_GAP = 1e-5  # two points within this tell it already
_PLAINLY_CLOSE = 0.003
_LEAST_JUMP = 1e-4
_LONGEST_ONSET = 10  # points
_SPARSE = 0.25  # the limits grow with this power of the steps between two points
_SMALL = 0.1  # of a curve's first values
_ROUGH = 0.1  # of golden's own changes from point to point, which magnify rounding too
_ABOVE_PEAK = 2
_RATE_ROUNDING = 1e-9  # of the peak rate, where a schedule ends at zero
_NOISE_FACTOR = 3


def curve_rows(table: Measurements) -> list[slice]:
    """The rows of each curve, which are in the order of their steps."""
    starts = np.flatnonzero((table.place == 0) & (table.quantity > 0)).tolist()
    return [slice(*table.block_span(start)) for start in starts]


def may_hide_a_fault(table: Table) -> bool:
    """Whether a loss is plainly apart, with too few points to tell how the runs round."""
    is_loss = table.quantity == Quantity.LOSS
    is_apart = table.measured_error > _PLAINLY_CLOSE + table.resolution
    return bool((is_loss & is_apart).any() and table.points_before[is_loss].max() < _SETTLED)


def diagnose_curves(table: Measurements, options: Options, noise: Measurements | None) -> Diagnosis:
    judged = _judge(table, options, noise)
    leads = list(_leads(judged))[:MAX_SUSPECTS]
    unreadable = np.flatnonzero(judged.verdict == Verdict.UNREADABLE).tolist()
    sources = leads[:1] + [Lead(row, Blame.UNREADABLE, row) for row in unreadable]
    cause = judged.failing * np.uint8(Cause.INHERITED)
    cause[[lead.row for lead in sources]] = Cause.SOURCE
    return Diagnosis(judged.with_columns(BLAME, cause=cause), sources, len(leads[:1]), leads[1:])


def _judge(table: Measurements, options: Options, noise: Measurements | None) -> Table:
    curves = curve_rows(table)
    is_judged = table.quantity <= Quantity.EVALUATION
    nonfinite = [(side.nonfinite > 0) & is_judged for side in (table.golden, table.test)]
    is_skipped = _skipped_steps(table, curves, options)
    columns = {
        "golden_has_unexpected_nonfinite": nonfinite[0] & ~is_skipped,
        "test_has_unexpected_nonfinite": nonfinite[1] & ~is_skipped,
    }
    if len(table.sides) == 1:
        verdict = np.where(table.golden.nonfinite > 0, np.uint8(Verdict.NONFINITE), np.uint8(Verdict.FINITE))
        columns["budget"] = np.broadcast_to(np.nan, len(table))
    else:
        verdict, compared = _compare(table, curves, options, noise)
        columns |= compared
        for rows in curves:  # a NaN counts at a step that the other run does not log, too
            for ours, theirs in (nonfinite, nonfinite[::-1]):
                if not theirs[rows].any():
                    verdict[rows][ours[rows]] = Verdict.NONFINITE
    is_wrong = (verdict == Verdict.DIFFERS) | (verdict == Verdict.NONFINITE)
    verdict[is_wrong & (is_skipped | ~is_judged)] = Verdict.UNCHECKED
    verdict[table.state == State.UNREADABLE] = Verdict.UNREADABLE
    is_lost = (verdict >= Verdict.ONLY_TEST) & ~table.excused & is_judged
    failing = (verdict >= Verdict.UNREADABLE) | is_lost
    return table.with_columns(
        JUDGE,
        verdict=verdict,
        failing=failing,
        evidence=table.best_evidence,
        error=table.measured_error,
        **columns,
    )


def _skipped_steps(table: Measurements, curves: list[slice], options: Options) -> Array:
    """Under loss scaling, a gradient that overflows only costs its step. The next ones are finite again."""
    skipped = np.zeros(len(table), bool)
    for rows in curves:
        if table.quantity[rows.start] == Quantity.NORM and (
            table.scales_loss[rows.start] or options.precision == "fp16"
        ):
            is_bad = (table.golden.nonfinite[rows] | table.test.nonfinite[rows]) > 0
            # Even the last point may be one, as long as the one before it is finite.
            skipped[rows] = is_bad & (np.arange(len(is_bad)) <= np.flatnonzero(~is_bad).max(initial=-2) + 1)
    return skipped


def _compare(
    table: Measurements, curves: list[slice], options: Options, noise: Measurements | None
) -> tuple[Array, dict[str, Array]]:
    gap, size = table.measured_error, len(table)
    budget, has_noise, figure = np.full(size, np.nan), np.zeros(size, bool), np.zeros(size, np.uint8)
    is_off = np.zeros(size, bool)  # whatever its budget
    loss = next((rows for rows in curves if table.quantity[rows.start] == Quantity.LOSS), None)
    theirs = {noise.name[rows.start]: rows for rows in curve_rows(noise)} if noise else {}
    for rows in curves:
        golden = np.abs(table.golden.max[rows])
        if options.tolerance is not None:
            budget[rows] = options.tolerance.rtol + np.nan_to_num(options.tolerance.atol / golden)
            is_off[rows] = table.max_abs[rows] > options.tolerance.atol + options.tolerance.rtol * golden
        elif (quantity := table.quantity[rows.start]) == Quantity.RATE:
            peak = np.fmax.reduce(golden)
            budget[rows] = np.fmax(
                table.resolution[rows], _RATE_ROUNDING * peak / np.fmax(golden, table.max_abs[rows])
            )
        elif quantity in LIMITS:
            budget[rows] = _allowance(table, rows, loss)
            is_lasting = _is_lasting(table, rows)
            if noise and (same := theirs.get(table.name[rows.start])):
                healthy = _at_steps(
                    noise, same, np.fmax(noise.earlier_gap, noise.measured_error), table.step[rows]
                )
                has_noise[rows] = ~np.isnan(healthy)
                budget[rows] = np.fmax(budget[rows], _NOISE_FACTOR * healthy)
                is_lasting &= ~(gap[rows] <= _NOISE_FACTOR * healthy)
            is_off[rows] = is_lasting | _is_above_peak(table, rows)
            figure[rows][is_lasting & (gap[rows] <= budget[rows])] = Figure.SLOPE
    is_judged = table.quantity <= Quantity.EVALUATION
    if options.tolerance is None:
        _hold_after(table, curves, budget, ((gap > budget) | is_off) & is_judged, has_noise)
        is_off |= gap > budget
    verdict = np.full(size, Verdict.CLOSE, np.uint8)
    # Even a value of zero would pass such an allowance.
    is_blind = (
        (budget >= 1) & (gap > table.resolution + _PLAINLY_CLOSE) & ~is_off & (options.tolerance is None)
    )
    verdict[is_blind | ~is_judged] = Verdict.UNCHECKED
    verdict[~(gap > 0)] = Verdict.IDENTICAL
    verdict[is_off] = Verdict.DIFFERS
    verdict[table.nonfinite_differs] = Verdict.NONFINITE
    verdict[~table.golden.present] = Verdict.ONLY_TEST
    verdict[~table.test.present] = Verdict.ONLY_GOLDEN
    budget[np.isnan(gap)] = np.nan
    columns = {
        "budget": budget,
        "has_noise": has_noise,
        "figure": figure,
        "doubt": is_blind * np.uint8(Doubt.FAR),
    }
    return verdict, columns | {"input_error": table.earlier_gap}


def _allowance(table: Measurements, rows: slice, loss: slice | None) -> Array:
    """Infinite where the runs have drifted so far apart that any jump can be chance."""
    limits, earlier = LIMITS[Quantity(table.quantity[rows.start])], table.earlier_gap[rows]
    points, is_fp32 = table.points_before[rows], earlier < _FP32_GAP
    is_settled = (points >= _SETTLED) | (points >= 2) & is_fp32
    least = np.where(is_settled, limits.least, limits.first)
    least = np.fmax(least, _ROUGH * table.roughness[rows] * ~is_fp32)
    least *= table.interval[rows].astype(np.float32) ** _SPARSE
    least *= np.fmax(1, ~is_fp32 * _small(table, rows) / np.abs(table.golden.max[rows]))
    # An unstable phase of training multiplies 16-bit rounding from step to step.
    least = np.fmax(least, _UNSTABLE * _last_gaps(table.measured_error[rows]) * ~is_fp32)
    if loss is not None and loss != rows:  # once the losses have drifted apart, so has everything else
        earlier = np.fmax(earlier, _at_steps(table, loss, table.earlier_gap, table.step[rows]))
    allowance: Array = np.fmax(least, JUMP * earlier) + table.resolution[rows]
    allowance[JUMP * earlier >= 1 + JUMP * table.resolution[rows]] = np.inf
    return allowance


def _last_gaps(gaps: Array) -> Array:
    """The largest of those that are too recent for `earlier_gap`."""
    padded = np.append(np.zeros(LAG - 1), gaps)
    largest: Array = np.fmax.reduce([padded[at : at + len(gaps)] for at in range(LAG - 1)])
    return largest


def _small(table: Measurements, rows: slice) -> float:
    """Below this value, a curve counts as having reached zero. There, healthy runs are many times apart."""
    first = table.golden.max[rows][table.golden.present[rows]][:_SETTLED]
    return _SMALL * float(np.median(np.abs(np.nan_to_num(first, posinf=0)))) if len(first) else 0.0


def _at_steps(table: Measurements, rows: slice, column: Array, steps: Array) -> Array:
    """A column of one curve, at its last point up to each of the steps."""
    is_known = ~np.isnan(column[rows])
    found: Array = np.append(np.nan, column[rows][is_known])[
        np.searchsorted(table.step[rows][is_known], steps, "right")
    ]
    return found


def _is_lasting(table: Measurements, rows: slice) -> Array:
    """The points of a stretch in which one run stays well above the other, however slowly that came about."""
    known = np.flatnonzero(~np.isnan(table.measured_error[rows]))
    golden, test = table.golden.max[rows][known], table.test.max[rows][known]
    is_lasting = np.zeros(rows.stop - rows.start, bool)
    if len(known) < LASTING_POINTS:
        return is_lasting
    size = np.maximum(np.abs(golden), _small(table, rows))
    limit = LIMITS[Quantity(table.quantity[rows.start])].lasting * size
    for is_beyond in (test - golden > limit, golden - test > limit):
        if is_beyond.any():
            is_start = _sums(is_beyond)[LASTING_POINTS - 1 :] >= _LASTING_SHARE * LASTING_POINTS
            is_lasting[known] |= is_beyond & (_sums(np.pad(is_start, (0, LASTING_POINTS - 1))) > 0)
    return is_lasting


def _sums(flags: Array) -> Array:
    """Of each flag and those before it, `LASTING_POINTS` in all."""
    sums = np.cumsum(flags)
    sums[LASTING_POINTS:] -= sums[:-LASTING_POINTS].copy()
    return sums


def _is_above_peak(table: Measurements, rows: slice) -> Array:
    """A loss far above all of golden's is a spike, however far apart the runs were."""
    peak = np.fmax.reduce(table.golden.max[rows])
    is_loss = table.quantity[rows.start] != Quantity.NORM and peak > 0
    is_above: Array = is_loss & (table.test.max[rows] > _ABOVE_PEAK * peak)
    return is_above & (table.measured_error[rows] > table.resolution[rows])


def _hold_after(
    table: Measurements, curves: list[slice], budget: Array, is_beyond: Array, has_noise: Array
) -> None:
    """Once the runs have parted, their gap no longer tells what is healthy. So the allowances stay.

    They also lose their floor, which guards only against false alarms. That shows when each curve moved.
    """
    if (first := table.first_in_order(is_beyond)) is None:
        return
    parted = _onset(table, first)
    for rows in (it for it in curves if table.quantity[it.start] in LIMITS):
        start = rows.start + int(np.searchsorted(table.step[rows], parted))
        after = start + np.flatnonzero(~np.isnan(table.measured_error[start : rows.stop]))
        if len(after):
            held = np.fmin(budget[after[0]] - table.resolution[after[0]], _jump_limit(table, after[:1]))
            after = after[~has_noise[after]]
            budget[after] = np.minimum(budget[after], held + table.resolution[after])


def _jump_limit(table: Measurements, rows: Array) -> Array:
    """An allowance without its floor. NaN where too few points came before to tell."""
    earlier = table.earlier_gap[rows]
    is_known = (table.points_before[rows] >= _SETTLED) | (earlier < _FP32_GAP)
    return np.where(is_known, np.maximum(JUMP * earlier, _LEAST_JUMP), np.nan)


def _onset(table: Measurements, row: int) -> int:
    """The step of the first jump, if the gap has grown over several points up to this failing one."""
    rows = np.arange(max(row - int(table.place[row]), row - _LONGEST_ONSET), row)
    gaps = table.measured_error[rows]
    is_jump = gaps > _jump_limit(table, rows) + table.resolution[rows]
    is_gradual = table.quantity[row] in LIMITS and (JUMP * gaps > table.measured_error[row]).any()
    return int(table.step[rows[is_jump.argmax()] if is_gradual and is_jump.any() else row])


def _leads(table: Table) -> Iterator[Lead]:
    """Each curve's first failing point, the first NaN or Inf, and the first step that one run lacks."""
    is_lone = table.failing & (table.verdict <= Verdict.ONLY_GOLDEN)
    is_wrong = table.failing & (table.verdict >= Verdict.DIFFERS)
    firsts = {rows.start + int(is_wrong[rows].argmax()) for rows in curve_rows(table) if is_wrong[rows].any()}
    masks = (table.verdict == Verdict.NONFINITE, is_lone)
    firsts |= {row for mask in masks if (row := table.first_in_order(mask)) is not None}
    # A run that has a NaN at a step may well log nothing else there.
    for row in sorted(firsts, key=lambda row: (table.step[row], is_lone[row], table.stage[row])):
        yield Lead(row, Blame.MISSING if is_lone[row] else Blame.TENSOR, row)
