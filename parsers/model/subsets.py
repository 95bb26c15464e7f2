"""A trace with only some of its calls."""

from dataclasses import replace

import numpy as np

from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array


def with_calls(block: Block, kept: Array) -> Block:
    """`kept` are their indices, in rising order. A link to any other call is cut."""
    new_index = np.full(len(block.calls), -1, np.int32)
    new_index[kept] = np.arange(len(kept))
    calls = block.calls.take(kept)
    calls = replace(
        calls, parent=take(new_index, calls.parent, -1), forward=take(new_index, calls.forward, -1)
    )
    slots = block.slots.take(np.flatnonzero(take(new_index, block.slots.call, -1) >= 0))
    return replace(block, calls=calls, slots=replace(slots, call=new_index[slots.call]), outline=None)
