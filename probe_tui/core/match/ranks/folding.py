"""Makes one block of an engine's ranks, for another tool's dump that has one rank.

The engine may fuse modules, so that only values can pair them. That needs whole tensors.
"""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.ranks.collecting import Sides
from probe_tui.core.match.ranks.distributed import DIGITS, DistributedTensor, JoinedRow, distinct_ranks
from probe_tui.core.match.ranks.gathering import gather_ranks
from probe_tui.core.match.ranks.placements import REPLICA, SUM, Placement
from probe_tui.core.match.ranks.voting import vote
from probe_tui.core.match.ranks.wholes import whole_slot
from probe_tui.core.views.base import with_length
from probe_tui.core.views.copies import Copies
from probe_tui.core.views.operations import reshape
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.slots import Role, Slot, Slots
from probe_tui.parsers.model.spreads import Spread

_TWO_FUSED = re.compile(r"gate_up")


def fold_ranks(sides: Sides, renames: Renames) -> Sides:
    """Leaves any other two runs as they are."""
    many = int(len(sides[1]) > len(sides[0]))
    blocks, others = sides[many], sides[1 - many]
    if not (len(others) == 1 < len(blocks) and all(it.is_trace and it.tool for it in blocks)):
        return sides
    if not others[0].is_trace or others[0].tool == blocks[0].tool or blocks[0].as_modules:
        return sides
    first, copies = gather_ranks(blocks)
    pairs = pair_blocks(*((others[0], first) if many else (first, others[0])), renames).pairs
    own, theirs = (pairs.test, pairs.golden) if many else (pairs.golden, pairs.test)
    partners = dict(zip(own.tolist(), theirs.tolist(), strict=True))
    slots = list(first.slots)
    families: dict[Hashable, dict[int, list[Slot]]] = {}
    for row, slot in enumerate(slots):
        held = list(filter(None, copies[row]))
        if damaged := next((it for it in held if it.problem), None):
            slots[row] = replace(damaged, call=slot.call)
        elif not all(it.array and not it.spread for it in held):
            continue
        elif len(held) < len(blocks) and partners.get(row, -1) >= 0:
            problem = f"only {len(held)} of the run's {len(blocks)} ranks hold it"
            slots[row] = replace(slot, problem=problem, array=None, shape=None)
        elif len(held) == len(blocks):
            families.setdefault((DIGITS.sub("", slot.name), slot.key), {})[row] = held
    for family in families.values():
        known = [
            (others[0].slots[partners[row]], it) for row, it in family.items() if partners.get(row, -1) >= 0
        ]
        placement = _by_partners(known) or _by_ranks(list(family.values()))
        for row, held in family.items():
            slots[row] = _whole(held, placement)
    folded, other = replace(first, slots=Slots.of(slots), rank=None), replace(others[0], rank=None)
    return ([other], [folded]) if many else ([folded], [other])


def _by_partners(known: Sequence[tuple[Slot, list[Slot]]]) -> Placement | None:
    tensors = []
    for whole, held in known:
        shape, axes = whole.shape or (), len(held[0].shape or ())
        if whole.array is None:
            continue
        if 0 < axes < len(shape):  # an engine has one axis for all tokens
            merged = len(shape) - axes + 1
            shape = (math.prod(shape[:merged]), *shape[merged:])
        whole = replace(whole, array=reshape(whole.array, shape), shape=shape)
        tensors.append(DistributedTensor(JoinedRow(None, None, False, ""), None, [whole], held, False))
    tensors = [tensor for tensor in tensors if tensor.placements]
    if not tensors:
        return None
    placement, _ = vote([tensor for tensor in tensors if tensor.placements == tensors[0].placements])
    # Replicas may have a partner that means something else, and twice their values may then fit it better.
    return REPLICA if placement.name != "shard" and all(it.is_replicated for it in tensors) else placement


def _by_ranks(family: list[list[Slot]]) -> Placement:
    """If the ranks agree in one layer, they should in all. Otherwise each has some of the features."""
    first = family[0][0]
    if not first.shape or any(len(distinct_ranks(held, whole=False)) == 1 for held in family):
        return REPLICA
    axis = 0 if first.role == Role.PARAMETER else len(first.shape) - 1
    return Placement("shard", axis, 2 if _TWO_FUSED.search(first.name) else 1)


def _whole(held: list[Slot], placement: Placement) -> Slot:
    shapes, axis = [slot.shape or () for slot in held], placement.axis
    if placement == SUM:
        held = [held[rank] for rank in distinct_ranks(held, whole=True)]
    if placement.name == "shard":
        units = placement.groups + placement.queries - 1
        fits = all(axis < len(shape) and shape[axis] % units == 0 for shape in shapes)
        fits = fits and len({with_length(shape, axis, 0) for shape in shapes}) == 1
    else:
        fits = placement != REPLICA and len(set(shapes)) == 1
    if fits:
        return replace(whole_slot(held, placement), spread=Spread("", (), note=placement.describe(len(held))))
    holders = [f"rank {rank}" for rank in range(len(held))]
    copies = Copies([slot.array for slot in held if slot.array], holders, are_alike=True)
    return replace(held[0], array=copies, spread=Spread("", ()))
