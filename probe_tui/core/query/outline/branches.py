"""The nodes of the outline with what they hold: the blocks of a table, or the calls of one block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probe_tui.core.flow.copies import tensor_keys
from probe_tui.core.query.outline.nesting import TOP, Nesting, Node
from probe_tui.core.query.sizes import sizes_of
from probe_tui.core.query.tally import PASSING_RANKS
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_ROW_BITS = 32
_LAST_ROW = (1 << _ROW_BITS) - 1
_AGREEING = np.isin(list(Verdict), (Verdict.IDENTICAL, Verdict.CLOSE, Verdict.FINITE))
# A standing is a rank times 16, plus the verdict, so that the largest of several tells the verdict to show.
# Failing rows rank highest.
_STANDINGS = np.array([PASSING_RANKS, [5] * len(Verdict)], np.int16) * 16
_STANDINGS += np.arange(len(Verdict), dtype=np.int16)


class Totals(NamedTuple):
    """Arrays by row, or by node for all the rows inside it."""

    score: Array  # of the worst row; `row_of` gives that
    size: Array  # the largest, or NaN
    standing: Array  # `verdict_of` gives the worst verdict
    failing: Array
    unjudged: Array

    def combined(self, combine: Callable[[Array, np.ufunc], Array]) -> "Totals":
        return Totals(*map(combine, self, (np.maximum, np.fmax, np.maximum, np.add, np.add)))


@dataclass(frozen=True)
class Branches:
    """Arrays by node."""

    nesting: Nesting
    start: int  # the first row of the block
    is_shown: Array
    own: Array  # the row that a call's or tensor's line stands for; -1 for others
    totals: Totals
    count: Array  # of the calls inside it; in a set or a block, of the tensors

    def children(self, node: int) -> Array:
        children = self.nesting.children(node)
        shown: Array = children[self.is_shown[children]]
        return shown


def row_of(score: Array | int) -> Array:
    return np.asarray(_LAST_ROW - (score & _LAST_ROW))


def verdict_of(standing: int) -> Verdict:
    return Verdict(standing % 16)


def _totals(table: Table, rows: slice, counts: Array) -> Totals:
    """The worst row is one that fails, then a result, then the larger, then the earlier."""
    verdict, failing, role = table.verdict[rows], table.failing[rows], table.role[rows]
    is_result = ((role == Role.OUTPUT) | (role == Role.NONE)) & ~table.scalar[rows]
    sizes = np.where(counts, sizes_of(table, rows), np.nan)
    with np.errstate(over="ignore"):  # the bits of a positive float sort as it does
        size_bits = np.abs(np.fmax(sizes.astype(np.float32), 0)).view(np.int32) >> 4
    rank = (size_bits | failing << np.int32(29) | is_result << np.int32(28)).astype(np.int64)
    return Totals(
        (rank << _ROW_BITS | _LAST_ROW - np.arange(rows.start, rows.stop)) * counts,
        sizes,
        _STANDINGS[failing.view(np.uint8), verdict] * counts,
        (failing & counts).astype(np.int32),
        (~_AGREEING[verdict] & ~failing & ~table.excused[rows] & counts).astype(np.int32),
    )


def branches_of_table(table: Table, chosen: Array) -> Branches:
    """A node for each block that has rows."""
    starts = np.flatnonzero(table.place == 0)
    totals = _totals(table, slice(0, len(table)), chosen).combined(lambda it, way: way.reduceat(it, starts))
    count, nowhere = np.add.reduceat(chosen, starts, dtype=int), np.full(len(starts), TOP)
    nesting = Nesting(nowhere, np.full(len(starts), Node.BLOCK), table.position[starts], starts)
    return Branches(nesting, 0, count > 0, nowhere, totals, count)


def branches_of_block(table: Table, nesting: Nesting, start: int, chosen: Array) -> Branches:
    rows, nodes = slice(start, start + len(nesting.node_of)), len(nesting.parent)
    chosen, is_set = chosen[rows], not (nesting.kind == Node.CALL).any()
    repeats = np.zeros(len(chosen), bool) if is_set else _repeats(table, start, chosen)
    has_own_line = nesting.kind[nesting.node_of] != Node.CALL
    call_of = np.where(has_own_line, nesting.parent[nesting.node_of], nesting.node_of)

    def by_node(values: Array) -> Array:
        spread = np.full(nodes, np.nan if values.dtype.kind == "f" else 0, values.dtype)
        spread[nesting.node_of] = values
        return spread

    # An input that failed where it was made is not this call's failure.
    is_passed_in = repeats & (table.role[rows] == Role.INPUT) & has_own_line
    by_row = _totals(table, rows, chosen & ~is_passed_in)
    totals = by_row.combined(lambda it, way: nesting.rolled_up(by_node(it), way))
    own = by_node(np.where(chosen, np.arange(rows.start, rows.stop) + 1, 0)) - 1
    if not is_set:
        scores = np.zeros(nodes, np.int64)
        np.maximum.at(scores, call_of, by_row.score)
        own = np.where(scores > 0, row_of(scores), own)

    has_calls = np.zeros(nodes, bool)
    has_calls[nesting.parent[(nesting.kind != Node.TENSOR) & (nesting.parent >= 0)]] = True
    # A module whose result the dump lacks is summed up by the calls inside it, and not by one of its flags.
    own[
        has_calls & (own >= 0) & table.scalar[own] & (table.role[own] != Role.OUTPUT) & ~table.failing[own]
    ] = -1
    # Between a module's inner calls, what it hands on and its equal arguments would only be in the way.
    is_minor = repeats & (table.role[rows] == Role.OUTPUT)
    is_minor |= table.scalar[rows] & (table.verdict[rows] == Verdict.IDENTICAL)
    is_shown = (totals.score > 0) & ~by_node(is_passed_in | is_minor & has_calls[call_of])
    count = (own >= 0) & (nesting.kind == (Node.TENSOR if is_set else Node.CALL))
    return Branches(nesting, start, is_shown, own, totals, nesting.rolled_up(count.astype(int), np.add))


def _repeats(table: Table, start: int, chosen: Array) -> Array:
    """Which rows of a block hold the tensor of an earlier one."""
    rows = start + np.flatnonzero(chosen)
    keys = digest(rows, table.n_diff, table.verdict, table.failing, start=tensor_keys(table, rows))
    repeats = chosen.copy()
    repeats[rows[np.unique(keys, return_index=True)[1]] - start] = False
    return repeats
