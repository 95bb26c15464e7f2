"""Nests the calls that hooks have seen, of which a dump tells only paths and order."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from probe_tui.parsers.containers.members import distinct
from probe_tui.parsers.model.calls import MODULE, SAVED, Call, Calls
from probe_tui.parsers.model.slots import Role, Slot, Slots

LAYER = re.compile(r"(?<![^.])layers\.([0-9]{1,9})(?![^.])")


@dataclass
class Seen:
    """One call of a module, or one value that the code dumped by itself."""

    name: str  # a module's path
    start: int  # positions in the order of the dump
    end: int
    slots: list[Slot] = field(default_factory=list)
    is_module: bool = True

    def has(self, role: Role) -> bool:
        return any(slot.role == role for slot in self.slots)

    def is_inside(self, outer: "Seen") -> bool:
        """By its path. A module that several layers share has the path of the first."""
        is_below = self.name.startswith(f"{outer.name}.") or (not outer.name and bool(self.name))
        return self.is_module and outer.is_module and is_below


def saved(slot: Slot, position: int) -> Seen:
    name, slot.key, slot.role = slot.key or slot.name, "", Role.OUTPUT
    return Seen(name, position, position, [slot], is_module=False)


def to_trace(seen: Sequence[Seen], loose: Sequence[Slot] = ()) -> tuple[Slots, Calls]:
    """`seen` is in the order in which the calls began."""
    for at, outer in reversed(list(enumerate(seen))):
        # It returned nothing, or a filter left its result out.
        for later in range(at + 1, len(seen)) if not outer.has(Role.OUTPUT) else ():
            if seen[later].is_module and not seen[later].is_inside(outer):
                break
            outer.end = max(outer.end, seen[later].end)
    ended = sorted(seen, key=lambda it: (it.end, -it.start))
    taken: Counter[str] = Counter()
    calls = [_call(it, taken) for it in ended]
    around: list[int] = []
    for index, it in reversed(list(enumerate(ended))):
        while around and not (ended[around[-1]].start < it.start or it.is_inside(ended[around[-1]])):
            around.pop()
        calls[index].parent = around[-1] if around else -1
        around.append(index)
        for slot in it.slots:
            slot.call = index
    slots = [slot for it in ended for slot in sorted(it.slots, key=lambda slot: slot.role)]
    return Slots.of([*slots, *loose]), Calls.of(calls)


def _call(seen: Seen, taken: Counter[str]) -> Call:
    name = distinct(seen.name or "(model)", taken)
    if not seen.is_module:
        return Call(name, "dump", f"Saved.{seen.name}", f"Saved.{seen.name}", traits=SAVED)
    # The dump names no class. The attribute says as much about a norm or an attention.
    op = next((part for part in reversed(seen.name.split(".")) if not part.isdigit()), "") or "(model)"
    key = f"Module.{seen.name}."
    return Call(name, op.replace("attn", "attention"), key, key, module=seen.name, traits=MODULE)
