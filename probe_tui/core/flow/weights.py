"""Follows each weight through the steps: its values, its gradients and its updates."""

from functools import cached_property

import numpy as np

from probe_tui.core.flow.running import largest_of
from probe_tui.core.table.columns import State
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.calls import PARAMETER_GRADIENTS
from probe_tui.parsers.model.coded import Coded, take
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part, Role


def has_history(table: Measurements) -> bool:
    """Whether any weight was updated, within the dumps or before them."""
    return len(table.sides) > 1 and bool(
        table.part.any() or (table.step[table.role == Role.PARAMETER] > 0).any()
    )


def slot_key(table: Measurements, row: int) -> str:
    """A row's name within its call."""
    return table.name[row].removeprefix(f"{table.call_name[row]}.")


def weight_name(table: Measurements, row: int) -> str:
    """As in a state dict, for a row that holds a weight, its gradient or a part of its update."""
    own = (
        table.op[row].partition(".")[2]
        if table.part[row]
        else slot_key(table, row).removeprefix("parameters.")
    )
    return ".".join(filter(None, (table.module[row], own)))


class Weights:
    """Masks and numbers by row. A grid has an entry for each weight and each of `steps`."""

    def __init__(self, table: Measurements) -> None:
        self.table, part = table, table.part
        self.is_paired = (
            table.golden.present & table.test.present & (table.state == State.MEASURED) & ~table.excused
        )
        self.is_value = (
            (table.role == Role.PARAMETER) & ~table.scalar & (table.call >= 0)
        )  # before the update
        self.is_made = (table.traits & PARAMETER_GRADIENTS > 0) & (
            table.role == Role.OUTPUT
        )  # by the backward pass
        rows = np.flatnonzero(self.is_value | self.is_made | (part > 0) & (part <= Part.AFTER))
        _, first, inverse = np.unique(table.name.codes[rows], return_index=True, return_inverse=True)
        names = Coded.of((weight_name(table, row) for row in rows[first].tolist()), "")
        self.number = np.full(len(table), -1, np.int32)
        self.number[rows] = names.codes[inverse]
        self.is_bias = take(np.array([name.endswith("bias") for name in names.values]), self.number, False)
        self.count = len(names.values)
        self.steps = np.unique(table.step[rows])
        self.time = np.minimum(np.searchsorted(self.steps, table.step), max(len(self.steps) - 1, 0))
        self._join_tied()
        self._find_operands()

    def _golden_keys(self, rows: Array) -> Array:
        table, golden = self.table, self.table.golden
        return digest(
            rows, table.step, table.rank, table.numel, golden.min, golden.max, golden.mean, golden.norm
        )

    def _join_tied(self) -> None:
        """A tied weight has several names, and its gradient or its update only one of them."""
        table, number = self.table, self.number
        rows = np.flatnonzero(self.is_value & (table.golden.min < table.golden.max))
        rows = rows[(table.step[rows] == table.step[rows].max(initial=0))]
        rows = (
            rows[table.rank[rows] == table.rank[rows].min(initial=0)]
            if (table.rank[rows] <= 0).any()
            else rows
        )
        _, first, group = np.unique(self._golden_keys(rows), return_index=True, return_inverse=True)
        same = np.arange(self.count, dtype=np.int32)
        owners = [set(number[chosen].tolist()) for chosen in (self.is_made, table.part == Part.AFTER)]
        for index in np.unique(group[number[rows] != number[rows[first]][group]]).tolist():
            names = set(number[rows[group == index]].tolist())
            if all(len(names & owner) < 2 for owner in owners):  # or else they are copies that train apart
                same[list(names)] = min(names)
        self.number = take(same, number, -1)

    def _find_operands(self) -> None:
        """An op takes a weight as one more input."""
        table = self.table
        weights = np.flatnonzero(self.is_value & (table.step > 0) & (table.golden.min < table.golden.max))
        rows = np.flatnonzero(
            (table.role == Role.INPUT) & ~table.gradient & (table.part == 0) & (table.step > 0)
        )
        rows = rows[np.isin(table.numel[rows], table.numel[weights])]
        if len(rows):
            keys, first = np.unique(self._golden_keys(weights), return_index=True)
            at = np.minimum(np.searchsorted(keys, wanted := self._golden_keys(rows)), len(keys) - 1)
            rows, same = rows[keys[at] == wanted], weights[first[at]][keys[at] == wanted]
            self.number[rows], self.is_value[rows], self.is_bias[rows] = (
                self.number[same],
                True,
                self.is_bias[same],
            )

    def used_after_update(self, updated: Array) -> tuple[Array, Array]:
        """The rows that take an update's result within its step, as a GAN does, and those results."""
        table = self.table
        updated = updated[table.part[updated] == Part.AFTER]
        rows = np.flatnonzero(self.is_value & self.is_paired & (table.part == 0))
        keys = [self._golden_keys(it) ^ self.number[it].astype(np.uint64) for it in (rows, updated)]
        _, group = np.unique(np.concatenate(keys), return_inverse=True)
        result = np.full(len(group), -1)
        result[group[len(rows) :]] = updated
        found = result[group[: len(rows)]]
        # An update that leaves golden's weight as it was vouches for no earlier use.
        starts = self._golden_keys(np.flatnonzero(table.part == Part.BEFORE))
        is_later = (found >= 0) & ~np.isin(self._golden_keys(rows), starts)
        return rows[is_later], found[is_later]

    def cell(self, rows: Array) -> tuple[Array, Array]:
        """Their index into a grid."""
        return self.number[rows], self.time[rows]

    def worst(self, chosen: Array, level: Array) -> Array:
        """A grid of the chosen row that has the largest level, or -1."""
        rows = np.flatnonzero(chosen & (self.number >= 0))
        groups = self.number[rows].astype(np.int64) * len(self.steps) + self.time[rows]
        return largest_of(level, rows, groups, self.count * len(self.steps)).reshape(self.count, -1)

    def earlier(self, grid: Array) -> Array:
        """Each entry of a grid of rows, one recorded step later."""
        return np.concatenate([np.full((self.count, 1), -1), grid[:, :-1]], axis=1)[:, : len(self.steps)]

    @cached_property
    def unseen(self) -> Array:
        """By time: the number of steps just before it that the dumps do not hold."""
        return np.diff(self.steps, prepend=-1) - 1

    @cached_property
    def updates(self) -> tuple[Array, Array]:
        """The rows that hold a weight before an update, and those that hold it afterwards, in order.

        Where the dumps do not hold the update itself, the next step's weight shows it.
        """
        table = self.table
        is_usable = self.is_paired & (self.number >= 0)
        after = np.flatnonzero(is_usable & (table.part == Part.AFTER))
        starts = np.flatnonzero(is_usable & (table.part == Part.BEFORE))
        start_of = np.full(int(table.call.max(initial=0)) + 1, -1)
        start_of[table.call[starts]] = starts
        before = start_of[table.call[after]]
        before, after = before[before >= 0], after[before >= 0]

        rows = np.flatnonzero(is_usable & (table.role == Role.PARAMETER))
        rows = rows[np.lexsort((table.position[rows], table.step[rows], table.rank[rows], self.number[rows]))]
        is_same = (np.diff(self.number[rows], prepend=-1) == 0) & (np.diff(table.rank[rows], prepend=-2) == 0)
        is_first = ~is_same | (np.diff(table.step[rows], prepend=-1) != 0)
        rows, is_same = rows[is_first], is_same[is_first]
        follows = np.flatnonzero(is_same & (np.diff(table.step[rows], prepend=-1) == 1))
        ours, theirs = rows[follows - 1], rows[follows]
        is_recorded = np.zeros((self.count, len(self.steps)), bool)
        is_recorded[self.cell(after)] = True
        # A step without a backward pass has no update, so there a weight must simply stay as it is.
        is_trained = np.isin(table.step[ours], table.step[table.gradient & self.is_paired])
        kept = ~is_recorded[self.cell(ours)] & is_trained & (table.numel[ours] == table.numel[theirs])
        before, after = np.append(before, ours[kept]), np.append(after, theirs[kept])
        order = np.lexsort((table.position[after], table.rank[after], self.number[after]))
        return before[order], after[order]
