"""The files that the dumper's module hooks write, as the calls of a trace."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from probe_tui.parsers.layouts.sglang.file_names import tagged
from probe_tui.parsers.layouts.sglang.trace import LAYER, Seen, saved, to_trace
from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.slots import Role, Slot, Slots

PREFIX, WEIGHT = "non_intrusive__", "param__"
# A module may be called `output` too, so the last such word counts.
_HOOKED = re.compile(rf"{PREFIX}(?:(.+)\.)?(?<!inputs\.)(inputs(?=\.)|output)(?:\.(.+))?", re.DOTALL)


class Value(NamedTuple):
    """What one file holds."""

    name: str
    tags: dict[str, str]
    slots: list[Slot]


def is_hooked(value: Value) -> bool:
    # A checkpoint's second pass through a module is no call of the reference model.
    return "recompute_status" not in value.tags and _HOOKED.fullmatch(value.name) is not None


def hooked_trace(values: Sequence[Value]) -> tuple[Slots, Calls]:
    seen: list[Seen] = []
    latest: dict[str, Seen] = {}  # by the path in the files' names
    loose: list[Slot] = []
    for position, value in enumerate(values):
        if not (is_hooked(value) and (found := _HOOKED.fullmatch(value.name))):
            for slot in value.slots:
                if slot.gradient or slot.role == Role.PARAMETER:
                    loose.append(slot)
                else:
                    seen.append(saved(slot, position))
            continue
        path, role = found[1] or "", Role.OUTPUT if found[2] == "output" else Role.INPUT
        key = _key(role, found[3] or "")
        call = latest.get(path)
        if call is None or not _continues(call, role, key, position):
            seen.append(call := Seen(_in_layer(path, value.tags), position, position))
            latest[path] = call
        call.end = position
        others = {tag: text for tag, text in value.tags.items() if tag != "layer_id"}
        name = tagged(call.name + value.name.removeprefix(PREFIX + path), others)
        for slot in value.slots:
            inner = slot.name.removeprefix(tagged(value.name, value.tags))
            slot.name, slot.key, slot.role, slot.category = name + inner, key + inner, role, "forward"
        call.slots += value.slots
    return to_trace(seen, _give_weights(seen, loose))


def _key(role: Role, rest: str) -> str:
    """As a recording has it."""
    if role == Role.OUTPUT:
        return f"output.{rest}" if rest[:1].isdigit() else "output.0" + f".{rest}" * bool(rest)
    return f"input.{rest}" if rest[:1].isdigit() else f"kwargs.{rest}"


def _continues(call: Seen, role: Role, key: str, position: int) -> bool:
    """A hook writes all its files in a row."""
    if call.has(Role.OUTPUT) and (role == Role.INPUT or call.end < position - 1):
        return False
    return all(slot.key != key for slot in call.slots)


def _in_layer(path: str, tags: dict[str, str]) -> str:
    """A pipeline stage may count its layers from 0, and a shared module is named after its first layer."""
    layers = list(LAYER.finditer(path))
    if not (layers and tags.get("layer_id", "").isdecimal()):
        return path
    return path[: layers[-1].start(1)] + tags["layer_id"] + path[layers[-1].end(1) :]


def _give_weights(seen: list[Seen], slots: list[Slot]) -> list[Slot]:
    """Hands each weight to the first call of its module, and gives back the other slots."""
    firsts = {call.name: call for call in reversed(seen) if call.is_module}
    left = []
    for slot in slots:
        path, _, own = slot.name.removeprefix(WEIGHT).partition("[")[0].rpartition(".")
        if slot.role == Role.PARAMETER and not slot.gradient and path in firsts:
            slot.key = f"parameters.{own}"
            firsts[path].slots.append(slot)
        else:
            left.append(slot)
    return left
