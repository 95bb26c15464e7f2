"""Pairs two blocks by their names, and turns to their values where that fails."""

from dataclasses import replace
from functools import partial

import numpy as np

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.converted import pair_converted, with_storage_notes
from probe_tui.core.match.names import without_file
from probe_tui.core.match.own_shard import cut_to_shards
from probe_tui.core.match.padding import leave_out_padding
from probe_tui.core.match.pairing import Found, Pairing
from probe_tui.core.match.quantised import dequantise
from probe_tui.core.match.routing import (
    OTHER_EXPERTS,
    excuse_experts,
    experts_run_otherwise,
    find_flips,
    set_tokens_aside,
)
from probe_tui.core.match.shortened import fit_shortened
from probe_tui.core.match.tied import pair_tied_weights
from probe_tui.core.match.updates import is_update
from probe_tui.core.options import Options
from probe_tui.core.table.columns import PairedBy
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.coded import shared_codes
from probe_tui.parsers.model.slots import Role

_LEAST_MISFITS = 2  # a lone rename or reshape is a fault, and no other implementation


def choose_pairing(golden: Block | None, test: Block | None, options: Options) -> Pairing:
    if golden and test and bool(golden.restore) != bool(test.restore):
        return pair_converted(golden, test, partial(_choose_pairing, options=options))
    return with_storage_notes(_choose_pairing(golden, test, options))


def _choose_pairing(golden: Block | None, test: Block | None, options: Options) -> Pairing:
    pairing = pair_blocks(golden, test, options.renames)
    if golden is None or test is None:
        return pairing
    pairing = cut_to_shards(pairing)
    if is_update(golden):
        return _with_optional_rows(pairing, options.renames)
    if not golden.is_trace and not test.is_trace:
        pairing = pair_tied_weights(pairing)
    pairing = dequantise(_with_mapped_rows(fit_shortened(pairing), options.renames))
    if flips := find_flips(pairing):
        pairing = excuse_experts(pairing)
    elif experts_run_otherwise(pairing):
        pairing = excuse_experts(pairing, OTHER_EXPERTS)
    is_declared = (pairing.golden.spread.is_set & pairing.test.spread.is_set).any()  # that beats a guess
    is_asked = options.pair == "values" or bool(options.renames.views)
    if (
        _has_values(golden)
        and _has_values(test)
        and (is_asked or (options.pair == "auto" and _names_fail(pairing) and not is_declared))
    ):
        from probe_tui.core.match.ports.porting import pair_port  # most runs can start without it

        if port := pair_port(pairing, options):
            pairing, flips = port, []
    pairing = leave_out_padding(_with_optional_rows(pairing, options.renames))
    return set_tokens_aside(pairing, flips) if flips else pairing


def _has_values(block: Block) -> bool:
    arrays = block.slots.array
    if len(arrays.values) == 1 or block.is_damaged or block.slots.keys.is_set.any():
        return False
    return not any(array and array.printed for array in arrays.values)


def _names_fail(pairing: Pairing) -> bool:
    pairs, golden, test = pairing.pairs, pairing.golden, pairing.test
    ours, theirs = golden.array.is_set, test.array.is_set
    shapes = shared_codes(golden.shape, test.shape)
    is_lone = (ours | theirs) & ((pairs.golden < 0) | (pairs.test < 0))
    misfits = (is_lone | ours & theirs & (shapes[0] != shapes[1])) & ~pairs.excused
    # A call that one run skips takes its weights' gradients with it. That is no other implementation.
    misfits &= ~(is_lone & (golden.gradient | test.gradient) & (pairs.call >= 0))
    # A second output like the first may be a residual that is still to be added.
    shape, is_output = np.maximum(*shapes), pairing.role == Role.OUTPUT
    misfits |= is_lone & is_output & np.roll(~is_lone & is_output, 1) & (shape == np.roll(shape, 1))
    if pairing.golden_block.tool != pairing.test_block.tool:  # each has modules of its own, as if one fuses
        sides = zip(
            (pairing.golden_calls, pairing.test_calls),
            (pairing.calls.test, pairing.calls.golden),
            strict=True,
        )
        if min((calls.have(MODULE) & (partner < 0)).sum() for calls, partner in sides) >= _LEAST_MISFITS:
            return True
    weights = is_lone & (pairing.role == Role.PARAMETER)
    return bool(misfits.sum() >= _LEAST_MISFITS or ((weights & ours).any() and (weights & theirs).any()))


def _with_mapped_rows(pairing: Pairing, renames: Renames) -> Pairing:
    if not renames:
        return pairing
    pairs = pairing.pairs.copy()
    for row, (ours, theirs) in enumerate(
        zip(pairing.golden.name.tolist(), pairing.test.name.tolist(), strict=True)
    ):
        if ours and theirs and ours != theirs and renames.rename(theirs) != theirs:
            pairs.found[row] = Found(PairedBy.MAP)
    return replace(pairing, pairs=pairs)


def _with_optional_rows(pairing: Pairing, renames: Renames) -> Pairing:
    if not renames.optional:
        return pairing
    pairs = pairing.pairs.copy()
    for row in np.flatnonzero((pairs.golden < 0) | (pairs.test < 0)).tolist():
        slot = pairing.test[row] if pairs.golden[row] < 0 else pairing.golden[row]
        names = slot.name, without_file(slot.name, slot.source)
        if any(pattern.is_in(name) for pattern in renames.optional for name in names):
            pairs.excused[row], pairs.note[row] = True, "the mapping file says that it is optional"
    return replace(pairing, pairs=pairs)
