"""Pairs a trace with one whose compiled code hides the calls inside it.

A compiled call lists all the weights inside it, so these pair by their paths, as do their gradients.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from probe_tui.core.match.by_name import pair_equal_keys
from probe_tui.core.match.pairing import Pairing, Pairs
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.calls import COMPILED, MODULE, PARAMETER_GRADIENTS, SAVED, TRAINS, Calls
from probe_tui.parsers.model.coded import Coded, shared_codes, take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import FirstLineNotice
from probe_tui.parsers.model.slots import Role, Slot, Slots

_ZEROS = "compiled code gives zeros where eager code gives no gradient"
_CHUNK_ELEMENTS = 1 << 20


def unseen_calls(own: Calls, partner: Array, other: Calls) -> Array:
    """Whether each call lacks a partner because the other run would have made it in compiled code."""
    is_compiled = other.have(COMPILED)
    if not is_compiled.any():
        return np.zeros(len(own), bool)
    may_hide = (partner < 0) & ~own.have(SAVED)
    if (is_compiled & other.have(TRAINS)).any():  # the weights' updates are seen all the same
        clips: Array = may_hide & own.op.map(lambda op: op.startswith("clip"))
        return clips
    is_around = take(is_compiled, partner, False)
    outermost = (is_compiled & ~other.have(MODULE)).any()
    unseen = np.zeros(len(own), bool)
    while True:  # a level of nesting at a time
        inside = take(is_around | unseen, own.parent, outermost)
        deeper = may_hide & np.where(own.forward >= 0, take(unseen, own.forward, False), inside)
        if np.array_equal(deeper, unseen):
            return unseen
        unseen = deeper


def pair_across_compiled_code(pairing: Pairing, unseen: tuple[Array, Array]) -> Pairing:
    """`unseen` are the `unseen_calls` of golden and of the test."""
    compiled = [calls.have(COMPILED) for calls in (pairing.golden_calls, pairing.test_calls)]
    runs = [name for name, calls in zip(("golden", "the test"), compiled, strict=True) if calls.any()]
    if not runs:
        return pairing
    pairs, calls = pairing.pairs.copy(), pairing.calls
    is_unseen = (take(unseen[0], calls.golden, False) | take(unseen[1], calls.test, False))[pairs.call]
    pairs.note[is_unseen & pairs.excused] = "the other run makes this call inside compiled code"
    is_gradient = pairing.golden_calls.have(PARAMETER_GRADIENTS) | pairing.test_calls.have(
        PARAMETER_GRADIENTS
    )
    is_gradient, is_weight = is_gradient[pairs.call], pairing.role == Role.PARAMETER
    is_listed = is_weight & (compiled[0] | compiled[1])[pairs.call]
    if not pairing.golden_block.calls.have(TRAINS).any():
        paths = (
            _paths(pairing.golden, pairing.golden_calls, pairs),
            _paths(pairing.test, pairing.test_calls, pairs),
        )
        _join(pairs, is_weight & (is_listed | is_unseen), *paths, is_unseen)
        _join(pairs, is_gradient, *paths, is_unseen)
        # A shared weight's gradient counts for the first module to use it, which compiled code does not show.
        _join(pairs, is_gradient, pairing.golden.shape, pairing.test.shape, is_unseen)
    for own, other, slots, ours, theirs in (
        (pairs.golden, pairs.test, pairing.golden_block.slots, compiled[0], compiled[1]),
        (pairs.test, pairs.golden, pairing.test_block.slots, compiled[1], compiled[0]),
    ):
        # Eager code does not list the weights of a module that it never calls.
        own[is_weight & (other < 0) & (ours & ~theirs)[pairs.call]] = -1
        from_compiled = is_gradient & take(ours, calls.forward, False)[pairs.call]
        for row in np.flatnonzero(from_compiled & (own >= 0) & (other < 0)).tolist():
            if _is_zero(slots[own[row]]):
                pairs.excused[row], pairs.note[row] = True, _ZEROS
    notice = FirstLineNotice(f"the inside of compiled code was not seen in {' and '.join(runs)}")
    return replace(pairing, pairs=pairs.without_empty(), notices=[*pairing.notices, notice])


def _paths(slots: Slots, calls: Calls, pairs: Pairs) -> Coded[str]:
    """For each row, such as `fc.weight`. Only those of weights and their gradients mean anything."""
    names = slots.key.converted(lambda key: (key or "").removeprefix("parameters.")).tolist()
    parts = zip(calls.module.take(pairs.call).tolist(), names, strict=True)
    return Coded.of([f"{module}.{name}".lstrip(".") for module, name in parts], "")


def _join(pairs: Pairs, chosen: Array, golden: Coded[Any], test: Coded[Any], is_unseen: Array) -> None:
    """Makes one row of two chosen ones that lack a partner and have equal keys. The eager row stays."""
    keys = shared_codes(golden, test)
    ours = np.flatnonzero(chosen & (pairs.golden >= 0) & (pairs.test < 0))
    theirs = np.flatnonzero(chosen & (pairs.test >= 0) & (pairs.golden < 0))
    partner = pair_equal_keys(keys[0][ours], keys[1][theirs])
    ours, theirs = ours[partner >= 0], theirs[partner[partner >= 0]]
    sides = pairs.golden[ours], pairs.test[theirs]
    pairs.golden[ours] = pairs.test[theirs] = -1
    kept = np.where(is_unseen[theirs], theirs, ours)
    pairs.golden[kept], pairs.test[kept] = sides
    pairs.excused[kept], pairs.note[kept] = False, ""


def _is_zero(slot: Slot) -> bool:
    if slot.stats is not None:
        return slot.stats.min == 0 == slot.stats.max
    with unless_unreadable():
        if slot.array is not None:
            return not any(chunk.any() for chunk in slot.array.resolve().chunks(_CHUNK_ELEMENTS))
    return False
