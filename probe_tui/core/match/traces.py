"""Lays two aligned traces out as rows."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.absences import FEW_CALLS, Aligned, faulty_absences
from probe_tui.core.match.alignment import pair_calls, reverse
from probe_tui.core.match.by_name import pair_sets, pair_slots
from probe_tui.core.match.compiled import pair_across_compiled_code, unseen_calls
from probe_tui.core.match.optimizers import calls_aside, disguised, with_notes
from probe_tui.core.match.overwritten import excuse_overwritten_inputs
from probe_tui.core.match.pairing import CallPairs, Pairing, Pairs
from probe_tui.core.match.replaced import pair_replaced_calls
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import BORROWED_OUTPUTS, MODULE, PARAMETER_GRADIENTS, SAVED, Calls
from probe_tui.parsers.model.coded import shared_codes, take
from probe_tui.parsers.model.dtypes import is_float, widen
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role, Slot, Slots

_BORROWED = "on one side this cast changed nothing, so the dump repeats its neighbour's gradient"
_OTHER_MASK = "one run adds its mask to the scores, and the other's is a bool"
_MASKED = -9e3  # BERT's -1e4, with room for its rounding
_MASK_SAMPLE = 1 << 14


def pair_traces(golden: Block, test: Block) -> Pairing:
    if (aside := calls_aside(golden, test)) is None:
        return _lay_out(golden, test)
    pairing = _lay_out(disguised(golden, aside.golden, "golden"), disguised(test, aside.test, "test"))
    return with_notes(replace(pairing, golden_block=golden, test_block=test), aside)


def in_rows(golden: Block, test: Block, partner: Array, in_test_order: bool = False) -> Pairing:
    """The slots of all calls, given each golden call's partner. Then those outside the calls."""
    pairing, loose = _call_rows(golden, test, partner, in_test_order)
    return replace(pairing, pairs=pairing.pairs.followed_by(loose))


def _call_rows(golden: Block, test: Block, partner: Array, in_test_order: bool) -> tuple[Pairing, Pairs]:
    """The slots outside the calls come apart."""
    test_partner = reverse(partner, len(test.calls))
    if in_test_order:
        theirs, ours = _merge(test_partner, partner)
    else:
        ours, theirs = _merge(partner, test_partner)
    golden_place, test_place = reverse(ours, len(golden.calls)), reverse(theirs, len(test.calls))

    def link(golden_links: Array, test_links: Array) -> Array:
        by_golden = take(golden_place, take(golden_links, ours, -1), -1)
        return np.where(ours >= 0, by_golden, take(test_place, take(test_links, theirs, -1), -1))

    calls = CallPairs(
        ours,
        theirs,
        link(golden.calls.parent, test.calls.parent),
        link(golden.calls.forward, test.calls.forward),
    )
    keys = shared_codes(*(block.slots.pairing_keys().compacted() for block in (golden, test)))
    pairs = _pair_call_slots(golden.slots, test.slots, keys, (golden_place, test_place))
    return Pairing(golden, test, pairs, calls), pair_sets(golden.slots, test.slots, keys, outside_calls=True)


def _lay_out(golden: Block, test: Block) -> Pairing:
    partner = pair_calls(golden, test)
    test_partner = reverse(partner, len(test.calls))
    # Only the test's own order has its faults before their effects.
    pairing, loose = _call_rows(golden, test, partner, _may_be_shuffled(test.calls))
    ours, theirs = pairing.calls.golden, pairing.calls.test
    unseen = (
        unseen_calls(golden.calls, partner, test.calls),
        unseen_calls(test.calls, test_partner, golden.calls),
    )
    traces = Aligned(golden.calls, partner, unseen[0]), Aligned(test.calls, test_partner, unseen[1])
    faults = np.where(
        ours >= 0,
        take(faulty_absences(traces[0], traces[1], "test", 0), ours, ""),
        take(faulty_absences(traces[1], traces[0], "golden", FEW_CALLS), theirs, ""),
    )
    shared_roles = np.array([role for role in Role if role in golden.slots.role and role in test.slots.role])
    _excuse(pairing, faults, shared_roles)
    pairing = pair_across_compiled_code(pairing, unseen)
    if Role.INPUT in shared_roles:
        excuse_overwritten_inputs(pairing)
    pairing = pair_replaced_calls(pairing, has_inputs=Role.INPUT in shared_roles)
    return replace(pairing, pairs=pairing.pairs.followed_by(loose)) if len(loose) else pairing


def _may_be_shuffled(calls: Calls) -> bool:
    """Ops that all pair by key come from a graph, which threads can run in any valid order."""
    return bool((calls.key.is_set & ~calls.have(MODULE)).all())


def _merge(partner: Array, other_partner: Array) -> tuple[Array, Array]:
    """One side's calls in its order, and each call that only the other makes before the one it precedes."""
    paired, lone = np.flatnonzero(other_partner >= 0), np.flatnonzero(other_partner < 0)
    before = np.append(other_partner[paired], len(partner))[np.searchsorted(paired, lone)]
    order = np.argsort(np.concatenate([before, np.arange(len(partner))]), kind="stable")
    own = np.concatenate([np.full(len(lone), -1), np.arange(len(partner))])
    return own[order], np.concatenate([lone, partner])[order]


def _pair_call_slots(
    golden: Slots, test: Slots, keys: tuple[Array, Array], places: tuple[Array, Array]
) -> Pairs:
    """By key within each call, with the outputs last. `places` are those of each side's calls."""
    golden_call, test_call = take(places[0], golden.call, -1), take(places[1], test.call, -1)
    ours, theirs = np.flatnonzero(golden_call >= 0), np.flatnonzero(test_call >= 0)
    ours, theirs = pair_slots(
        ours, theirs, (golden_call << 32 | keys[0])[ours], (test_call << 32 | keys[1])[theirs]
    )
    call = np.maximum(take(golden_call, ours, -1), take(test_call, theirs, -1))
    is_output = take(golden.role == Role.OUTPUT, ours, False) | take(test.role == Role.OUTPUT, theirs, False)
    order = np.argsort(2 * call + is_output, kind="stable")
    return Pairs.of(ours[order], theirs[order], call[order])


def _excuse(pairing: Pairing, faults: Array, shared_roles: Array) -> None:
    """Marks the rows that healthy runs can have. `faults` says, by call, why one must not be missing."""
    pairs, calls = pairing.pairs, pairing.calls
    is_paired_call = (calls.golden >= 0) & (calls.test >= 0)
    golden_traits = take(pairing.golden_block.calls.traits, calls.golden, 0)
    # Only eager attention returns its weights. What a module hands on shows in the calls after it.
    has_output = np.zeros(len(is_paired_call), bool)
    has_output[pairs.call[(pairing.role == Role.OUTPUT) & (pairs.golden >= 0) & (pairs.test >= 0)]] = True
    may_show_more = (
        has_output & (golden_traits & (MODULE | PARAMETER_GRADIENTS) == MODULE) & (calls.parent >= 0)
    )
    for block, own, other in (
        (pairing.golden_block, pairs.golden, pairs.test),
        (pairing.test_block, pairs.test, pairs.golden),
    ):
        rows = np.flatnonzero(other < 0)
        slots, call = block.slots.take(own[rows]), pairs.call[rows]
        # An input can be passed in several ways, and autograd decides which gradients to compute.
        optional = (slots.role < Role.PARAMETER) | ~slots.shape.is_set & (golden_traits[call] & SAVED == 0)
        optional |= slots.gradient & (golden_traits[call] & PARAMETER_GRADIENTS == 0)
        optional |= ~np.isin(slots.role, shared_roles) | (slots.role == Role.OUTPUT) & may_show_more[call]
        pairs.excused[rows] = np.where(is_paired_call[call], optional, faults[call] == "")
        pairs.note[rows] = faults[call]
    test_traits = take(pairing.test_block.calls.traits, calls.test, 0)
    if (borrowing := is_paired_call & ((golden_traits ^ test_traits) & BORROWED_OUTPUTS > 0)).any():
        outputs = borrowing[pairs.call] & (pairing.role == Role.OUTPUT)
        pairs.excused[outputs], pairs.note[outputs] = True, _BORROWED
    excuse_other_masks(pairing)


def excuse_other_masks(pairing: Pairing) -> None:
    pairs = pairing.pairs
    is_bool = [side.dtype.map("bool".__eq__) for side in (pairing.golden, pairing.test)]
    is_input = (pairing.role == Role.INPUT) & (pairs.golden >= 0) & (pairs.test >= 0)
    for row in np.flatnonzero((is_bool[0] != is_bool[1]) & is_input).tolist():
        if _is_added_mask((pairing.test if is_bool[0][row] else pairing.golden)[row]):
            pairs.excused[row], pairs.note[row] = True, _OTHER_MASK


def _is_added_mask(slot: Slot) -> bool:
    """By its keyword, or else by its values: zero, or so low that a softmax drops the score."""
    if not is_float(slot.dtype) or "mask" in (slot.key or ""):
        return is_float(slot.dtype)
    if slot.stats is not None:
        return slot.stats.max == 0 and not _MASKED < slot.stats.min < 0
    with unless_unreadable():
        if slot.array is not None and not slot.array.printed:
            values = widen(next(slot.array.resolve().chunks(_MASK_SAMPLE), np.ones(1))).real
            return bool(((values == 0) | (values <= _MASKED)).all())
    return False
