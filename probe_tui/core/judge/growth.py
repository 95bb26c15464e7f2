"""How much error goes into each call, and how much comes out."""

import numpy as np

from probe_tui.core.judge.running import largest_before
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.calls import COLLECTIVE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_UNLIKE = 1.0  # the damage of what has no size: a checksum, an integer, a shape
_MOST_DAMAGE = 10.0
NONFINITE_DAMAGE = 1e4  # making a NaN out of any finite input is growth
_ELEMENT_WEIGHT = 0.25  # rounding alone puts the worst element at two to four times the L2 error
_LASTING = 4
_LEAST_EPS = FLOATS["float32"].eps


def row_damage(table: Table) -> Array:
    """One figure a row, comparable across kinds of evidence."""
    verdict, failing = table.verdict, table.failing
    nonfinite = failing & (
        table.golden.has_unexpected_nonfinite
        | table.test.has_unexpected_nonfinite
        | (verdict == Verdict.NONFINITE)
    )
    damage = np.nan_to_num(np.fmax(table.drift, _ELEMENT_WEIGHT * table.error), posinf=_MOST_DAMAGE)
    if table.setup.has_noise:  # as if the healthy run's error were the least that rounding gives
        damage *= np.fmin(
            table.eps / 4 / np.fmax(table.noise, 1e-300),
            1,
            where=table.noise > 0,
            out=np.ones(len(table)),
        )
    sizeless = (verdict == Verdict.SHAPE) | (table.budget == 0) | table.checksum_differs
    damage = np.where(failing & sizeless, _UNLIKE, np.minimum(damage, _MOST_DAMAGE))
    damage[(verdict == Verdict.UNCHECKED) | (table.discounted & ~failing)] = 0
    damage[nonfinite] = NONFINITE_DAMAGE
    return damage


class Growth:
    """Arrays by call. In an ordered set each row counts as a call of its own."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.damage = row_damage(table)
        chained = table.ordered & (table.call < 0)
        calls = int(table.call.max(initial=-1)) + 1
        self.call_of: Array = np.where(chained, calls + np.cumsum(chained) - 1, table.call)
        self.count = calls + int(chained.sum())
        rows = np.flatnonzero(self.call_of >= 0)
        is_output = (table.role[rows] == Role.OUTPUT) | chained[rows]
        inputs, outputs = rows[~is_output], rows[is_output]

        self.first_row = np.full(self.count, -1)
        self.first_row[self.call_of[rows[::-1]]] = rows[::-1]
        self.last_row = np.full(self.count, -1)
        self.last_row[self.call_of[rows]] = rows
        self.parent, self.forward = (self._of_call(column, -1) for column in (table.parent, table.forward))
        self.traits = self._of_call(table.traits, 0)
        self.made, self.worst_output = self._worst(outputs)
        self.given, self.worst_input = self._worst(inputs)
        self.output_fails, self.input_fails = (
            self._any(part[table.failing[part]]) for part in (outputs, inputs)
        )
        self.has_inputs = self._any(inputs[~table.scalar[inputs]])
        self.handed = self.given.copy()  # by the recorded inputs alone
        self._add_unrecorded_inputs()
        floor = np.fmax(np.fmax(table.eps, table.kink)[self.worst_output], _LEAST_EPS) / 4
        self.factor = self._own_growth(floor)

    def _of_call(self, column: Array, default: int) -> Array:
        values = np.where(self.first_row >= 0, column[self.first_row], default).astype(np.int64)
        return np.where(values < self.count, values, default) if default < 0 else values

    def _any(self, rows: Array) -> Array:
        return np.bincount(self.call_of[rows], minlength=self.count) > 0

    def _worst(self, rows: Array) -> tuple[Array, Array]:
        """Each call's largest damage among these rows, and the first row with it. Failing rows come first."""
        calls, damage = self.call_of[rows], self.damage[rows]
        largest, ranked = np.zeros(self.count), np.zeros(self.count)
        np.maximum.at(largest, calls, damage)
        rank = damage + self.table.failing[rows] * 2 * NONFINITE_DAMAGE
        np.maximum.at(ranked, calls, rank)
        worst = np.full(self.count, -1)
        winners = rows[rank == ranked[calls]][::-1]
        worst[self.call_of[winners]] = winners
        return largest, worst

    def _add_unrecorded_inputs(self) -> None:
        table = self.table
        # A parameter's gradient is made from the gradient that arrives at its module.
        backward = np.flatnonzero(self.forward >= 0)
        fed = backward[self.has_inputs[backward]]
        hungry = backward[
            (self.traits[backward] & PARAMETER_GRADIENTS > 0)
            & np.isin(self.forward[backward], self.forward[fed])
        ]
        self._pool(fed, self.forward[fed], hungry, self.forward[hungry])
        self.has_inputs[hungry] = True
        # A backward call also uses the tensors of its forward call.
        forward = self.forward[backward]
        self.given[backward] = np.maximum.reduce(
            [self.given[backward], self.given[forward], self.made[forward]]
        )
        self.input_fails[backward] |= self.input_fails[forward] | self.output_fails[forward]
        # A collective takes the inputs of every rank.
        collective = np.flatnonzero(self.traits & COLLECTIVE)
        rows = self.first_row[collective]
        same_call = table.step[rows] * len(table.call_name.values) + table.call_name.codes[rows]
        self._pool(collective, same_call, collective, same_call)
        # Where the dump shows no inputs, anything earlier in the block may have been one.
        blind = np.flatnonzero(~self.has_inputs & (self.first_row >= 0))
        if len(blind):
            rows = self.first_row[blind]
            self.given[blind] = np.maximum(self.given[blind], largest_before(self.damage, table.block)[rows])
            self.input_fails[blind] |= (
                largest_before(table.failing & (self.damage > 0), table.block)[rows] > 0
            )

    def _pool(self, givers: Array, giver_keys: Array, takers: Array, taker_keys: Array) -> None:
        keys, group = np.unique(giver_keys, return_inverse=True)
        place = np.searchsorted(keys, taker_keys)
        for column in (self.given, self.input_fails):
            pooled = np.zeros(len(keys), column.dtype)
            np.maximum.at(pooled, group, column[givers])
            column[takers] = np.maximum(column[takers], pooled[place])

    def _own_growth(self, floor: Array) -> Array:
        """A module answers only for what its recorded children did not do: the jumps between them."""
        children = np.flatnonzero(self.parent >= 0)
        children = children[np.argsort(self.parent[children], kind="stable")]
        parents = self.parent[children]
        earlier = np.maximum(largest_before(self.made[children], parents), self.given[parents])
        handed = np.where(self.table.role[self.worst_input[children]] == Role.INPUT, self.handed[children], 0)
        explained = np.maximum(self.given, floor)
        np.maximum.at(explained, parents, self.made[children])
        growth: Array = self.made / explained
        # A jump counts as far as it lasts to the module's output.
        jumps = np.minimum(handed, _LASTING * self.made[parents]) / np.maximum(earlier, floor[children])
        np.maximum.at(growth, parents, jumps)
        return growth
