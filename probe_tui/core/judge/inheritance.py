"""Follows an error along the flow, from the call that added it to those that merely took it."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.flow.copies import originals
from probe_tui.core.flow.producers import Flow, trace_flow
from probe_tui.core.flow.running import nearest_marked
from probe_tui.core.judge.figures import UNLIKE
from probe_tui.core.judge.growth import Growth
from probe_tui.core.table.columns import State
from probe_tui.parsers.model.calls import PARAMETER_GRADIENTS, UPDATES
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

# A fault has a pattern that rounding lacks, and a call can amplify that more. So a second fault must be
# this many times beyond its allowance.
_SECOND_FAULT = 4


class Inheritance(NamedTuple):
    """Arrays by row."""

    original: Array  # the output that it is a copy of, or else the row itself
    is_source: Array
    is_fed: Array  # by a row that is beyond its allowance
    flows: list[Flow]  # by side; empty where no row needed them


def inherit(growth: Growth, beyond: Array, is_absent: Array) -> Inheritance:
    """`beyond` tells the rows that fail for their own error, and `is_absent` those without a partner."""
    table, rows = growth.inputs.table, np.arange(len(beyond))
    if not beyond.any():
        return Inheritance(rows, beyond, beyond, [])
    flows = [trace_flow(table, side) for side in table.sides]
    original = originals(table, flows)
    is_copy = (original != rows) & (beyond[original] | ~is_absent[original])
    beyond = beyond & ~is_copy
    giver = np.where(take(beyond, growth.typical_giver, False), growth.typical_giver, growth.giver)
    links = np.where(is_copy, original, giver)
    # Weights and caches carry a fault into later steps, unseen. So does a missing gradient or update.
    is_late = np.zeros(len(rows), bool)
    if growth.training is not None:
        is_late = growth.training.follows_update & np.isin(table.step, table.step[beyond & (table.part > 0)])
    is_gap = is_absent & (table.traits & (PARAMETER_GRADIENTS | UPDATES) > 0)
    first = table.first_in_order((beyond | is_gap) & ~is_late)
    if first is not None:
        is_later = (table.step == table.step[first]) & (table.stage > table.stage[first]) & ~table.starting
        is_shown = (table.role == Role.ARGUMENT) | growth.inputs.is_output & growth.inputs.shows_inputs
        links[beyond & ~is_shown & (is_later | (table.step > table.step[first]))] = first
        if growth.training is not None:
            links[is_late] = first
            is_updated = (table.step > table.step[first]) | (table.part > 0) | growth.training.is_update
            links[growth.training.is_carried & is_updated & (table.position > table.position[first])] = first
    # A number that was read out of a wrong tensor, or a size after a wrong shape, is no fault of its own.
    leak = table.first_in_order(
        beyond & ((table.state == State.SHAPE) | table.scalar & growth.inputs.is_output)
    )
    if leak is not None:
        links[(table.role == Role.ARGUMENT) & (table.position > table.position[leak])] = leak
    is_fed = nearest_marked(links, beyond | is_absent) >= 0
    is_new = (growth.own.excess > _SECOND_FAULT) & (growth.handed.anywhere < UNLIKE) & (growth.eps > 0)
    is_new &= ~table.is_guess  # behind a fault, it may be paired with the wrong tensor
    return Inheritance(original, beyond & (~is_fed | is_new & (links == giver)), is_fed, flows)
