"""Pairs a tied weight that one checkpoint stores twice, and the other once."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.names import may_be_tied, names_weight
from probe_tui.core.match.pairing import Found, Pairing
from probe_tui.core.table.columns import PairedBy
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.slots import Slot

_SAMPLE = 1024
_MOST_TRIED = 16  # a model has few embeddings and heads


def pair_tied_weights(pairing: Pairing) -> Pairing:
    """The row is measured like any other, so a head that is only nearly the embedding still fails."""
    is_paired = (pairing.pairs.golden >= 0) & (pairing.pairs.test >= 0)
    if is_paired.all() or not is_paired.any():
        return pairing
    pairs = pairing.pairs.copy()
    for slots, own, other in (
        (pairing.golden, pairs.golden, pairs.test),
        (pairing.test, pairs.test, pairs.golden),
    ):
        may_tie = slots.name.map(lambda name: may_be_tied(name) and names_weight(name)) & (own >= 0)
        twins = np.flatnonzero(may_tie & is_paired)[:_MOST_TRIED].tolist()
        for row in np.flatnonzero(may_tie & (other < 0))[:_MOST_TRIED].tolist():
            if (twin := next((t for t in twins if _look_equal(slots[row], slots[t])), None)) is not None:
                other[row], pairs.note[row] = other[twin], f"tied: {slots.name[row]} is {slots.name[twin]}"
                pairs.found[row] = replace(
                    pairs.found[row] or Found(), paired_by=PairedBy.VALUE, layout="tied", name=slots.name[row]
                )
    return replace(pairing, pairs=pairs)


def _look_equal(first: Slot, second: Slot) -> bool:
    with unless_unreadable():
        if first.array and second.array and first.shape == second.shape and first.dtype == second.dtype:
            ours, theirs = first.array.resolve(), second.array.resolve()
            places = np.linspace(0, ours.size - 1, min(_SAMPLE, ours.size)).astype(np.int64)
            sample = ours.pick(places)
            return len(set(sample.tolist())) > 1 and sample.tobytes() == theirs.pick(places).tobytes()
    return False
