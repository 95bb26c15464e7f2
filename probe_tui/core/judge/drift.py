"""The error of each update of a weight, and how much of it Adam's healthy drift explains."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.flow.weights import Weights
from probe_tui.core.judge.allowance import CHANCE, LIMIT
from probe_tui.core.judge.op_table import KINK_GAIN
from probe_tui.core.judge.precision import PRECISIONS
from probe_tui.core.measure.rows import LEAST_ELEMENTS
from probe_tui.core.table.columns import Evidence, UpdateBasis
from probe_tui.core.table.table import Measurements, Side
from probe_tui.parsers.model.lazy import Array

_FEW_WEIGHTS = 3  # their median says nothing about the optimizer
_SUM_ROUNDINGS = 4  # in a recorded mean or norm
_NOISE = 0.1  # a gradient that is this far off holds little but rounding


class Drift(NamedTuple):
    """Arrays by update, in the order of `Weights.updates`. An error is relative to golden's update."""

    error: Array  # NaN where nothing is known of the update
    allowance: Array
    factor: Array  # the test's update over golden's
    size: Array  # of the largest element of golden's update


def needs_reading(table: Measurements, before: Array, after: Array) -> Array:
    """The updates whose values differ, and that no job has measured yet."""
    has_values = (table.best_evidence[before] == Evidence.VALUES) & (
        table.best_evidence[after] == Evidence.VALUES
    )
    differs = (table.n_diff[before] > 0) | (table.n_diff[after] > 0)
    unread: Array = has_values & differs & (table.update_basis[after] == UpdateBasis.NONE)
    return unread


def measure_drift(weights: Weights, gradient_error: Array, usual_error: Array, eps: Array) -> Drift:
    """Each argument is by update: the error of its gradient, that of all gradients, and the weight's eps."""
    table, (before, after) = weights.table, weights.updates
    luck = np.where(table.update_count[after] < LEAST_ELEMENTS, CHANCE, 1)
    # Without its own gradient, any element may be one whose sign rounding has flipped.
    is_blind = (table.update_basis[after] == UpdateBasis.MASKED) & (table.update_count[after] == 0)
    noise = np.maximum(table.update_noise[after], KINK_GAIN * gradient_error * is_blind)
    found = Drift(
        table.update_error[after],
        LIMIT * luck * noise,
        1 + table.update_slope[after],
        table.update_size[after],
    )
    largest = table.update_largest[after]
    at = np.flatnonzero(np.isin(table.best_evidence[after], (Evidence.STATISTICS, Evidence.CHECKSUM)))
    if len(at):
        by_statistics, largest[at] = _from_statistics(
            weights, before[at], after[at], gradient_error[at], usual_error[at], eps[at]
        )
        for column, values in zip(found, by_statistics, strict=True):
            column[at] = values
    # Drift moves an element by a step of the usual size, in either direction, and no further.
    reach = _by_step(np.fmax, found.size, weights.time[before])
    is_too_far = (largest > LIMIT * reach) & (table.update_basis[after] != UpdateBasis.REPLAYED)
    is_too_far &= ~(found.error > found.allowance)
    return found._replace(
        error=np.where(is_too_far, largest / reach, found.error),
        allowance=np.where(is_too_far, LIMIT, found.allowance),
    )


def _by_step(operation: np.ufunc, values: Array, time: Array) -> Array:
    """For each value, the result over all of its step."""
    total = np.zeros(time.max(initial=0) + 1)
    operation.at(total, time, values)
    result: Array = total[time]
    return result


def _figures(table: Measurements, side: Side, rows: Array) -> Array:
    return np.array(
        [side.min[rows], side.max[rows], side.mean[rows], side.norm[rows] / np.sqrt(table.numel[rows])]
    )


def _from_statistics(
    weights: Weights, before: Array, after: Array, gradient_error: Array, usual_error: Array, eps: Array
) -> tuple[Drift, Array]:
    """An update shows in how far it moves the minimum, the maximum, the mean and the norm.

    Also gives the test's largest move.
    """
    table, time = weights.table, weights.time[before]
    ours, theirs = (_figures(table, side, after) - _figures(table, side, before) for side in table.sides)
    rounding = _SUM_ROUNDINGS * np.maximum(eps, PRECISIONS["fp32"].eps) * table.golden.magnitude(after)
    size, largest = (np.fmax.reduce(np.abs(moves)) for moves in (ours, theirs))
    gaps = np.maximum(np.abs(theirs - ours) - rounding, 0)
    errors = np.where(gaps == 0, 0, gaps / np.array([size, size, *np.abs(ours[2:])]))
    # One element whose sign has flipped can move two figures. A third of a fused bias can be the key's noise.
    errors = np.sort(errors, axis=0)
    error = np.where(weights.is_bias[after] | np.isnan(errors[1]), errors[0], errors[1])
    allowance = LIMIT * KINK_GAIN * np.sqrt(gradient_error)
    ratios = np.sort(np.where(np.abs(ours) > LIMIT * rounding, theirs / ours, np.nan), axis=0)
    known = (~np.isnan(ratios)).sum(axis=0)
    factor = np.take_along_axis(
        ratios, np.array([np.maximum(known - 1, 0) // 2, known // 2]).clip(0, 3), axis=0
    ).mean(axis=0)

    # Drift has no direction. So a weight that stands still is wrong, as is a factor that most share.
    tells = ~np.isnan(factor) & (gradient_error < _NOISE)
    allowance[tells & (largest == 0)], error[tells & (largest == 0)] = 1 / CHANCE, 1
    for rows in _steps_of(np.flatnonzero(tells), time):
        shared = np.abs(np.median(factor[rows]) - 1)
        scatter = np.median(np.abs(factor[rows] - np.median(factor[rows])))
        limit = max(
            LIMIT * usual_error[rows[0]], LIMIT * scatter, np.median(LIMIT * rounding[rows] / size[rows])
        )
        if len(rows) >= _FEW_WEIGHTS and shared > limit:
            error[rows], allowance[rows] = np.abs(factor[rows] - 1), limit
    return Drift(error, allowance, factor, size), largest - rounding


def _steps_of(rows: Array, time: Array) -> list[Array]:
    rows = rows[np.argsort(time[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(time[rows])) + 1) if len(rows) else []
