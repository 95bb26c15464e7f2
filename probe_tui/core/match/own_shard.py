"""Two runs with equal rank counts, of which only one shards a tensor: FSDP against DDP, say."""

import math
import re
from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.core.views.operations import cut
from probe_tui.parsers.model.lazy import Shape, Window, shape_of
from probe_tui.parsers.model.slots import Slot

_SHARD = re.compile(r"Shard\(([0-9]{1,2})\)")
_NO_VALUES = "one run holds a shard of it, and statistics cannot be cut to that"
_PARTIAL = "one run holds only this rank's part of it"


def cut_to_shards(pairing: Pairing) -> Pairing:
    """A rank's shard meets the same slice of the other run's whole tensor."""
    rows = np.flatnonzero(pairing.golden.placement.is_set != pairing.test.placement.is_set)
    rows = rows[(pairing.pairs.golden[rows] >= 0) & (pairing.pairs.test[rows] >= 0)]
    if not len(rows) or (rank := pairing.golden_block.rank) is None:
        return pairing
    pairs = pairing.pairs.copy()
    slices: tuple[dict[int, Slot], dict[int, Slot]] = {}, {}
    for row in rows.tolist():
        slots = pairing.golden[row], pairing.test[row]
        side = int(bool(slots[0].placement))
        whole, shard = slots[side], slots[1 - side]
        if "Partial" in shard.placement:
            pairs.excused[row], pairs.note[row] = True, _PARTIAL
        elif whole.shape != shard.shape and (window := _window(whole.shape or (), shard, rank)):
            array = whole.array and cut(whole.array, window)
            part = replace(whole, array=array, shape=shard.shape, stats=None, checksum="", tensor=-1)
            slices[side][(pairs.golden, pairs.test)[side][row]] = part
            pairs.note[row] = f"this rank's slice, as {shard.placement}" if array else _NO_VALUES
    golden, test = pairing.golden_block.with_changed(slices[0]), pairing.test_block.with_changed(slices[1])
    return replace(pairing, golden_block=golden, test_block=test, pairs=pairs)


def _window(shape: Shape, shard: Slot, rank: int) -> Window | None:
    """As `torch.chunk` cuts. None if that does not give the shard's shape."""
    words, mesh = shard.placement.split(","), shard.mesh or ()
    if len(words) != len(mesh) or min(mesh) < 1:
        return None
    window = [slice(0, length) for length in shape]
    for number, (word, count) in enumerate(zip(words, mesh, strict=True)):
        if (match := _SHARD.fullmatch(word)) and (axis := int(match[1])) < len(shape):
            place, span = rank // math.prod(mesh[number + 1 :]) % count, window[axis]
            size = -(-(span.stop - span.start) // count)
            window[axis] = slice(*(min(span.start + at * size, span.stop) for at in (place, place + 1)))
        elif word != "Replicate()":
            return None
    return tuple(window) if shape_of(tuple(window)) == shard.shape else None
