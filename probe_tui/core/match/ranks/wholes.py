"""Makes one slot of those that several ranks or micro-batches hold."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probe_tui.core.match.ranks.placements import MEAN, NORM, REPLICA, SUM, Placement, put_together
from probe_tui.core.views.base import with_length
from probe_tui.parsers.model.slots import Slot, Stats

_SHARD = re.compile(r"(Strided)?Shard\(([0-9]{1,2})\)")
_DECLARED = {"Replicate()": REPLICA, "Partial(sum)": SUM, "Partial(avg)": MEAN, "Partial(norm2)": NORM}


def whole_slot(slots: Sequence[Slot], placement: Placement) -> Slot:
    """Statistics survive the joining of shards, and no sum."""
    first = slots[0]
    if len(slots) == 1:
        return first
    shape, stats = first.shape or (), None
    if placement.name == "shard":
        shape = with_length(shape, placement.axis, sum((slot.shape or ())[placement.axis] for slot in slots))
        stats = _joined_statistics(slots)
    arrays = [slot.array for slot in slots if slot.array]
    array = put_together(arrays, placement, len(slots)) if len(arrays) == len(slots) else None
    return replace(first, array=array, shape=shape, stats=stats, checksum="", tensor=-1)


def _joined_statistics(slots: Sequence[Slot]) -> Stats | None:
    sizes = np.array([math.prod(slot.shape or ()) for slot in slots])
    held = [slot.stats for slot, size in zip(slots, sizes, strict=True) if size]
    if not held or None in held:
        return None
    low, high, mean, norm, nonfinite, *counts = np.array(held).T
    figures = low.min(), high.max(), np.average(mean, weights=sizes[sizes > 0]), math.hypot(*norm)
    bits = int(np.bitwise_or.reduce(nonfinite.astype(int)))
    return Stats._make([*map(float, figures), bits, *(float(count.sum()) for count in counts)])


def as_declared(slots: Sequence[Slot]) -> tuple[list[Slot], str] | None:
    """The whole tensors that a DTensor's ranks hold, one for each replica, and a note. None for any other."""
    first = slots[0]
    words, mesh = first.placement.split(","), first.mesh or ()
    placements = list(filter(None, (_parse(word, len(first.shape or ())) for word in words)))
    is_alike = all(
        (s.placement, len(s.shape or ())) == (first.placement, len(first.shape or ())) for s in slots
    )
    if not (is_alike and len(placements) == len(words) == len(mesh) and min(mesh) > 0):
        return None
    if len(slots) % math.prod(mesh):
        return None
    grid = np.empty(len(slots), object)
    grid[:] = slots
    grid = grid.reshape(-1, *mesh)  # ranks are numbered along the last axis first
    # The last axis cut last, so it is joined first. A strided shard says that it was the other way round.
    for axis in sorted(range(len(mesh)), key=lambda axis: (not words[axis].startswith("Strided"), -axis)):
        if placements[axis] != REPLICA:
            lines = np.moveaxis(grid, axis + 1, -1)
            joined = np.empty(lines.shape[:-1], object)
            for index in np.ndindex(joined.shape):
                joined[index] = whole_slot(list(lines[index]), placements[axis])
            grid = np.expand_dims(joined, axis + 1)
    note = f"put together from {math.prod(mesh)} ranks, as {first.placement}" * (grid.size < len(slots))
    return list(grid.flat), note


def _parse(word: str, axes: int) -> Placement | None:
    if match := _SHARD.fullmatch(word):
        return Placement("shard", int(match[2])) if int(match[2]) < axes else None
    return _DECLARED.get(word)
