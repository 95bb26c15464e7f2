"""Obeys what a dump declares about its tensors' axes and ranks, before anything is paired or guessed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.ranks.assembling import Assembled, Held, assemble
from probe_tui.core.match.ranks.collecting import Sides
from probe_tui.core.match.ranks.named_axes import in_layout_of
from probe_tui.core.match.ranks.stages import join_stages
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.slots import Slot, Slots


def declares(blocks: Iterable[Block]) -> bool:
    return any(block.slots.spread.is_set.any() for block in blocks)


def obey_declarations(sides: Sides, renames: Renames) -> Sides:
    """Each side's first block gets the whole tensors. The other blocks keep what is left to be guessed."""
    golden, test = sides = join_stages(sides[0]), join_stages(sides[1])
    if not (golden and test and declares(golden + test)):
        return sides
    (golden, ours), (test, theirs) = assembled(golden), assembled(test)
    pairs = pair_blocks(golden[0], test[0], renames).pairs
    slots = list(golden[0].slots), list(test[0].slots)
    for first, second in zip(pairs.golden.tolist(), pairs.test.tolist(), strict=True):
        if first in ours and second in theirs:
            partly = ours[first].partly, theirs[second].partly
            if partly[0] and partly[1] and _shares(partly[0]) == _shares(partly[1]):
                slots[0][first], slots[1][second] = partly[0], partly[1]
            slots[1][second] = in_layout_of(slots[0][first], slots[1][second])
    golden[0], test[0] = (
        replace(golden[0], slots=Slots.of(slots[0])),
        replace(test[0], slots=Slots.of(slots[1])),
    )
    if len(golden) == len(test) == 1 < max(map(len, sides)):
        return [replace(golden[0], rank=None)], [replace(test[0], rank=None)]
    return golden, test


def _shares(slot: Slot) -> object:
    return slot.spread and slot.spread.shares


def assembled(blocks: list[Block]) -> tuple[list[Block], dict[int, Assembled]]:
    """Also gives what became of each declared slot of the first block."""
    if not declares(blocks):
        return list(blocks), {}
    keys = [_names(block.slots) for block in blocks]
    held: dict[tuple[str, int], list[Held]] = {}
    for block, names in zip(blocks, keys, strict=True):
        for name, slot in zip(names, block.slots, strict=True):
            held.setdefault(name, []).append(Held((block.rank or 0,), slot))
    wholes = {name: assemble(it) for name, it in held.items() if any(one.slot.spread for one in it)}
    slots, found = list(blocks[0].slots), {}
    rows = {name: row for row, name in enumerate(keys[0])}
    for name, whole in wholes.items():
        if (row := rows.get(name, len(slots))) == len(slots):  # only later ranks hold it
            slots.append(replace(whole.slot, call=-1, key=None if blocks[0].is_trace else whole.slot.key))
        for slot in filter(None, whole):  # it may be another rank's, whose calls have other numbers
            slot.call, slot.key = slots[row].call, slots[row].key
        found[row], slots[row] = whole, whole.slot
    rest = [
        replace(block, slots=block.slots.take(np.flatnonzero([name not in wholes for name in names])))
        for block, names in zip(blocks[1:], keys[1:], strict=True)
    ]
    return [replace(blocks[0], slots=Slots.of(slots)), *(rest if len(held) > len(wholes) else ())], found


def _names(slots: Slots) -> list[tuple[str, int]]:
    """Each with the number of times that it came before."""
    seen: Counter[str] = Counter()
    names = []
    for name in slots.name.tolist():
        names.append((name, seen[name]))
        seen[name] += 1
    return names
