"""Pairs one golden block with one test block, in the way that their kinds call for."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.by_name import pair_sets, spread_damage
from probe_tui.core.match.pairing import CallPairs, Pairing, Pairs
from probe_tui.core.match.renaming import pair_mapped_slots, renamed
from probe_tui.core.match.traces import pair_traces
from probe_tui.core.match.wrappers import pair_bare_names, unwrapped_traces
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.coded import shared_codes
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Slots


def pair_blocks(golden: Block | None, test: Block | None, renames: Renames) -> Pairing:
    if golden is None or test is None:
        return _lay_out_alone(golden, test)
    return pair_with_renamed(golden, renamed(test, renames), renames)


def pair_with_renamed(golden: Block, test: Block, renames: Renames) -> Pairing:
    """For a test block that `renamed` has been applied to."""
    if (golden.graph or test.graph) and all((it.as_modules or it).is_trace for it in (golden, test)):
        from probe_tui.core.match.graph_modules import pair_with_graph  # most runs can start without it

        pairing = pair_mapped_slots(pair_with_graph(golden, test, renames), renames)
    elif golden.tool != test.tool and all((it.as_modules or it).is_trace for it in (golden, test)):
        from probe_tui.core.match.modules import pair_modules  # most runs can start without it

        golden, test = golden.as_modules or golden, test.as_modules or test
        pairing = pair_mapped_slots(pair_modules(golden, test, renames), renames)
    elif golden.is_trace and test.is_trace:
        pairing = pair_mapped_slots(pair_traces(*unwrapped_traces(golden, test)), renames)
    elif golden.is_trace or test.is_trace:  # a call's keys mean nothing outside it
        pairs = pair_sets(golden.slots, test.slots, shared_codes(golden.slots.name, test.slots.name))
        pairing = pair_mapped_slots(Pairing(golden, test, pairs), renames)
    else:
        keys = shared_codes(golden.slots.pairing_keys(), test.slots.pairing_keys())
        pairing = pair_bare_names(Pairing(golden, test, pair_sets(golden.slots, test.slots, keys)))
    return spread_damage(pairing)


def _lay_out_alone(golden: Block | None, test: Block | None) -> Pairing:
    block = golden or test
    assert block is not None
    empty = replace(block, slots=Slots.of([]), calls=Calls.of([]))

    def sides(count: int) -> tuple[Array, Array]:
        own, absent = np.arange(count), np.full(count, -1)
        return (own, absent) if golden else (absent, own)

    pairs = Pairs.of(*sides(len(block.slots)), block.slots.call)
    calls = CallPairs(*sides(len(block.calls)), block.calls.parent, block.calls.forward)
    return Pairing(golden or empty, test or empty, pairs, calls)
