"""Running maxima, and the walk along links between rows."""

import numpy as np

from probe_tui.parsers.model.lazy import Array


def largest_before(values: Array, groups: Array) -> Array:
    """For each value, the index of the last largest before it in its group, or -1. Groups come in order."""
    # The bits of a float32 sort as it does, and leave room for the group's number above them.
    keys = (groups.astype(np.int64) << 32) + values.astype(np.float32).view(np.uint32)
    is_record = keys == np.maximum.accumulate(keys)
    before = np.roll(np.maximum.accumulate(np.where(is_record, np.arange(len(keys)), 0)), 1)
    return np.where(np.diff(groups, prepend=-1) == 0, before, -1)


def largest_of_earlier_turn(values: Array, groups: Array, turn: Array) -> Array:
    """Like `largest_before`, but in any order, and only among the rows with a lower `turn`."""
    order = np.lexsort((turn, groups))
    begins = (np.diff(turn[order], prepend=-2) != 0) | (np.diff(groups[order], prepend=-1) != 0)
    found = largest_before(values[order], groups[order])
    found = found[np.maximum.accumulate(np.where(begins, np.arange(len(order)), 0))]
    earlier = np.empty_like(found)
    earlier[order] = np.where(found >= 0, order[found], -1)
    return earlier


def largest_of(values: Array, rows: Array, groups: Array, count: int) -> Array:
    """For each group up to `count`, the first of its `rows` with the largest value, or -1."""
    keys = (values[rows].astype(np.float32).view(np.uint32).astype(np.int64) << 32) + (len(values) - rows)
    best = np.zeros(count, np.int64)
    np.maximum.at(best, groups, keys)
    return np.where(best > 0, len(values) - (best & 0xFFFFFFFF), -1)


def nearest_marked(links: Array, marked: Array) -> Array:
    """For each row, the first marked one that its chain of links reaches, or -1. A chain ends at -1."""
    reached = links.copy()
    rows = np.flatnonzero(reached >= 0)
    for _ in range(len(links).bit_length() + 1):  # each round doubles the stride
        rows = rows[(reached[rows] >= 0) & ~marked[reached[rows]]]
        reached[rows] = reached[reached[rows]]
    reached[rows] = -1  # a loop
    return reached
