"""Puts one step's rows into the order of time, as the calls of a trace."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.layouts.msprobe_monitor.tables import Record
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, PARAMETER_GRADIENTS, Call, Calls
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role, Slot, Slots

_PORT = re.compile(r"(input|output)(?:_([0-9]+))?")
_PASSES = ("forward", "backward")
_PHASES = (*_PASSES, "grad_unreduced", "grad_reduced", "update")  # in the order of a step
_DEFAULT_DECIMALS, _MOST_DECIMALS = 6, 15
_EXACT_BELOW = 1e6  # larger figures have no room for all their decimals


class _Owner(NamedTuple):
    """The call that a row belongs to."""

    phase: str
    module: str
    micro_step: int | None = None

    @property
    def time(self) -> tuple[bool, int, int]:
        """A file lists each module's micro-steps together, and the modules in the order of their calls."""
        return self.micro_step is None, self.micro_step or 0, _PHASES.index(self.phase)

    @property
    def name(self) -> str:
        if self.phase in _PASSES:
            return _dotted("Module", self.module, self.phase, str(self.micro_step))
        return _dotted(self.phase, "" if self.micro_step is None else str(self.micro_step), self.module)


class _Place(NamedTuple):
    owner: _Owner
    key: str
    role: Role
    category: str


def to_block(step: int, rank: int | None, records: list[Record]) -> Block:
    places = [_place(*record[:3]) for record in records]
    # Activations go first, since only they tell the order of the forward calls.
    called = dict.fromkeys(place.owner for place in places if place.role != Role.PARAMETER)
    uncalled = dict.fromkeys(place.owner for place in places if place.owner not in called)
    index, calls = _calls((*uncalled, *called))
    slots: list[Slot] = []
    for (owner, key, role, category), (*_, slot) in zip(places, records, strict=True):
        slot.call, slot.key, slot.role, slot.category = index[owner], key, role, category
        slot.name, slot.gradient = f"{calls.name[slot.call]}.{key}", category in ("backward", "gradients")
        slots.append(slot)
    slots.sort(key=lambda slot: (slot.call, slot.role))
    columns = Slots.of(slots)
    return Block(step, rank, columns, calls, resolution=_resolution(columns.stats[:, :4]))


@lru_cache(maxsize=1 << 16)
def _place(kind: str, name: str, micro_step: int | None) -> _Place:
    module, _, last = name.rpartition(".")
    if kind in ("actv", "actv_grad"):
        port = _PORT.fullmatch(last)
        key, is_input = f"{port[1]}.{port[2] or 0}" if port else last, last.startswith("input")
        if kind == "actv":
            role = Role.INPUT if is_input else Role.OUTPUT
            return _Place(_Owner("forward", module, micro_step or 0), key, role, "forward")
        # A backward call takes the gradient of the module's output, and gives that of its input.
        role = Role.OUTPUT if is_input else Role.INPUT
        return _Place(_Owner("backward", module, micro_step or 0), f"grad_{key}", role, "backward")
    if kind == "param_origin":
        return _Place(_Owner("forward", module, 0), f"parameters.{last}", Role.PARAMETER, "parameters")
    if kind.startswith("grad_"):
        return _Place(_Owner(kind, module, micro_step), last, Role.OUTPUT, "gradients")
    if kind == "param_updated":
        return _Place(_Owner("update", module), last, Role.OUTPUT, "update")
    return _Place(_Owner("update", module), f"{last}.{kind}", Role.INPUT, "update")  # read before the update


@lru_cache(maxsize=4)  # the next step, and the other run, usually make the same calls
def _calls(owners: tuple[_Owner, ...]) -> tuple[dict[_Owner, int], Calls]:
    index = {owner: at for at, owner in enumerate(sorted(owners, key=lambda owner: owner.time))}
    calls = []
    for owner, at in index.items():
        phase, module, micro_step = owner
        signature = f"Module.{module}." + f" {phase}" * (phase != "forward")
        call = Call(
            owner.name,
            "Module" if phase in _PASSES else phase,
            signature,
            key=owner.name,
            module=module,
            traits=MODULE,
        )
        if phase in _PASSES:
            enclosing = (index.get(_Owner(phase, path, micro_step), -1) for path in _enclosing(module))
            call.parent = next((parent for parent in enclosing if parent > at), -1)
        elif phase != "update":
            call.traits |= PARAMETER_GRADIENTS
        if phase not in ("forward", "update"):
            call.forward = index.get(_Owner("forward", module, micro_step or 0), -1)
        calls.append(call)
    return index, Calls.of(calls)


def _enclosing(module: str) -> Iterable[str]:
    while module:
        yield (module := module.rpartition(".")[0])


def _dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _resolution(figures: Array) -> float:
    """The config's `ndigits` is not in the dump, but the figures show it."""
    fractions = figures[(np.abs(figures) < _EXACT_BELOW) & (figures != np.rint(figures))]
    for decimals in range(1, _MOST_DECIMALS + 1) if len(fractions) else [_DEFAULT_DECIMALS]:
        if np.array_equal(np.round(fractions, decimals), fractions):
            return 10.0**-decimals
    return 0.0
