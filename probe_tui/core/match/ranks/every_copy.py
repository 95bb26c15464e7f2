"""Completes the rows of tensors that were put together as declared: every replica is compared."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.core.measure.evidence import Replicas, Values
from probe_tui.core.views.copies import copies_in, of_copy


def with_every_copy(pairing: Pairing) -> Pairing:
    """Also gives each such row the note that says how it came about."""
    blocks = pairing.golden_block, pairing.test_block
    if all(len(block.slots.spread.values) == 1 for block in blocks):
        return pairing
    golden, test, pairs = pairing.golden, pairing.test, pairing.pairs.copy()
    for row in np.flatnonzero((pairs.golden >= 0) & (pairs.test >= 0)).tolist():
        ours, theirs = (spread.note if spread else "" for spread in (golden.spread[row], test.spread[row]))
        notes = (pairs.note[row], theirs, f"golden: {ours}" * bool(ours and ours != theirs))
        pairs.note[row] = "; ".join(filter(None, notes))
        arrays = pairs.views[row] or Values(golden.array[row], test.array[row])
        by_rank = arrays.by_rank if isinstance(arrays, Replicas) else [arrays]
        if found := [it for pair in by_rank for it in _by_copy(pair)]:
            pairs.views[row] = Replicas(by_rank=[pair for _, pair in found], holders=[it for it, _ in found])
    return replace(pairing, pairs=pairs)


def _by_copy(pair: Values) -> Iterator[tuple[str, Values]]:
    """With the ranks that hold each. Nothing if both sides have one copy."""
    golden, test = pair.golden, pair.test
    ours, theirs = copies_in(golden), copies_in(test)
    if not (golden and test and (ours or theirs)):
        return
    our_holders, their_holders = (copies.holders if copies else () for copies in (ours, theirs))
    if (
        ours
        and theirs
        and len(our_holders) == len(their_holders)
        and not (ours.are_alike or theirs.are_alike)
    ):
        numbers = [(holder, at, at) for at, holder in enumerate(their_holders)]
    else:  # all meet one tensor, so that two runs fail whose replicas disagree in the same way
        numbers = [(holder, 0, at) for at, holder in enumerate(their_holders)]
        numbers += [
            (f"golden's {holder}", at, 0) for at, holder in enumerate(our_holders) if at or not theirs
        ]
    for holder, first, second in numbers:
        yield holder, replace(pair, golden=of_copy(golden, first), test=of_copy(test, second))
