"""What each part of a training step may be off by, from the backward pass to the next weights."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.flow.running import largest_of
from probe_tui.core.flow.weights import Weights
from probe_tui.core.judge.allowance import CHANCE, LIMIT
from probe_tui.core.judge.drift import measure_drift, needs_reading
from probe_tui.core.judge.figures import UNLIKE, Levels
from probe_tui.core.judge.gains import Gains
from probe_tui.core.judge.op_table import KINK_GAIN
from probe_tui.core.judge.precision import CODES, EPS, MANY_CALLS, ONE_CALL
from probe_tui.core.table.columns import Doubt, Evidence
from probe_tui.parsers.model.calls import OPTIMIZES
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part, Role

_NORM_SUMMATION = 1e-3  # torch's fp32 norm of a large tensor is this far off on a CPU
_CANCELLING = CHANCE * LIMIT  # a larger gain means that the gradient is mostly what its terms left over


@dataclass
class TrainingRows:
    """Arrays by row. `allowance` is NaN in the rows that the usual rule judges."""

    allowance: Array
    error: Array
    is_update: Array  # its error is that of the update which made it
    factor: Array  # of that update: the test's over golden's
    doubt: Array  # why it is `unchecked`, should it be further off than rounding
    hidden_gap: Array  # how far apart a weight may be without its statistics showing it
    is_unread: Array
    follows_update: Array  # it ran after its step's update, although it is listed before
    is_carried: Array  # any earlier fault reaches it


class Training:
    """`own` is the precision that each row is stored in, and `code` the one that it was computed in."""

    def __init__(self, gains: Gains, levels: Levels, own: Array, code: Array) -> None:
        self.table, self.gains, self.own, self.level = gains.table, gains, own, levels.typical
        self.weights = weights = Weights(self.table)
        table, size = self.table, len(self.table)
        self.found = TrainingRows(
            np.full(size, np.nan, np.float32),
            table.measured_drift.copy(),
            np.zeros(size, bool),
            np.full(size, np.nan, np.float32),
            np.zeros(size, np.uint8),
            np.zeros(size, np.float32),
            np.zeros(size, bool),
            np.zeros(size, bool),
            (table.part > Part.SETTING) & (table.role != Role.ARGUMENT) | weights.is_value & (table.step > 0),
        )
        self.code = np.maximum.accumulate(
            self._by_time(code * (code <= CODES["bf16"]), table.call >= 0)
        ).astype(int)
        self.by_statistics = table.best_evidence != Evidence.VALUES
        self.least = np.where(
            self.by_statistics, MANY_CALLS[self.code][weights.time], ONE_CALL[self.code][weights.time]
        )
        # Statistics can agree by chance. Then a gradient's error is what cancellation makes of rounding.
        self.gradient_level = np.maximum(
            self.level,
            gains.gain * self.least * (self.by_statistics | (gains.gain > _CANCELLING) & (self.level > 0)),
        )
        self.made = weights.worst(weights.is_made & weights.is_paired, self.gradient_level)
        self.received = weights.worst((table.part == Part.GRADIENT) & weights.is_paired, self.gradient_level)
        self.usual = self._usual_gradient_error()

    def judge(self) -> TrainingRows:
        self._gradients()
        self._states()
        self._buffers()
        self._weights()
        found = self.found
        found.doubt[(found.allowance >= UNLIKE) & (found.doubt == 0)] = Doubt.DRIFT
        return found

    def _rows(self, part: Part) -> Array:
        return np.flatnonzero((self.table.part == part) & self.weights.is_paired & (self.own > 0))

    def _by_time(self, values: Array, chosen: Array) -> Array:
        """The largest of each step."""
        largest = np.zeros(max(len(self.weights.steps), 1))
        np.fmax.at(largest, self.weights.time[chosen], values[chosen])
        return largest

    def _usual_gradient_error(self) -> Array:
        """By time: the error of the weights' gradients as one vector, or else the largest of any other."""
        table, weights, norm = self.table, self.weights, self.gains.norm
        rows = np.flatnonzero(weights.is_made & weights.is_paired)
        count = max(len(weights.steps), 1)
        gaps, norms = (
            np.bincount(weights.time[rows], (norm[rows] * part) ** 2, count)
            for part in (self.gradient_level[rows], 1)
        )
        others = table.gradient & (table.part == 0) & (self.gains.gain <= _CANCELLING)
        usual: Array = np.where(
            norms > 0, np.sqrt(gaps / norms), self._by_time(np.maximum(self.level, self.least), others)
        )
        return usual

    def _gradient_error(self, rows: Array, grid: Array) -> Array:
        """Of each row's weight in its step, from a grid of rows."""
        found, time = grid[self.weights.cell(rows)], self.weights.time[rows]
        return np.where(found >= 0, self.gradient_level[found], CHANCE * self.usual[time])

    def _gradients(self) -> None:
        """Reducing, unscaling and clipping add no error but that of the total norm."""
        time, allowance = self.weights.time, self.found.allowance
        rows = self._rows(Part.TOTAL_NORM)
        allowance[rows] = LIMIT * np.maximum(
            self.usual[time[rows]], np.maximum(self.least[rows], _NORM_SUMMATION)
        )
        excused = self._by_time(np.fmin(self.level, allowance), self.table.part == Part.TOTAL_NORM)
        norm_error = np.maximum(excused, self.usual / LIMIT)
        rows = self._rows(Part.GRADIENT)
        least = self.gains.gain[rows] * np.maximum(self.least[rows], ONE_CALL[self.own[rows]])
        handed = self._gradient_error(rows, self.made) + norm_error[time[rows]]
        # In a few elements, the ranks' terms can cancel by chance.
        luck = np.where(self.table.numel[rows] < CHANCE * _CANCELLING, LIMIT, 1)
        allowance[rows] = LIMIT * luck * np.maximum(handed, least)

    def _states(self) -> None:
        """A running mean of gradients, or of their squares, keeps their errors while its terms cancel."""
        table, weights, norm = self.table, self.weights, self.gains.norm
        rows = self._rows(Part.STATE)
        rows = rows[np.lexsort((table.step[rows], table.rank[rows], table.name.codes[rows]))]
        is_same = (np.diff(table.name.codes[rows], prepend=-1) == 0) & (
            np.diff(table.rank[rows], prepend=-2) == 0
        )
        previous = np.where(is_same, np.roll(rows, 1), -1)
        gradients = (
            self._gradient_error(rows, grid) for grid in (self.received, weights.earlier(self.received))
        )
        handed = np.fmax.reduce(
            [
                *gradients,
                take(self.level, previous, 0),
                self.usual[weights.time[rows]],
                self.least[rows],
                ONE_CALL[self.own[rows]],
            ]
        )
        # Statistics show an error in one step and hide it in the next.
        so_far = np.maximum.accumulate(take(self.gradient_level, self.received, 0), axis=1)
        handed = np.fmax(handed, so_far[weights.cell(rows)] * self.by_statistics[rows])
        cancelling = np.fmax(np.nan_to_num(take(norm, previous, 0) / norm[rows], posinf=1), 1)
        # The square of a gradient that is mere noise can be off by any factor.
        allowance = np.where(handed < UNLIKE, LIMIT * CHANCE * cancelling * handed, np.inf)
        # In steps that the dumps do not hold, a gradient may have crossed a kink.
        time = weights.time[rows]
        unseen = CHANCE * KINK_GAIN * np.sqrt(MANY_CALLS[self.code][time]) * (weights.unseen[time] > 0)
        self.found.allowance[rows] = np.maximum(allowance, unseen)

    def _buffers(self) -> None:
        """BatchNorm's are means over what its module was given, in this step and all before."""
        table, size, time = self.table, self.gains.size, self.weights.time
        if not len(rows := self._rows(Part.BUFFER)):
            return
        given = np.flatnonzero(
            (table.part == 0)
            & ~table.gradient
            & (table.role != Role.PARAMETER)
            & (self.own > 0)
            & np.isin(table.module.codes, table.module.codes[rows])
        )
        _, module = np.unique(table.module.codes[np.append(rows, given)], return_inverse=True)
        errors, sizes = np.zeros((2, module.max() + 1, time.max() + 1))
        np.fmax.at(errors, (module[len(rows) :], time[given]), self.level[given])
        np.fmax.at(sizes, (module[len(rows) :], time[given]), size[given])
        cell = module[: len(rows)], time[rows]
        handed = np.fmax.reduce(
            [np.maximum.accumulate(errors, axis=1)[cell], self.least[rows], ONE_CALL[self.own[rows]]]
        )
        gain = np.fmax(np.nan_to_num(sizes[cell] / size[rows], posinf=1), CHANCE)
        self.found.allowance[rows] = LIMIT * gain * handed

    def _weights(self) -> None:
        table, weights, found, level = self.table, self.weights, self.found, self.level
        before, after = weights.updates
        grid = np.where(self.received >= 0, self.received, self.made)
        gradient_error = np.maximum(self._gradient_error(before, grid), self.least[before])
        usual = np.maximum(self.usual[weights.time[before]], self.least[before])
        drift = measure_drift(weights, gradient_error, usual, EPS[self.own[after]])
        is_known = ~np.isnan(drift.error)
        rows = after[is_known]
        found.error[rows], found.allowance[rows], found.factor[rows] = (
            column[is_known] for column in drift[:3]
        )
        found.is_update[rows] = True
        found.is_unread[after] = needs_reading(table, before, after)
        found.allowance[found.is_unread] = np.inf

        # Every other copy of a weight is as far off as the update left it.
        is_left = np.zeros(len(table), bool)
        is_left[after[is_known | found.is_unread[after]]] = True
        shown, recorded = (
            weights.worst(is_left & ((table.part == Part.AFTER) == flag), level) for flag in (False, True)
        )
        left = np.where(shown >= 0, shown, np.where(weights.unseen == 0, weights.earlier(recorded), -1))
        rows = np.flatnonzero(weights.is_value & weights.is_paired & ~is_left & (table.step > 0))
        source = left[weights.cell(rows)]
        self._like(rows[source >= 0], source[source >= 0])
        self._after_unseen_steps(
            rows[(source < 0) & (weights.unseen[weights.time[rows]] > 0)], before, drift.size, grid
        )
        # Where the gradient is mere noise, each update goes its own way, and statistics hide most of that.
        is_noise = (drift.allowance >= UNLIKE) & self.by_statistics[after]
        found.hidden_gap[after] = is_noise * np.nan_to_num(drift.size) * np.sqrt(table.step[before] + 1)
        found.hidden_gap[rows] = take(found.hidden_gap, source, 0)
        reused, results = weights.used_after_update(after[is_left[after]])
        self._like(reused, results)
        for row in reused[np.unique(table.block[reused], return_index=True)[1]].tolist():
            found.follows_update[row : table.block_span(row)[1]] = True
        if is_left.any():  # Adam's division, as an op of its own
            divides = (
                (table.traits & OPTIMIZES > 0)
                & (table.role == Role.OUTPUT)
                & table.op.map(lambda op: "div" in op)
            )
            found.allowance[divides & (self.own > 0)] = np.inf

    def _like(self, rows: Array, source: Array) -> None:
        found = self.found
        found.allowance[rows] = CHANCE * self.level[source]
        found.doubt[rows] = np.where(found.allowance[source] >= UNLIKE, Doubt.DRIFT, Doubt.NONE)

    def _after_unseen_steps(self, rows: Array, before: Array, sizes: Array, gradients: Array) -> None:
        """Each of those steps may have flipped the sign of a few elements' updates."""
        weights, found = self.weights, self.found
        if not len(rows) or np.isnan(sizes).all():
            return
        worst = largest_of(
            np.nan_to_num(sizes), np.arange(len(sizes)), weights.time[before], len(weights.steps)
        )
        size = np.nan_to_num(take(sizes, worst[weights.time[rows]], np.nan))
        gradient = gradients[weights.cell(rows)]
        rounding = MANY_CALLS[self.code][weights.time[rows]] * take(self.gains.gain, gradient, 1)
        moved = (
            weights.unseen[weights.time[rows]]
            * size
            * np.minimum(CHANCE * KINK_GAIN * np.sqrt(rounding), CHANCE)
        )
        earlier = weights.earlier(weights.worst(weights.is_value, self.level))[weights.cell(rows)]
        found.allowance[rows] = moved / self.gains.size[rows] + CHANCE * take(self.level, earlier, 0)
        found.doubt[rows] = Doubt.UNSEEN
