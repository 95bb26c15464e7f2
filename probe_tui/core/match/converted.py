"""Lets a converted model meet the one that it came from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.parsers.model.blocks import Block


def pair_converted(golden: Block, test: Block, pair: Callable[[Block, Block], Pairing]) -> Pairing:
    """One of them is converted. Two such models meet as they are, since either conversion may be at fault."""
    golden, test = replace(golden, notices=()), replace(test, notices=())  # those were reported when read
    if test.restore:
        test, golden = test.restore(test, golden)
    elif golden.restore:
        golden, test = golden.restore(golden, test)
    pairing = with_storage_notes(pair(golden, test))
    return replace(pairing, notices=[*pairing.notices, *golden.notices, *test.notices])


def with_storage_notes(pairing: Pairing) -> Pairing:
    """Says how each side is stored, since its row shows only the values that were made of that."""
    golden, test = pairing.golden_block.notes, pairing.test_block.notes
    if not golden and not test:
        return pairing
    pairs = pairing.pairs.copy()
    for row in np.flatnonzero(~pairs.note.astype(bool)).tolist():
        ours, theirs = golden.get(pairing.golden.name[row]), test.get(pairing.test.name[row])
        pairs.note[row] = " → ".join(dict.fromkeys(filter(None, (ours, theirs))))
    return replace(pairing, pairs=pairs)
