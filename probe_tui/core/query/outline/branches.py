"""The nodes of the outline with what they hold: the blocks of a table, or the calls of one block."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.flow.copies import tensor_keys
from probe_tui.core.query.outline.nesting import TOP, Nesting, Node
from probe_tui.core.query.sizes import sizes_of
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_ROW_BITS = 32
_LAST_ROW = (1 << _ROW_BITS) - 1
_AGREEING = np.isin(list(Verdict), (Verdict.IDENTICAL, Verdict.CLOSE, Verdict.FINITE))
# Of rows that pass: what is still unknown shows before what is fine.
_PASSING = {Verdict.IDENTICAL: 2, Verdict.FINITE: 2, Verdict.CLOSE: 3, Verdict.PENDING: 4}
_STANDINGS = np.array([[_PASSING.get(verdict, 1) for verdict in Verdict], [5] * len(Verdict)], np.int16) * 16
_STANDINGS += np.arange(len(Verdict), dtype=np.int16)


@dataclass(frozen=True)
class Branches:
    """Arrays by node. Each counts what is inside a node too."""

    nesting: Nesting
    start: int  # the first row of the block
    is_shown: Array
    own: Array  # the row that a call's or tensor's line stands for; -1 for others
    score: Array  # of the worst row; `row_of` gives that
    standing: Array  # `verdict_of` gives the worst verdict
    failing: Array
    unjudged: Array
    count: Array  # of calls; in a set or a block, of tensors

    def children(self, node: int) -> Array:
        children = self.nesting.children(node)
        shown: Array = children[self.is_shown[children]]
        return shown


def row_of(score: Array | int) -> Array:
    return np.asarray(_LAST_ROW - (score & _LAST_ROW))


def verdict_of(standing: int) -> Verdict:
    return Verdict(standing % 16)


def _scores(table: Table, rows: slice) -> Array:
    """A failing row comes first, then a result, then the larger error, then the earlier row."""
    role = table.role[rows]
    is_result = ((role == Role.OUTPUT) | (role == Role.NONE)) & ~table.scalar[rows]
    with np.errstate(over="ignore"):  # the bits of a positive float sort as it does
        size = np.fmax(sizes_of(table, rows), 0).astype(np.float32).view(np.int32) >> 4
    score = (size | table.failing[rows] << np.int32(29) | is_result << np.int32(28)).astype(np.int64)
    scores: Array = score << _ROW_BITS | _LAST_ROW - np.arange(rows.start, rows.stop)
    return scores


def _figures(table: Table, rows: slice, counts: Array) -> tuple[tuple[Array, np.ufunc], ...]:
    """The score, standing, failing and unjudged of each row, and how they combine."""
    verdict, failing = table.verdict[rows], table.failing[rows]
    unjudged = ~_AGREEING[verdict] & ~failing & ~table.excused[rows]
    return (
        (_scores(table, rows) * counts, np.maximum),
        (_STANDINGS[failing.view(np.uint8), verdict] * counts, np.maximum),
        ((failing & counts).astype(np.int32), np.add),
        ((unjudged & counts).astype(np.int32), np.add),
    )


def branches_of_table(table: Table, chosen: Array) -> Branches:
    """A node for each block that has rows."""
    starts = np.flatnonzero(table.place == 0)
    figures = (*_figures(table, slice(0, len(table)), chosen), (chosen.astype(np.int32), np.add))
    score, standing, failing, unjudged, count = (
        operation.reduceat(values, starts) for values, operation in figures
    )
    nowhere = np.full(len(starts), TOP)
    nesting = Nesting(nowhere, np.full(len(starts), Node.BLOCK), table.position[starts], starts)
    return Branches(nesting, 0, count > 0, nowhere, score, standing, failing, unjudged, count)


def branches_of_block(table: Table, nesting: Nesting, start: int, chosen: Array) -> Branches:
    rows, nodes = slice(start, start + len(nesting.node_of)), len(nesting.parent)
    chosen, is_set = chosen[rows], not (nesting.kind == Node.CALL).any()
    is_output = table.role[rows] == Role.OUTPUT
    repeats = np.zeros(len(chosen), bool) if is_set else _repeats(table, start, chosen)
    # The call that a tensor's line stands in.
    call_of = np.where(
        nesting.kind[nesting.node_of] == Node.CALL, nesting.node_of, nesting.parent[nesting.node_of]
    )

    def by_node(values: Array) -> Array:
        spread = np.zeros(nodes, values.dtype)
        spread[nesting.node_of] = values
        return spread

    # An input that failed where it was made is not this call's failure.
    is_passed_in = repeats & (table.role[rows] == Role.INPUT) & (call_of != nesting.node_of)
    figures = _figures(table, rows, chosen & ~is_passed_in)
    score, standing, failing, unjudged = (nesting.rolled_up(by_node(values), way) for values, way in figures)
    scores = by_node(_scores(table, rows) * chosen)
    if not is_set:
        np.maximum.at(scores, call_of, figures[0][0])
    own = np.where(scores > 0, row_of(scores), -1)

    has_calls = np.zeros(nodes, bool)
    has_calls[nesting.parent[(nesting.kind != Node.TENSOR) & (nesting.parent >= 0)]] = True
    # Between a module's inner calls, what it hands on and its equal arguments would only be in the way.
    is_minor = repeats & is_output | table.scalar[rows] & (table.verdict[rows] == Verdict.IDENTICAL)
    is_hidden = by_node(is_passed_in | is_minor & has_calls[call_of])
    is_shown = (score > 0) & ~is_hidden
    count = (own >= 0) & (nesting.kind == (Node.TENSOR if is_set else Node.CALL))
    return Branches(
        nesting,
        start,
        is_shown,
        own,
        score,
        standing,
        failing,
        unjudged,
        nesting.rolled_up(count.astype(int), np.add),
    )


def _repeats(table: Table, start: int, chosen: Array) -> Array:
    """Which rows of a block hold the tensor of an earlier one."""
    rows = start + np.flatnonzero(chosen)
    keys = digest(rows, table.n_diff, table.verdict, table.failing, start=tensor_keys(table, rows))
    repeats = chosen.copy()
    repeats[rows[np.unique(keys, return_index=True)[1]] - start] = False
    return repeats
