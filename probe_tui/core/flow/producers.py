"""Links each input of one run to the output that it came from."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.flow.identity import Basis, have_like_norms, identities
from probe_tui.core.table.columns import State
from probe_tui.core.table.table import Measurements, Side, read_only
from probe_tui.parsers.model.calls import COLLECTIVE, MODULE
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.digests import digest, order_of
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


@dataclass(frozen=True)
class Flow:
    """Arrays by row.

    An input has a producer unless it is data, a starting weight, or made by an op that was not recorded.
    An output has one only if its call hands on what another made, as a module or a `recv` does.
    Where the dump shows no inputs, each output's producer is the one before it.
    """

    producer: Array  # a row, or -1
    basis: Array


def trace_flow(table: Measurements, side: Side) -> Flow:
    producer, basis = np.full(len(table), -1), np.zeros(len(table), np.uint8)
    is_tensor = side.present & ~table.scalar & (table.state != State.UNREADABLE)
    is_output = is_tensor & (table.role == Role.OUTPUT)
    is_input = is_tensor & np.isin(table.role, (Role.INPUT, Role.PARAMETER))
    is_handed_on = is_output & (table.traits & MODULE > 0)
    is_received = is_output & (table.traits & COLLECTIVE > 0)

    def link(rows: Array, found: Array, how: Basis) -> None:
        rows, found = rows[found >= 0], found[found >= 0]
        if how == Basis.FIGURES:
            rows, found = (column[have_like_norms(side, rows, found)] for column in (rows, found))
        producer[rows], basis[rows] = found, how

    if is_input.any():
        # A module's inputs are listed after its children, but were there before any of them ran.
        needed_at = np.where(is_input, _call_starts(table), table.position)
        ways = list(identities(table, side))
        for way in ways:
            rows = np.flatnonzero((is_input | is_handed_on) & way.usable & (producer < 0))
            if not len(rows) or not len(makers := np.flatnonzero(is_output & way.usable)):
                continue
            reach = digest(slice(None), table.rank, np.where(way.is_unique, -1, table.block), start=way.keys)
            link(rows, _latest(makers, table.position[makers], rows, needed_at[rows], reach), way.basis)
        for way in ways if table.rank.min() < table.rank.max() else ():
            usable = way.usable & way.is_unique
            rows = np.flatnonzero((is_input | is_received) & usable & (producer < 0))
            makers = _first_on_each_rank(table, np.flatnonzero(is_tensor & usable), way.keys)
            makers = makers[(is_output & ~is_received)[makers]]
            # Ranks share no clock, so any row of the same step may have come first.
            found = _latest(makers, table.step[makers] + 1, rows, table.step[rows] + 2, way.keys)
            link(rows, np.where(take(table.rank, found, -1) != table.rank[rows], found, -1), way.basis)
        # The producer is the op inside a module, not the module that returned its result.
        while len(rows := np.flatnonzero(take(is_handed_on & (producer >= 0), producer, False))):
            basis[rows], producer[rows] = (
                np.minimum(basis[rows], basis[producer[rows]]),
                producer[producer[rows]],
            )

    shows_inputs = np.isin(table.block, table.block[is_input])
    chained = np.flatnonzero(~shows_inputs & (is_output | is_tensor & table.ordered))
    call_start = np.where(table.call >= 0, _first_rows(table), np.arange(len(table)))
    before = take(chained, np.searchsorted(chained, call_start[chained]) - 1, -1)
    link(chained, np.where(table.block[before] == table.block[chained], before, -1), Basis.ORDER)
    return Flow(read_only(producer), read_only(basis))


def _latest(makers: Array, made_at: Array, rows: Array, needed_at: Array, keys: Array) -> Array:
    """For each of `rows`, the last of `makers` that has its key and was made before it was needed, or -1."""
    if not len(makers) or not len(rows):
        return np.full(len(rows), -1)
    # What is made at the very time of a need comes too late for it.
    both = np.concatenate([rows, makers])
    by_time = np.argsort(np.concatenate([needed_at, made_at]), kind="stable")
    order = by_time[order_of(keys[both[by_time]])]
    groups = keys[both[order]]
    last = np.maximum.accumulate(np.where(order >= len(rows), np.arange(len(both)), -1))
    found = np.empty(len(both), np.int64)
    found[order] = np.where((last >= 0) & (groups[last] == groups), both[order[last]], -1)
    return found[: len(rows)]


def _first_on_each_rank(table: Measurements, rows: Array, keys: Array) -> Array:
    rows = rows[np.argsort(table.position[rows])]
    firsts: Array = rows[np.unique(digest(rows, table.rank, start=keys[rows]), return_index=True)[1]]
    return firsts


def _first_rows(table: Measurements) -> Array:
    """For each row, the first of its call. A call's rows stand together."""
    begins = np.diff(table.call, prepend=-2) != 0
    return np.maximum.accumulate(np.where(begins, np.arange(len(table)), 0))


def _call_starts(table: Measurements) -> Array:
    """For each row, the first position of its call or of any call inside that."""
    rows = np.flatnonzero((table.call >= 0) & (_first_rows(table) == np.arange(len(table))))
    calls, parents = table.call[rows], table.parent[rows]
    start = np.full(max(calls.max(initial=0), parents.max(initial=0)) + 1, len(table))
    np.minimum.at(start, calls, table.position[rows])
    calls, parents = calls[parents >= 0], parents[parents >= 0]
    while (earlier := start[calls] < start[parents]).any():  # once for each level of modules
        np.minimum.at(start, parents[earlier], start[calls[earlier]])
    return np.where(table.call >= 0, start[table.call], table.position)
