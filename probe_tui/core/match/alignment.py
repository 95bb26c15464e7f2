"""Decides which call of the test trace is which call of the golden one."""

from operator import attrgetter

import numpy as np

from probe_tui.core.match.by_name import pair_equal_keys
from probe_tui.core.match.sequence import align, gaps
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import shared_codes, take
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array

_Sides = tuple[Array, Array]  # a number for each call of golden, and for each of the test


def pair_calls(golden: Block, test: Block) -> Array:
    """For each golden call, its partner in the test trace, or -1."""
    ours, theirs = golden.calls, test.calls
    partner = np.full(len(ours), -1)
    _pair_by_key(partner, shared_codes(ours.key, theirs.key), (ours.key.is_set, theirs.key.is_set))
    _align_forward_calls(golden, test, partner)
    # Backward order is not stable, so a backward call pairs through its forward call.
    phases = shared_codes(
        *(calls.signature.converted(lambda it: it.partition(" ")[2]) for calls in (ours, theirs))
    )
    forward = take(partner, ours.forward, -1), theirs.forward.astype(np.int64)
    keys = forward[0] << 32 | phases[0], forward[1] << 32 | phases[1]
    is_free = partner < 0, reverse(partner, len(theirs)) < 0
    _pair_by_key(partner, keys, ((forward[0] >= 0) & is_free[0], (forward[1] >= 0) & is_free[1]))
    return partner


def reverse(partner: Array, size: int) -> Array:
    """The partners of the other side, which has `size` calls."""
    reversed_partner = np.full(size, -1)
    reversed_partner[partner[partner >= 0]] = np.flatnonzero(partner >= 0)
    return reversed_partner


def _pair_by_key(partner: Array, keys: _Sides, chosen: _Sides) -> None:
    ours, theirs = np.flatnonzero(chosen[0]), np.flatnonzero(chosen[1])
    partner[ours] = take(theirs, pair_equal_keys(keys[0][ours], keys[1][theirs]), -1)


def _align_forward_calls(golden: Block, test: Block, partner: Array) -> None:
    """Calls that are already paired stay in the sequences, as anchors."""
    levels = _tokens(golden, test, partner)
    forward = [np.flatnonzero(block.calls.forward < 0) for block in (golden, test)]
    stretches = [(forward[0], forward[1], 0)]
    while stretches:
        left, right, level = stretches.pop()
        ours, theirs = levels[level][0][left].tolist(), levels[level][1][right].tolist()
        if ours == theirs:
            partner[left] = right
            continue
        matches = align(ours, theirs)
        if matches:
            xs, ys = zip(*matches, strict=True)
            partner[left[list(xs)]] = right[list(ys)]
        if level + 1 < len(levels) and len(matches) < min(len(left), len(right)):
            for our_gap, their_gap, _ in gaps(matches, len(left), len(right)):
                if our_gap and their_gap:
                    stretches.append(
                        (
                            left[our_gap.start : our_gap.stop],
                            right[their_gap.start : their_gap.stop],
                            level + 1,
                        )
                    )


def _tokens(golden: Block, test: Block, partner: Array) -> list[_Sides]:
    """What must be equal in two calls, from strict to loose. Each aligns what the one before left over."""
    blocks = golden, test
    signature = shared_codes(golden.calls.signature, test.calls.signature)
    code = shared_codes(*(block.calls.site.converted(attrgetter("code")) for block in blocks))
    shapes = shared_codes(golden.slots.shape, test.slots.shape)
    sizes = _shapes_by_call(golden, shapes[0]), _shapes_by_call(test, shapes[1])
    anchors = partner, np.where(reverse(partner, len(test.calls)) >= 0, np.arange(len(test.calls)), -1)

    def of_side(side: int, parts: tuple[_Sides, ...]) -> Array:
        columns = (np.where(anchors[side] >= 0, 0, part[side]) for part in parts)
        return digest(slice(None), anchors[side], *columns)

    levels = ((signature, code, sizes), (signature, code), (signature, sizes), (signature,))
    return [(of_side(0, parts), of_side(1, parts)) for parts in levels]


def _shapes_by_call(block: Block, shape_codes: Array) -> Array:
    """A number for each call's list of shapes."""
    slots = np.flatnonzero((block.slots.call >= 0) & (shape_codes > 0))
    slots = slots[np.argsort(block.slots.call[slots], kind="stable")]
    call = block.slots.call[slots]
    nth = np.arange(len(slots)) - np.searchsorted(call, call)
    sums = np.zeros(len(block.calls), np.uint64)
    np.add.at(sums, call, digest(slice(None), nth, shape_codes[slots]))
    return sums >> np.uint64(11)  # as many bits as a float holds
