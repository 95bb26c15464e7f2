"""Tells a set of computed tensors, in which each inherits error from those before, from a checkpoint."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probe_tui.core.flow.order import find_order
from probe_tui.core.judge.allowance import CHANCE
from probe_tui.core.judge.figures import Levels
from probe_tui.core.match.names import are_weights
from probe_tui.core.measure.rows import LEAST_ELEMENTS
from probe_tui.core.table.columns import Order
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.coded import shared_codes
from probe_tui.parsers.model.lazy import Array

_ONE_ROUNDING = 1 / 3  # eps, of the median row
_LEAST_EQUAL = 0.1  # of the tensors
_LEAST_TAIL = 3  # noisy tensors after the first that is off, which show that its error spread


class Sets(NamedTuple):
    """Arrays by row."""

    is_computed: Array
    order: Array
    turn: Array  # within the block. Rows of one turn are in no known order; -1 if none feeds another


def read_sets(table: Measurements, levels: Levels, eps: Array, is_far: Array, said_computed: bool) -> Sets:
    """`is_far` tells the rows whose error is more than many calls would give."""
    in_set = (table.call < 0) & (eps > 0)
    sets = Sets(in_set & (table.ordered | said_computed), np.zeros(len(table), np.uint8), table.place.copy())
    sets.turn[(table.call < 0) & ~table.ordered] = -1
    # A tensor that was only stored is off by one rounding, or equal if both runs store it alike.
    was_cast = np.not_equal(*shared_codes(table.golden.dtype, table.test.dtype))
    was_cast |= table.golden.holds.is_set != table.test.holds.is_set
    is_off = levels.typical > np.maximum(_ONE_ROUNDING * eps * was_cast, CHANCE * table.expected_error)
    # A wrong factor, zeros and unrelated values all have a slope as large as their error. Noise has none.
    is_noisy = is_off & (2 * levels.directed < levels.typical) & (table.numel >= LEAST_ELEMENTS)
    for rows in _blocks(table, in_set & ~table.ordered & ~table.scalar, is_off):
        # A quantised checkpoint is noisy too, but its norms are left as they were.
        is_partly_equal = (~is_off[rows]).mean() > _LEAST_EQUAL
        if is_partly_equal and not said_computed and are_weights(table.name.take(rows).tolist()):
            continue
        order, turn = find_order(table, rows, levels.typical[rows], is_far[rows])
        # Where the file tells the order, many tensors that are off in any way show that too.
        has_spread = is_off if order == Order.FILE and is_off[rows].sum() >= 2 * _LEAST_TAIL else is_noisy
        tail = has_spread[rows][turn >= turn[is_off[rows]].min()]
        sets.is_computed[rows] |= 2 * is_noisy[rows].sum() > len(rows)
        is_port = table.is_port[rows[0]] and not are_weights(table.name.take(rows).tolist())
        if sets.is_computed[rows[0]] or is_port or (tail.sum() >= _LEAST_TAIL and 2 * tail.sum() > len(tail)):
            sets.order[rows], sets.turn[rows] = order, turn
    return sets


def _blocks(table: Measurements, chosen: Array, is_off: Array) -> Iterator[Array]:
    """The chosen rows of each block in which one of them is off."""
    rows = np.flatnonzero(chosen & table.golden.present & table.test.present)
    rows = rows[np.isin(table.block[rows], table.block[rows[is_off[rows]]])]
    return filter(len, np.split(rows, np.flatnonzero(np.diff(table.block[rows])) + 1))
