"""Lets a server, whose every forward pass is a step, meet a run that has one step."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from probe_tui.core.match.ports.passes import join_passes
from probe_tui.core.match.ranks.declared import assembled
from probe_tui.core.match.ranks.stages import join_stages
from probe_tui.core.phrases import format_numbers
from probe_tui.parsers.containers.members import distinct
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, Call, Calls
from probe_tui.parsers.model.notices import FirstLineNotice
from probe_tui.parsers.model.slots import Slot, Slots
from probe_tui.parsers.model.spreads import BATCH, SEQUENCE
from probe_tui.parsers.model.subsets import with_calls


def in_like_steps(golden: Iterable[Block], test: Iterable[Block]) -> tuple[list[Block], list[Block]]:
    """The one step is split if it has several passes. If one has all tokens, the server's are joined."""
    sides = [list(golden), list(test)]
    steps = [sorted({block.step or 0 for block in side}) for side in sides]
    server = int(len(steps[1]) > len(steps[0]))
    passes, others = sides[server], sides[1 - server]
    if not others or len(steps[1 - server]) > 1:
        return sides[0], sides[1]
    if any(len(_pass_ends(block)) > 1 for block in others):
        sides[1 - server] = [part for block in others for part in _split(block, steps[server][0])]
    elif joined := _joined(passes, others):
        sides[server] = joined
    if server and _pass_ends(others[0]):
        sides[1] = _up_to(sides[1], max(block.step or 0 for block in sides[0]))
    return sides[0], sides[1]


def _up_to(passes: list[Block], last: int) -> list[Block]:
    """A server goes on to decode tokens that the reference model was not given."""
    kept = [block for block in passes if (block.step or 0) <= last]
    if not kept or len(kept) == len(passes):
        return passes
    later = format_numbers(block.step for block in passes if block.step and block.step > last)
    notice = FirstLineNotice(f"goes on after golden's last pass, so step {later} is not compared")
    return [replace(kept[0], notices=[*kept[0].notices, notice]), *kept[1:]]


def _pass_ends(block: Block) -> list[int]:
    """Those of the model's calls, unless the step also trains it."""
    calls = block.calls
    if block.tool or block.stage or (calls.forward >= 0).any():
        return []
    ends: list[int] = (np.flatnonzero(calls.have(MODULE) & ~calls.module.is_set) + 1).tolist()
    return ends


def _split(block: Block, first_step: int) -> list[Block]:
    spans = pairwise([0, *_pass_ends(block)[:-1], len(block.calls)])
    return [
        replace(with_calls(block, np.arange(*it)), step=step) for step, it in enumerate(spans, first_step)
    ]


def _joined(passes: list[Block], others: list[Block]) -> list[Block]:
    """A block for each rank. None, unless the joined tensors are more like the other run's."""
    steps: dict[int | None, list[Block]] = {}
    for block in passes:
        steps.setdefault(block.step, []).append(block)
    ranks = [assembled(join_stages(blocks))[0] for blocks in steps.values()]
    if any(block.is_damaged for block in passes) or len(set(map(len, ranks))) > 1:
        return []
    joined, like = [], assembled(join_stages(others))[0][0]
    for blocks in zip(*ranks, strict=True):
        if (found := join_passes(_in_a_row(blocks), like)) is None:
            return []
        slots = Slots.of(list(map(_with_samples, found.block.slots)))
        joined.append(replace(found.block, slots=slots, step=others[0].step))
        like = joined[0]  # the other ranks' shards are like its own
    return joined


def _with_samples(slot: Slot) -> Slot:
    """The flat tokens of several requests are joined request by request, which takes an axis more."""
    if slot.spread and len(slot.spread.axes) < len(slot.shape or ()):
        slot.spread = slot.spread._replace(axes=((BATCH,), (SEQUENCE,), *slot.spread.axes[1:]))
    return slot


def _in_a_row(blocks: Sequence[Block]) -> Block:
    """Without the calls that the last pass does not show, since they would lack its tokens."""
    shown = set(blocks[-1].calls.key.tolist())
    calls, slots = list[Call](), list[Slot]()
    taken: Counter[str] = Counter()
    for block in blocks:
        if block.is_trace:
            block = with_calls(block, np.flatnonzero(block.calls.key.map(shown.__contains__)))
        for slot in block.slots:
            slot.call += len(calls) * block.is_trace
            if not block.is_trace:  # `#` is to count the passes, and not the repeats within one
                slot.name = distinct(slot.name.replace("#", "~"), taken)
            slots.append(slot)
        calls += [replace(it, parent=it.parent + len(calls) * (it.parent >= 0)) for it in block.calls]
    notices = [notice for block in blocks for notice in block.notices]
    if blocks[-1].lacks_output:
        notices.append(FirstLineNotice("logits are not compared, since the passes are joined"))
    return replace(blocks[-1], slots=Slots.of(slots), calls=Calls.of(calls), notices=notices)
