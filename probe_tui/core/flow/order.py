"""The order in which the tensors of a set were made, as far as their file and their names tell."""

import numpy as np

from probe_tui.core.match.names import FIRST_OF_A_MODEL, NUMBER, is_sorted
from probe_tui.core.table.columns import Order
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.lazy import Array

_SPREAD = 8  # a fault reaches at least one of this many tensors after it


def find_order(table: Measurements, rows: Array, errors: Array, is_far: Array) -> tuple[Order, Array]:
    """What told the order of one block's `rows`, and the turn of each. Rows of one turn have no known order.

    `errors` and `is_far`, which marks those beyond rounding, have an entry for each of `rows`.
    """
    names = tuple(table.name.take(rows).tolist())
    in_one_file = not any(np.ptp(part.codes[rows]) for part in (table.golden.folder, table.golden.file))
    if in_one_file and not is_sorted(names):
        return Order.FILE, _overwritten_last(names, errors, is_far)
    if 2 * sum(bool(NUMBER.search(name)) for name in names) > len(names):
        return Order.NUMBERS, _turns_by_number(names, errors)
    return Order.UNKNOWN, np.array([not FIRST_OF_A_MODEL.search(name) for name in names], int)


def _overwritten_last(names: tuple[str, ...], errors: Array, is_far: Array) -> Array:
    """A module that is called twice keeps its first place in a dict, but holds its last output.

    So a tensor whose error reaches none of those after it is judged last. So is a dropout that repeats a
    later tensor, other than that of its parent.
    """
    far_so_far = np.cumsum(is_far)
    far_soon = far_so_far[np.minimum(np.arange(len(is_far)) + _SPREAD, len(is_far) - 1)] - far_so_far
    is_late = is_far & (far_soon == 0)
    for at in np.flatnonzero(is_far).tolist():
        if "drop" in names[at].lower():
            twins = at + 1 + np.flatnonzero(errors[at + 1 :] == errors[at])
            is_late[at] |= any(not names[at].startswith(names[twin]) for twin in twins)
    turn: Array = np.arange(len(is_far)) + len(is_far) * is_late
    return turn


def _turns_by_number(names: tuple[str, ...], errors: Array) -> Array:
    """Embeddings come first, then the numbered layers, then all else.

    Error only builds up, so of two stacks of layers the one that starts with less of it comes first.
    """
    layers = [(name[: n.start()], int(n[0])) if (n := NUMBER.search(name)) else None for name in names]
    least: dict[str, float] = {}
    for layer, error in zip(layers, errors.tolist(), strict=True):
        if layer:
            least[layer[0]] = min(error, least.get(layer[0], error))
    keys = [(least[layer[0]], layer[1]) if layer else None for layer in layers]
    turns = {key: turn for turn, key in enumerate(sorted(set(filter(None, keys))), 1)}
    return np.array(
        [
            turns[key] if key else 0 if FIRST_OF_A_MODEL.search(name) else len(turns) + 1
            for name, key in zip(names, keys, strict=True)
        ]
    )
