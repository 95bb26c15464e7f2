"""How much error a weight that has drifted hands to the calls that use it."""

import numpy as np

from probe_tui.core.flow.weights import Weights
from probe_tui.core.judge.figures import Levels
from probe_tui.core.judge.gains import Gains
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part

# An update is made of the layer's own inputs. So drift lies along them, and averages out less than rounding.
_ALONG_INPUTS = 2


def handed_on(weights: Weights, gains: Gains, levels: Levels) -> Levels:
    """A bias that began at zero can be all drift, and still be tiny beside the result that it is added to."""
    table, inputs = weights.table, gains.inputs
    is_drifting = (
        weights.is_value & (table.step > 0) & (table.part == 0) & weights.is_paired & ~table.nonfinite_differs
    )
    result = inputs.first(inputs.outputs)[table.call]
    rows = np.flatnonzero(is_drifting & weights.is_bias & (result >= 0))
    share = np.nan_to_num(_largest_gap(weights, rows) / gains.size[result[rows]], nan=np.inf)
    changed = Levels(*(level.copy() for level in levels))
    for level in changed:
        level[rows] = np.minimum(level[rows], share)
    # One row of a product's weight makes one column of the result, and none of its rows.
    rows = np.flatnonzero(is_drifting & take(gains.averages, result, False))
    changed.row[rows] = np.minimum(changed.row[rows], changed.typical[rows])
    for level in changed:
        level[rows] *= _ALONG_INPUTS
    return changed


def unseen_use(weights: Weights, gains: Gains, level: Array) -> Array:
    """By row: the error that it may have from a weight which no recorded call took, such as a class token."""
    table, inputs = weights.table, gains.inputs
    is_taken = np.zeros(weights.count, bool)
    is_taken[weights.number[weights.is_value & (table.part == 0) & ~inputs.has_submodules[table.call]]] = True
    rows = np.flatnonzero(
        weights.is_value & weights.is_paired & (table.step > 0) & ~take(is_taken, weights.number, True)
    )
    gap, error = np.zeros((2, max(len(weights.steps), 1)))
    np.fmax.at(gap, weights.time[rows], np.fmin(level[rows] * gains.size[rows], _largest_gap(weights, rows)))
    np.fmax.at(error, weights.time[rows], level[rows])
    # It may be added to the row, or be a factor of about 1.
    found = np.fmin(gap[weights.time] / np.fmin(gains.size, 1), error[weights.time])
    is_made = inputs.is_hidden & ~weights.is_value & ~table.scalar & (table.part == Part.NONE)
    return np.where(is_made, found, 0).astype(np.float32)


def hidden_drift(weights: Weights, gains: Gains, gaps: Array) -> Array:
    """By row: the error that a result may have from its bias, which is `gaps` apart unseen."""
    inputs = gains.inputs
    bias = inputs.of_call(gaps, np.flatnonzero((gaps > 0) & weights.is_bias))[weights.table.call]
    found: Array = np.nan_to_num(take(gaps, bias, 0) / gains.size * inputs.is_output, posinf=0)
    return found.astype(np.float32)


def _largest_gap(weights: Weights, rows: Array) -> Array:
    table = weights.table
    extremes = (
        np.abs(table.test.min[rows] - table.golden.min[rows]),
        np.abs(table.test.max[rows] - table.golden.max[rows]),
    )
    gap: Array = np.fmax.reduce(
        [table.max_abs[rows], *extremes, table.measured_error[rows] * table.golden.magnitude(rows)]
    )
    return np.where(np.isnan(table.max_abs[rows]), gap, table.max_abs[rows])
