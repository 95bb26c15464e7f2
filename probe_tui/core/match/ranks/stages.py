"""Lays the stages of a pipeline end to end, as if one rank had run all layers."""

from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np

from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, Call, Calls
from probe_tui.parsers.model.slots import Role, Slots


def join_stages(blocks: list[Block]) -> list[Block]:
    """The n-th rank of each stage continues the n-th of the one before. `blocks` are one step's, by rank."""
    stages: dict[int, list[Block]] = {}
    for block in blocks:
        stages.setdefault(block.pipeline_stage, []).append(block)
    if len(stages) < 2 or len(set(map(len, stages.values()))) > 1:
        return blocks
    lines = zip(*(stages[stage] for stage in sorted(stages)), strict=True)
    return [replace(reduce(_continued, line), rank=rank, pipeline_stage=0) for rank, line in enumerate(lines)]


def _continued(first: Block, second: Block) -> Block:
    """Both call the modules around the layers. Those get their inputs in one, and return in the other."""
    ours, theirs = list(first.calls), list(second.calls)
    later = {key: at for at, key in enumerate(_occurrences(theirs)) if theirs[at].traits & MODULE}
    partner = np.array([later.get(key, -1) for key in _occurrences(ours)], int)
    kept = int((partner < 0).sum())
    # The last entry is for the index -1.
    our_place = np.append(np.where(partner < 0, np.cumsum(partner < 0) - 1, kept + partner), -1)
    their_place = np.append(kept + np.arange(len(theirs)), -1)
    calls = [replace(it, parent=our_place[it.parent]) for it, at in zip(ours, partner, strict=True) if at < 0]
    calls += [replace(it, parent=their_place[it.parent]) for it in theirs]

    def moved(slots: Slots, place: np.ndarray, inner_role: Role) -> Slots:
        slots = replace(slots, call=place[slots.call].astype(np.int32))
        is_inner = np.isin(slots.call, kept + partner[partner >= 0]) & (slots.role == inner_role)
        return slots.take(np.flatnonzero(~is_inner))

    slots = moved(first.slots, our_place, Role.OUTPUT).followed_by(
        moved(second.slots, their_place, Role.INPUT)
    )
    slots = slots.take(np.argsort(np.where(slots.call < 0, len(calls), slots.call), kind="stable"))
    return replace(first, slots=slots, calls=Calls.of(calls), tool=first.tool or second.tool, outline=None)


def _occurrences(calls: list[Call]) -> list[tuple[str, int]]:
    seen: Counter[str] = Counter()
    keys = []
    for call in calls:
        keys.append((call.key, seen[call.key]))
        seen[call.key] += 1
    return keys
