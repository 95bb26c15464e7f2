"""Pairs slots by name, or by the key that stands in for it."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Pairing, Pairs
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Slot, Slots


def pair_equal_keys(golden: Array, test: Array) -> Array:
    """For each golden key, the index of its partner, or -1. The n-th occurrence pairs with the n-th."""
    if np.array_equal(golden, test):
        return np.arange(len(golden))
    our_order, their_order = np.argsort(golden, kind="stable"), np.argsort(test, kind="stable")
    ours, theirs = golden[our_order], test[their_order]
    at = np.searchsorted(theirs, ours) + np.arange(len(ours)) - np.searchsorted(ours, ours)
    found = at < np.searchsorted(theirs, ours, "right")
    partner = np.full(len(golden), -1)
    partner[our_order[found]] = their_order[at[found]]
    return partner


def pair_slots(golden: Array, test: Array, golden_keys: Array, test_keys: Array) -> tuple[Array, Array]:
    """The rows of these slots, as indices for each side: in golden's order, then what only the test has."""
    partner = pair_equal_keys(golden_keys, test_keys)
    is_left = np.ones(len(test), bool)
    is_left[partner[partner >= 0]] = False
    left = test[is_left]
    return np.concatenate([golden, np.full(len(left), -1)]), np.concatenate([take(test, partner, -1), left])


def pair_sets(golden: Slots, test: Slots, keys: tuple[Array, Array], outside_calls: bool = False) -> Pairs:
    """`keys` are the codes by which all slots pair. With `outside_calls`, those of a call are left out."""
    ours, theirs = (np.flatnonzero((slots.call < 0) | (not outside_calls)) for slots in (golden, test))
    ours, theirs = pair_slots(ours, theirs, keys[0][ours], keys[1][theirs])
    excused = take(golden.optional, ours, False) & (theirs < 0) | take(test.optional, theirs, False) & (
        ours < 0
    )
    return Pairs.of(ours, theirs, excused=excused)


def spread_damage(pairing: Pairing) -> Pairing:
    """A damaged file hides what it held: those tensors are unreadable, not missing."""
    if not any(block.slots.problem.is_set.any() for block in (pairing.golden_block, pairing.test_block)):
        return pairing
    pairs = pairing.pairs.copy()
    golden, kept = _stand_in(pairing.golden_block, pairs.golden, pairing.test_block.slots, pairs.test)
    pairs = pairs.take(kept)
    test, kept = _stand_in(pairing.test_block, pairs.test, golden.slots, pairs.golden)
    return replace(pairing, golden_block=golden, test_block=test, pairs=pairs.take(kept))


def _stand_in(block: Block, own: Array, others: Slots, partners: Array) -> tuple[Block, Array]:
    """Adds a copy of a damaged file's slot for each tensor that it hides, and enters it in `own`.

    Also gives the rows to keep: such a file needs no row of its own any more.
    """
    own_keys, other_keys = block.slots.pairing_keys(), others.pairing_keys()
    lone_problems = np.flatnonzero(take(block.slots.problem.is_set, own, False) & (partners < 0)).tolist()
    damaged = {key: row for row in lone_problems if (key := own_keys[own[row]]).endswith("/")}
    kept = np.ones(len(own), bool)
    stand_ins: list[Slot] = []
    for row in np.flatnonzero(own < 0).tolist() if damaged else ():
        hidden = partners[row]
        prefix = next((p for p in damaged if p == "/" or f"{other_keys[hidden]}/".startswith(p)), None)
        if prefix is not None:
            file = block.slots[own[damaged[prefix]]]
            own[row], kept[damaged[prefix]] = len(block.slots) + len(stand_ins), False
            stand_ins.append(replace(file, name=others.name[hidden], category=others.category[hidden]))
    return block.with_more(stand_ins), kept
