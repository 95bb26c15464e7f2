"""What each row was made from: the inputs of its call, or else the rows before it."""

from functools import cached_property

import numpy as np

from probe_tui.core.flow.running import largest_before, largest_of, largest_of_earlier_turn
from probe_tui.core.measure.rows import LEAST_ELEMENTS
from probe_tui.core.table.columns import Evidence
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.calls import COLLECTIVE, HOUSEKEEPING, MODULE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


class Inputs:
    """Arrays by row, or by call. Those by call have a spare last entry, which the call -1 picks."""

    def __init__(self, table: Measurements, is_product: Array) -> None:
        self.table, call = table, table.call
        self.count = 2 + max(int(column.max(initial=0)) for column in (call, table.parent, table.forward))
        self.is_output = (table.role == Role.OUTPUT) & (call >= 0)
        self.of_weights = table.traits & PARAMETER_GRADIENTS > 0
        is_input = (call >= 0) & ~self.is_output
        self.inputs, self.outputs = np.flatnonzero(is_input), np.flatnonzero(self.is_output)
        self.tensors = np.flatnonzero(is_input & ~table.scalar & (table.role != Role.PARAMETER))
        self.shows_inputs = np.isin(table.block, table.block[self.tensors], kind="table")
        # A module that has no submodules counts as one call, whether or not its ops were recorded.
        self.parent, self.has_submodules = np.full(self.count, -1), np.zeros(self.count, bool)
        self.parent[call[call >= 0]] = table.parent[call >= 0]
        self.has_submodules[table.parent[(table.parent >= 0) & (table.traits & MODULE > 0)]] = True

        self.forward, backward = np.full((2, self.count), -1)
        self.forward[call[call >= 0]] = table.forward[call >= 0]
        # A weight's gradient is made from the gradient that arrives at its module.
        arriving = call[self.tensors][table.forward[self.tensors] >= 0]
        backward[self.forward[arriving]] = arriving
        self.fed_by = np.arange(self.count)
        self.fed_by[call[self.of_weights]] = backward[table.forward[self.of_weights]]
        self.is_hidden = ~(self.is_output & self._shows_all(is_product)[call])
        # It is a sum over all tokens, so it has lost the first axis of that gradient.
        first_axis = table.golden.shape.converted(lambda shape: shape.partition(",")[0]).codes
        arriving = take(first_axis, self.first(self.tensors), -1)[call]
        self.is_sum = self.of_weights | table.gradient & self.is_output & (arriving >= 0) & (
            first_axis != arriving
        )

    def _shows_all(self, is_product: Array) -> Array:
        """By call: whether its recorded inputs tell the whole error that went in."""
        table, rows, golden = self.table, self.tensors, self.table.golden
        shows = np.zeros(self.count, bool)
        shows[table.call[rows]] = True
        is_measured = (table.best_evidence == Evidence.VALUES) & (golden.present == table.sides[-1].present)
        # Of a tensor with a number or two for each token, the largest ones hide the error of the others.
        # A product leaves small tokens small, so a result of the same kind hides just as much.
        is_short = golden.shape.map(_has_short_rows)
        is_alike = is_product & take(is_short, self.first(self.outputs), False)[table.call] & ~table.gradient
        is_short &= (table.n_diff > 0) & ~is_alike
        shows[table.call[rows[(~is_measured | is_short)[rows]]]] = False
        shows &= ~self.has_submodules
        # A call that returns its input has no backward pass. The dump repeats its neighbour's gradient.
        first, last = self.first(rows), self.first(self.outputs)
        changes = take(golden.norm, first, np.nan) != take(golden.norm, last, np.nan)
        changes |= take(golden.mean, first, np.nan) != take(golden.mean, last, np.nan)
        shown: Array = shows[self.fed_by] & ((self.forward < 0) | (shows & changes)[self.forward])
        return shown

    def keeps_rows(self) -> Array:
        """The forward results whose rows are the same tokens as those of an input."""
        table = self.table
        leading_axes = table.golden.shape.converted(lambda shape: shape.rpartition(",")[0]).codes
        keys = table.call.astype(np.int64) << 32 | leading_axes
        kept = np.where(self.is_hidden, table.role != Role.PARAMETER, np.isin(keys, keys[self.tensors]))
        forward: Array = kept & ~table.gradient
        return forward

    def first(self, rows: Array) -> Array:
        """By call: the first of its `rows`, or -1."""
        first = np.full(self.count, -1)
        first[self.table.call[rows[::-1]]] = rows[::-1]
        return first

    def of_call(self, values: Array, rows: Array) -> Array:
        """By call: the one of its `rows` that has the largest value, or -1."""
        return largest_of(values, rows, self.table.call[rows], self.count)

    def givers(self, error: Array, stands_in: Array, turn: Array) -> Array:
        """For each row, the one with the largest error that it may have been made from, or -1.

        Where the inputs are hidden, that is any row of an earlier `turn` which `stands_in`.
        """
        level = np.append(error, np.float32(0))

        def larger(first: Array, second: Array) -> Array:
            return np.where(level[second] > level[first], second, first)

        given, made = self.of_call(level, self.inputs), self.of_call(level, self.outputs)
        # A backward call also uses the tensors of its forward call.
        given = larger(larger(given, given[self.fed_by]), larger(given, made)[self.forward])
        # A module hands on what the calls inside it made, in the same direction.
        is_backward = self.forward >= 0
        itself = np.where(is_backward, self.forward, np.arange(self.count))
        inner = np.flatnonzero((made >= 0) & (self.parent[itself] >= 0) & ~take(self.of_weights, made, False))
        inside = largest_of(
            level, made[inner], 2 * self.parent[itself[inner]] + is_backward[inner], 2 * self.count
        )
        given = larger(given, inside[2 * itself + is_backward])
        arriving, ours, weights, theirs = self._by_module
        pooled = largest_of(level, arriving, ours, len(ours) + len(theirs))
        given[weights] = larger(given[weights], pooled[theirs])
        calls, group = self._across_ranks
        is_fed = given[calls] >= 0
        pooled = largest_of(level, given[calls][is_fed], group[is_fed], len(calls))
        given[calls] = larger(given[calls], pooled[group])
        # A cast that feeds anything shows again as an input. A weight's gradient feeds no other gradient.
        table = self.table
        error = error * (stands_in & ~(self.shows_inputs & (table.traits & HOUSEKEEPING > 0)))
        before = self._before(error, turn)
        if (is_final := self.is_sum & (self.fed_by[table.call] >= 0)).any():
            before = np.where(table.gradient, self._before(error * ~is_final, turn), before)
        found = larger(np.where(self.is_output, given[self.table.call], -1), before)
        return np.where(level[found] > 0, found, -1)

    def updates(self, weights: Array, error: Array) -> Array:
        """For each of `weights`, the gradient of its shape with the most error in an earlier step, or -1."""
        table, shapes = self.table, self.table.golden.shape.codes
        is_gradient = self.is_output & table.gradient & np.isin(shapes, shapes[weights])
        rows = np.concatenate([weights, np.flatnonzero(is_gradient)])
        level = error[rows] * is_gradient[rows]
        found = largest_of_earlier_turn(level, shapes[rows], table.step[rows])[: len(weights)]
        return np.where((found >= 0) & (level[found] > 0), rows[found], -1)

    def _before(self, level: Array, turn: Array) -> Array:
        table = self.table
        if np.array_equal(turn, table.place):
            before = largest_before(level, table.block)
        else:
            level = level * (turn >= 0)
            before = largest_of_earlier_turn(level, table.block, turn)
        is_made = self.is_hidden & (table.role != Role.ARGUMENT) & (table.role != Role.PARAMETER)
        return np.where(is_made & (level[before] > 0), before, -1)

    @cached_property
    def _by_module(self) -> tuple[Array, Array, Array, Array]:
        """A module that is called twice adds both calls' gradients to its weights.

        Gives the rows that arrive and the calls of the weights' gradients, each with their modules.
        """
        table = self.table
        arriving = self.tensors[(table.gradient & (table.traits & MODULE > 0))[self.tensors]]
        weights = np.flatnonzero(self.is_output & self.of_weights & table.module.is_set)
        rows = np.concatenate([arriving, weights])
        keys = table.block[rows].astype(np.int64) << 32 | table.module.codes[rows]
        ours, theirs = np.split(np.unique(keys, return_inverse=True)[1], [len(arriving)])
        return arriving, ours, table.call[weights], theirs

    @cached_property
    def _across_ranks(self) -> tuple[Array, Array]:
        """Collectives and the weights' gradients take input from every rank. Gives them, and their groups."""
        table = self.table
        rows = np.flatnonzero(self.is_output & (self.of_weights | (table.traits & COLLECTIVE > 0)))
        keys = table.step[rows] * len(table.call_name.values) + table.call_name.codes[rows]
        return table.call[rows], np.unique(keys, return_inverse=True)[1]


def _has_short_rows(shape: str) -> bool:
    lengths = shape.strip("[]").split(",")
    return len(lengths) > 1 and int(lengths[-1]) < (LEAST_ELEMENTS if len(lengths) < 4 else 2)
