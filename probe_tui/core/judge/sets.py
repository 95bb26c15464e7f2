"""Sets of tensors, which show no calls: whether they were computed, and in which order."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from probe_tui.core.judge.figures import Levels
from probe_tui.core.measure.rows import LEAST_ELEMENTS
from probe_tui.core.table.columns import Order
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.coded import shared_codes
from probe_tui.parsers.model.lazy import Array

_NUMBER = re.compile(r"[0-9]{1,9}")
_FIRST_OF_A_MODEL = re.compile(r"embed|(?:^|[./_])(?:wte|wpe|inputs?|stem)(?:$|[./_])", re.IGNORECASE)
_ONE_ROUNDING = 1 / 3  # eps, of the median row
_SPREAD = 8  # a fault reaches at least one of this many tensors after it
_LEAST_TAIL = 3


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
    # Between two runs of one dtype, a tensor that was only stored would be equal.
    is_off = levels.typical > _ONE_ROUNDING * eps * np.not_equal(
        *shared_codes(table.golden.dtype, table.test.dtype)
    )
    is_off &= (levels.typical > _ONE_ROUNDING * eps) | (table.golden.holds.is_set == table.test.holds.is_set)
    # A wrong factor, zeros and unrelated values all have a slope as large as their error. Noise has none.
    is_noisy = is_off & (2 * levels.directed < levels.typical) & (table.numel >= LEAST_ELEMENTS)
    for rows in _blocks(table, in_set & ~table.ordered & ~table.scalar, is_off):
        names = tuple(table.name.take(rows).tolist())
        in_one_file = not np.ptp(table.golden.file.codes[rows]) and not np.ptp(
            table.golden.folder.codes[rows]
        )
        if in_one_file and not _is_sorted(names):
            order, turn = Order.FILE, _spikes_last(is_far[rows])
        else:
            turn = _turns_by_number(names, levels.typical[rows])
            order = Order.NUMBERS if any(map(_NUMBER.search, names)) else Order.UNKNOWN
        tail = is_noisy[rows][turn >= turn[is_off[rows]].min()]
        sets.is_computed[rows] |= 2 * is_noisy[rows].sum() > len(rows)
        if sets.is_computed[rows[0]] or (tail.sum() >= _LEAST_TAIL and 2 * tail.sum() > len(tail)):
            sets.order[rows], sets.turn[rows] = order, turn
    return sets


def _blocks(table: Measurements, chosen: Array, is_off: Array) -> Iterator[Array]:
    """The chosen rows of each block in which one of them is off."""
    rows = np.flatnonzero(chosen & table.golden.present & table.test.present)
    rows = rows[np.isin(table.block[rows], table.block[rows[is_off[rows]]])]
    return filter(len, np.split(rows, np.flatnonzero(np.diff(table.block[rows])) + 1))


@lru_cache(maxsize=1)  # each step and rank has the same names
def _is_sorted(names: tuple[str, ...]) -> bool:
    """A file that lists its tensors by the alphabet tells nothing of their order."""
    padded = [_NUMBER.sub(lambda number: number[0].zfill(9), name) for name in names]
    parts = [name.split("/") for name in names]
    return sorted(names) == list(names) or sorted(padded) == padded or sorted(parts) == parts


def _spikes_last(is_far: Array) -> Array:
    """A module that is called twice keeps its first place in a dict, but holds its last output.

    So a tensor whose error reaches none of those after it is judged last.
    """
    far_so_far = np.cumsum(is_far)
    far_soon = far_so_far[np.minimum(np.arange(len(is_far)) + _SPREAD, len(is_far) - 1)] - far_so_far
    turn: Array = np.arange(len(is_far)) + len(is_far) * (is_far & (far_soon == 0))
    return turn


def _turns_by_number(names: tuple[str, ...], errors: Array) -> Array:
    """Embeddings come first, then the numbered layers, then all else.

    Error only builds up, so of two stacks of layers the one that starts with less of it comes first.
    """
    layers = [(name[: n.start()], int(n[0])) if (n := _NUMBER.search(name)) else None for name in names]
    least: dict[str, float] = {}
    for layer, error in zip(layers, errors.tolist(), strict=True):
        if layer:
            least[layer[0]] = min(error, least.get(layer[0], error))
    keys = [(least[layer[0]], layer[1]) if layer else None for layer in layers]
    turns = {key: turn for turn, key in enumerate(sorted(set(filter(None, keys))), 1)}
    return np.array(
        [
            turns[key] if key else 0 if _FIRST_OF_A_MODEL.search(name) else len(turns) + 1
            for name, key in zip(names, keys, strict=True)
        ]
    )
