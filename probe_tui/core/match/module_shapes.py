"""Gives a module's tensor one shape in two tools' dumps.

A server has `[token, feature]` for PyTorch's `[batch, token, feature]`, and ends with the last token alone.
"""

import math
from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Found, Pairing
from probe_tui.core.views.base import axis_borders
from probe_tui.core.views.operations import cut, reshape
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import shared_codes
from probe_tui.parsers.model.lazy import Shape, whole
from probe_tui.parsers.model.slots import Slot


def fit_shapes(pairing: Pairing) -> Pairing:
    golden, test, pairs = pairing.golden, pairing.test, pairing.pairs.copy()
    blocks = pairing.golden_block, pairing.test_block
    fitted: tuple[dict[int, Slot], dict[int, Slot]] = {}, {}
    is_other = np.not_equal(*shared_codes(golden.shape, test.shape)) & golden.shape.is_set & test.shape.is_set
    for row in np.flatnonzero(is_other).tolist():
        slots, layout = [golden[row], test[row]], "reshaped"
        for long, short in ((0, 1), (1, 0)):
            if blocks[short].tool and (last := _last_token(slots[long], slots[short].shape or ())):
                slots[long], layout = last, "last token"
        shape = max((slot.shape or () for slot in slots), key=len)
        if all(merges_axes(slot.shape or (), shape) for slot in slots):
            pairs.found[row] = Found(layout=layout)
            for changed, own, slot in zip(fitted, (pairs.golden, pairs.test), slots, strict=True):
                changed[own[row]] = _reshaped(slot, shape)
    golden_block, test_block = map(Block.with_changed, blocks, fitted)
    return replace(pairing, golden_block=golden_block, test_block=test_block, pairs=pairs)


def merges_axes(first: Shape, second: Shape) -> bool:
    """Whether one shape is the other with neighbouring axes joined, or with axes of length 1."""
    ours, theirs = axis_borders(first), axis_borders(second)
    return math.prod(first) == math.prod(second) and (ours <= theirs or theirs <= ours)


def _last_token(slot: Slot, other: Shape) -> Slot | None:
    shape = slot.shape or ()
    if slot.array is None or len(shape) not in (2, 3) or shape[-2] < 2 or shape[-1:] != other[-1:]:
        return None
    kept = (*shape[:-2], 1, shape[-1])
    if math.prod(kept) != math.prod(other):
        return None
    window = (*whole(shape[:-2]), slice(shape[-2] - 1, shape[-2]), slice(0, shape[-1]))
    return replace(slot, array=cut(slot.array, window), shape=kept, stats=None, checksum="", tensor=-1)


def _reshaped(slot: Slot, shape: Shape) -> Slot:
    if slot.shape == shape:
        return slot
    return replace(slot, array=slot.array and reshape(slot.array, shape), shape=shape)
