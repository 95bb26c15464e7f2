"""Finds the weights in a block, each under the name that its model gives it."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.names import are_weights, names_weight
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.slots import DAMAGED, Role, Slot

_STATE = re.compile(r"optim|exp_avg|moment|adam|(?:^|/)state/", re.IGNORECASE)


class Weights(NamedTuple):
    """Those of one step and rank."""

    by_name: dict[str, Slot]
    damaged: list[Slot]  # each stands for weights that could not be listed
    others: list[str]  # the tensors of a checkpoint that are no weights
    resolution: float


def is_optimizer_state(name: str) -> bool:
    return _STATE.search(name) is not None


def find_weights(block: Block) -> Weights:
    slots = block.slots
    is_damaged = slots.problem.is_set & ~slots.shape.is_set & (slots.role == Role.NONE)
    is_damaged |= slots.category.map(DAMAGED.__eq__)
    found = Weights(
        {}, [_alone(slot) for slot in slots.take(np.flatnonzero(is_damaged))], [], block.resolution
    )
    if block.is_trace:
        for name, row in _parameters(block):
            if name not in found.by_name:  # a module that is called again shows its weights again
                found.by_name[name] = _alone(slots[row], name)
        return found
    rows = np.flatnonzero(slots.shape.is_set & ~slots.gradient & ~slots.keys.is_set & ~is_damaged)
    tensors = list(slots.take(rows))
    floats = [slot.name for slot in tensors if _may_be_weight(slot)]
    # Where some names tell a weight and most don't, the others are activations.
    takes_all = are_weights(floats) or not any(map(names_weight, floats))
    for slot in sorted(tensors, key=lambda slot: is_optimizer_state(slot.name)):  # a weight tells more
        if names_weight(slot.name) or (takes_all and _may_be_weight(slot)):
            found.by_name[slot.name] = _alone(slot)
        else:
            found.others.append(slot.name)
    return found


def _parameters(block: Block) -> Iterator[tuple[str, int]]:
    slots = block.slots
    is_weight = (slots.role == Role.PARAMETER) & ~slots.scalar.is_set
    for row in np.flatnonzero(is_weight & (slots.part == 0)).tolist():  # an update shows the same again
        own = (slots.key[row] or slots.name[row]).removeprefix("parameters.")
        module = block.calls.module[slots.call[row]] if slots.call[row] >= 0 else ""
        yield f"{module}.{own}" if module else own, row


def _may_be_weight(slot: Slot) -> bool:
    """Not a random state, a position in the data or a loss, which each rank has of its own."""
    return is_float(slot.dtype) and math.prod(slot.shape or ()) > 1


def _alone(slot: Slot, name: str = "") -> Slot:
    return replace(slot, name=name or slot.name, key=None, call=-1, tensor=-1)
