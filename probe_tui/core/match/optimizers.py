"""Keeps an optimizer's calls out of the alignment where the two runs take its step in different ways.

torch updates the weights one by one on the CPU, and all at once on a device. The two ways share no ops,
and a dump may show nothing of the second. The same holds for the clipping of gradients.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import CLIPS, HOUSEKEEPING, OPTIMIZES, UPDATES, Calls
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import FirstLineNotice

_OPTIMIZER_NOTE = "the runs' optimizers show different ops; the next step's weights are judged instead"
_CLIPPING_NOTE = "one run clips all gradients at once, and the other one by one"
_NOTICE = FirstLineNotice("the optimizer's own ops were not compared")
_UNSEEN, _ONE_BY_ONE = "unseen", "one by one"
_FUSED_OP = re.compile(r"fused_|apply_")


class Aside(NamedTuple):
    """For each call of golden and of the test, why it can have no partner; empty if it can."""

    golden: Coded[str]
    test: Coded[str]


def calls_aside(golden: Block, test: Block) -> Aside | None:
    """None if there are none."""
    blocks = golden, test
    notes = [Coded.repeated("", len(block.calls), "") for block in blocks]

    def add(chosen: list[Array], note: str) -> None:
        for side, calls in enumerate(chosen):
            notes[side] = notes[side].where(~calls, Coded.repeated(note, len(calls), ""))

    updating, clipping = ([block.calls.have(trait) for block in blocks] for trait in (OPTIMIZES, CLIPS))
    ways = [_way(block.calls, own) for block, own in zip(blocks, updating, strict=True)]
    if ways[0] != ways[1]:
        # An update that is written by hand, or dumped without its stack, shows only by its ops.
        surplus = _other_updates(golden) - _other_updates(test)
        if surplus and ways[surplus < 0] == _UNSEEN:
            ways[surplus < 0] = _ONE_BY_ONE
    if ways[0] != ways[1]:
        add(updating, _OPTIMIZER_NOTE)
    at_once = [_has_foreach(block.calls, own) for block, own in zip(blocks, clipping, strict=True)]
    if all(map(np.any, clipping)) and at_once[0] != at_once[1]:
        # Both ways get from the total norm to the factor by the same ops, which would show another limit.
        add([own & _has_axes(block) for own, block in zip(clipping, blocks, strict=True)], _CLIPPING_NOTE)
    return Aside(*notes) if any(note.is_set.any() for note in notes) else None


def disguised(block: Block, notes: Coded[str], side: str) -> Block:
    """The block in which those calls look like housekeeping that no other trace does."""
    calls, aside = block.calls, notes.is_set
    signature = calls.signature.where(~aside, Coded.repeated(f"only-in-{side}", len(calls), ""))
    traits = np.where(aside, np.uint16(HOUSEKEEPING), calls.traits)
    return replace(block, calls=replace(calls, signature=signature, traits=traits))


def with_notes(pairing: Pairing, aside: Aside) -> Pairing:
    """Says of each such call's rows why they have no partner."""
    pairs, calls = pairing.pairs, pairing.calls
    note = aside.golden.take(calls.golden).where(calls.golden >= 0, aside.test.take(calls.test))
    rows = np.flatnonzero(note.take(pairs.call).is_set)
    pairs.excused[rows], pairs.note[rows] = True, note.take(pairs.call[rows]).tolist()
    return replace(pairing, notices=[_NOTICE] if _OPTIMIZER_NOTE in note.compacted().values else [])


def _way(calls: Calls, chosen: Array) -> str:
    if not chosen.any():
        return _UNSEEN
    # A fused op returns nothing, and so may be missing. Its caller's name then tells.
    is_fused = calls.op.map(_FUSED_OP.search) | calls.site.map(lambda site: " in _fused_" in site.stack)
    if (is_fused & chosen).any():
        return "fused"
    if _has_foreach(calls, chosen):
        return "foreach"
    return _ONE_BY_ONE if (calls.have(UPDATES) & chosen).any() else _UNSEEN


def _other_updates(block: Block) -> int:
    """How often a tensor is updated after the backward pass, but by no known optimizer."""
    calls = block.calls
    start = np.flatnonzero(calls.forward >= 0).max(initial=-1) + 1
    return int((calls.have(UPDATES) & ~calls.have(OPTIMIZES) & _has_axes(block))[start:].sum())


def _has_foreach(calls: Calls, chosen: Array) -> bool:
    return bool((calls.op.map(lambda op: "_foreach_" in op) & chosen).any())


def _has_axes(block: Block) -> Array:
    """Whether each call takes or gives a tensor that is more than a single number."""
    return np.isin(np.arange(len(block.calls)), block.slots.call[block.slots.shape.map(bool)])
