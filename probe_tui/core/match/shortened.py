"""Gives a tensor that was printed with dots the shape of its partner, where that fits."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.lazy import ArrayRef, PrintedArray
from probe_tui.parsers.model.slots import Slot


def fit_shortened(pairing: Pairing) -> Pairing:
    blocks = pairing.golden_block, pairing.test_block
    if not any(any(map(_is_open, block.slots.array.values)) for block in blocks if block.tool):
        return pairing
    pairs, sides = pairing.pairs, (pairing.golden, pairing.test)
    is_open = sides[0].array.map(_is_open) | sides[1].array.map(_is_open)
    fitted: tuple[dict[int, Slot], dict[int, Slot]] = {}, {}
    for row in np.flatnonzero(is_open & (pairs.golden >= 0) & (pairs.test >= 0)).tolist():
        golden, test = sides[0][row], sides[1][row]
        fitted[0][pairs.golden[row]], fitted[1][pairs.test[row]] = _fit(golden, test), _fit(test, golden)
    golden_block, test_block = map(Block.with_changed, blocks, fitted)
    return replace(pairing, golden_block=golden_block, test_block=test_block)


def _shortened(array: ArrayRef | None) -> PrintedArray | None:
    return printed if array and (printed := array.printed) and printed.open_axes else None


def _is_open(array: ArrayRef | None) -> bool:
    return _shortened(array) is not None


def _fit(slot: Slot, partner: Slot) -> Slot:
    own, other = _shortened(slot.array), _shortened(partner.array)
    if own is None:
        return slot
    if other is None:
        fits = partner.shape is not None and own.fits(partner.shape)
        return replace(slot, array=own.with_shape(partner.shape or ()), shape=partner.shape) if fits else slot
    # Two logs may show different numbers of cells at each end.
    shape = tuple(map(max, own.shape, other.shape))
    if not (own.fits(shape) and other.fits(shape)):
        return slot
    open_axes = tuple(axis for axis in own.open_axes if axis in other.open_axes)
    return replace(slot, array=own.with_shape(shape, open_axes), shape=None if open_axes else shape)
