"""Says what may differ, or be missing, in the update of a healthy run."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import TRAINS
from probe_tui.parsers.model.coded import shared_codes
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part

_PORT = "two implementations lay their weights out differently; the next step's weights are judged instead"
_OTHER_STATE = "the two optimizers keep their state in different forms"
_OVERFLOWED = "a gradient overflowed, and both runs skipped the update"


def is_update(block: Block) -> bool:
    return block.is_trace and bool(block.calls.have(TRAINS).all())


def excuse_update_rows(pairing: Pairing, follows_port: bool) -> Pairing:
    """A row without a partner is excused here. Only the other steps can tell whether that is a fault."""
    golden, test = pairing.golden_block, pairing.test_block
    if not (is_update(golden) or is_update(test)):
        both_skipped = all((block.slots.part == Part.SKIPPED).any() for block in (golden, test))
        return (
            _excused(pairing, pairing.golden.gradient | pairing.test.gradient, _OVERFLOWED)
            if both_skipped
            else pairing
        )
    pairs, part = pairing.pairs, np.maximum(pairing.golden.part, pairing.test.part)
    is_lone = (pairs.golden < 0) | (pairs.test < 0)
    pairing = _excused(pairing, is_lone, "")
    if follows_port:
        return _excused(pairing, ~is_lone & (part != Part.SETTING), _PORT)
    if not (part == Part.AFTER).any():
        return _excused(pairing, part == Part.TOTAL_NORM, "neither run made an update with these gradients")
    # An 8-bit optimizer has integers under the usual names, and some count their steps in a plain number.
    sides = pairing.golden, pairing.test
    is_unlike = np.not_equal(*shared_codes(sides[0].shape, sides[1].shape))
    is_unlike |= np.not_equal(*(side.dtype.map(lambda dtype: "int8" in dtype) for side in sides))
    return _excused(pairing, (part == Part.STATE) & is_unlike & ~is_lone, _OTHER_STATE)


def _excused(pairing: Pairing, rows: Array, note: str) -> Pairing:
    pairs = pairing.pairs.copy()
    pairs.excused[rows], pairs.note[rows] = True, note
    return replace(pairing, pairs=pairs)
