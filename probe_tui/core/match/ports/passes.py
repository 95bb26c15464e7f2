"""Joins a prefill and its decode calls into one pass, for a run that has only one."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from probe_tui.core.views.base import with_length
from probe_tui.core.views.operations import join, reshape
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, Calls
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.slots import Role, Slot, Slots

_REPEAT = re.compile(
    r"(?P<stem>.+?)(?:#[0-9]+|/[0-9]+(?P<rest>/[0-9]+)?)"
)  # by dump(), or by a list of calls


class Joined(NamedTuple):
    block: Block
    passes: dict[int, int]  # by slot: how many it was joined from


def join_passes(block: Block, other: Block) -> Joined | None:
    """None unless the joined tensors are more like the other run's than the single ones are."""
    slots = list(block.slots)
    groups, calls = _by_call(block, slots) if block.is_trace else (_by_name(slots), None)
    if len(groups) == len(slots):
        return None
    joined = [_join(group) for group in groups]
    sizes = Counter(math.prod(shape) for shape in other.slots.shape.tolist() if shape)

    def alike(chosen: list[Slot]) -> int:
        ours = Counter(math.prod(slot.shape or ()) for slot in chosen)
        return (ours & sizes).total()

    made = [(slot, group) for slot, group in zip(joined, groups, strict=True) if slot]
    if alike([slot for slot, _ in made]) <= alike([group[0] for _, group in made]):
        return None
    kept: list[Slot] = []
    first_unused = int(block.slots.tensor.max()) + 1
    passes, numbers = {}, dict[tuple[int, ...], int]()
    for slot, group in zip(joined, groups, strict=True):
        if slot is None:  # a weight or an argument stands once, and attention weights for each call
            is_repeated = group[0].role in (Role.PARAMETER, Role.ARGUMENT)
            kept += [replace(one, call=group[0].call) for one in (group[:1] if is_repeated else group)]
            continue
        if slot.tensor >= 0:
            parts = tuple(one.tensor for one in group)
            slot.tensor = numbers.setdefault(parts, first_unused + len(numbers))
        passes[len(kept)] = len(group)
        kept.append(slot)
    return Joined(replace(block, slots=Slots.of(kept), calls=calls or block.calls, outline=None), passes)


def _by_name(slots: list[Slot]) -> list[list[Slot]]:
    groups: defaultdict[str, list[Slot]] = defaultdict(list)
    for slot in slots:
        found = _REPEAT.fullmatch(slot.name)
        groups[found["stem"] + (found["rest"] or "") if found else slot.name].append(slot)
    return [
        [replace(group[0], name=name), *group[1:]] if len(group) > 1 else group
        for name, group in groups.items()
    ]


def _by_call(block: Block, slots: list[Slot]) -> tuple[list[list[Slot]], Calls | None]:
    """The slots that correspond in all passes, and the calls of the first."""
    calls = list(block.calls)
    kinds = [(call.module, call.signature) for call in calls]
    counts = Counter(kinds)
    # An encoder runs once, and a shared activation twice in each pass.
    repeats = Counter(counts[kind] for kind, call in zip(kinds, calls, strict=True) if call.traits & MODULE)
    passes = max(
        (count for count in repeats if count > 1), key=lambda count: repeats[count] / count, default=1
    )
    if passes == 1 or block.slots.gradient.any():
        return [[slot] for slot in slots], None
    first: dict[tuple[tuple[str, str], int], int] = {}
    seen: Counter[tuple[str, str]] = Counter()
    place, kept = [], list[int]()
    for index, kind in enumerate(kinds):
        in_each_pass = counts[kind] if counts[kind] % passes else counts[kind] // passes
        place.append(first.setdefault((kind, seen[kind] % in_each_pass), len(kept)))
        kept += [index] * (place[-1] == len(kept))
        seen[kind] += 1
    groups: defaultdict[tuple[int, str], list[Slot]] = defaultdict(list)
    for slot in slots:
        at = place[slot.call] if slot.call >= 0 else -1
        groups[at, slot.key or slot.name].append(replace(slot, call=at))
    firsts = [
        replace(calls[at], parent=place[calls[at].parent] if calls[at].parent >= 0 else -1) for at in kept
    ]
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])], Calls.of(firsts)


def _join(group: list[Slot]) -> Slot | None:
    arrays = [slot.array for slot in group if slot.array]
    shapes = [slot.shape for slot in group if slot.shape]
    if (
        len(group) < 2
        or len(arrays) < len(group)
        or len(shapes) < len(group)
        or group[0].role == Role.PARAMETER
    ):
        return None
    if (axis := _token_axis(shapes, is_float(group[0].dtype))) is None:
        return None
    batch = shapes[-1][axis]
    if axis == 0 and batch > 1 and not any(shape[0] % batch for shape in shapes):
        # Flat tokens: each decode call has one for each sample.
        shapes, axis = [(batch, shape[0] // batch, *shape[1:]) for shape in shapes], 1
        arrays = list(map(reshape, arrays, shapes))
    shape = with_length(shapes[0], axis, sum(shape[axis] for shape in shapes))
    return replace(group[0], array=join(arrays, axis), shape=shape, stats=None, checksum="")


def _token_axis(shapes: list[Shape], has_features: bool) -> int | None:
    if len(set(map(len, shapes))) > 1:
        return None
    differing = [axis for axis, lengths in enumerate(zip(*shapes, strict=True)) if len(set(lengths)) > 1]
    if differing:
        return differing[0] if len(differing) == 1 else None
    axis = max(len(shapes[0]) - 1 - has_features, 0)  # token by token from the start
    return axis if shapes[0][axis] == 1 or axis == 0 else None
