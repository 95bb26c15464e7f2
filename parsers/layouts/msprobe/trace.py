"""Reads one worker's dump.json or debug.json into a block."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.msprobe.context import read_parents, read_sites
from probe_tui.parsers.layouts.msprobe.index import FoldedIndex, Index, Irregular
from probe_tui.parsers.layouts.msprobe.names import Callee, parse_name, restart_gradient_numbers
from probe_tui.parsers.layouts.msprobe.nan_check import read_nan_flags, with_nan_flags
from probe_tui.parsers.layouts.msprobe.tensors import TensorFolder
from probe_tui.parsers.layouts.msprobe.values import SlotFinder
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.calls import (
    BORROWED_OUTPUTS,
    CLIPS,
    HOUSEKEEPING,
    MODULE,
    NOWHERE,
    OPTIMIZES,
    PARAMETER_GRADIENTS,
    Calls,
)
from probe_tui.parsers.model.coded import Coded, take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.ops import slot_excuse
from probe_tui.parsers.model.slots import Role, Slot, Slots

_CATEGORIES = {"backward": "backward", "parameters_grad": "gradients"}
_PSEUDO_PARENTS = {"optimizer": OPTIMIZES, "clip_grad": CLIPS}
_NO_CALLEE = Callee("", "", "")


def read_block(folder: Path, index_name: str, prefix: str, parsed: FoldedIndex | None = None) -> Block:
    """One without a step or rank. `prefix` leads from the run to `folder`."""
    try:
        with suppress(Irregular):
            return _block_of(parsed or FoldedIndex(folder / index_name), folder, index_name, prefix)
        index = Index(folder / index_name)
    except (OSError, DumpError) as error:
        return Block(None, None, damaged_file(index_name, prefix + index_name, file_problem(error)))
    return _block_of(index, folder, index_name, prefix)


def _block_of(index: Index, folder: Path, index_name: str, prefix: str) -> Block:
    header = index.header
    notices: list[str] = []
    if (folder / "dump_error_info.log").exists():
        notices.append(
            LossNotice(f"{prefix}dump_error_info.log: msprobe met an error while writing this dump")
        )
    settings = {name: str(header[name]) for name in ("task", "level", "framework") if name in header}
    tensor_folder = TensorFolder.of_worker(folder, prefix, index_name)
    if header.get("level") == "debug":
        slots = _read_saved_values(index, tensor_folder)
        return Block(None, None, slots, notices=notices, settings=settings, ordered=True)
    sites = read_sites(folder, prefix, notices)
    parents = read_parents(folder, prefix, notices)
    has_data = header.get("task") != "structure"
    names = index.names if has_data else tuple(sites | parents)
    callees, forward_names, calls = _read_calls(names, tuple(parents), tuple(parents.values()))
    site = Coded.of(map(sites.get, forward_names, repeat(NOWHERE)), NOWHERE)
    calls = replace(calls, site=site, traits=calls.traits | site.map(attrgetter("traits"), np.uint16))
    if has_data:
        flags = read_nan_flags(index.forms)[index.form] if header.get("task") == "nan_check" else None
        slots = _read_slots(index, callees, calls, tensor_folder)
        slots = slots if flags is None else with_nan_flags(slots, flags)
        calls = _mark_borrowed_outputs(calls, slots)
    else:
        source = prefix + "construct.json"
        slots = Slots.of([Slot(call.name, "structure", source, "", call=at) for at, call in enumerate(calls)])
    if not len(slots):
        notices.append(LossNotice(f"{prefix}{index_name}: holds no entries"))
    return Block(None, None, slots, calls, notices=notices, settings=settings)


def _read_saved_values(index: Index, folder: TensorFolder) -> Slots:
    values = SlotFinder(index, folder)
    for name, form in zip(index.names, index.form.tolist(), strict=True):
        values.add(index.forms[form], values.position(name, name, Role.NONE))
        values.end_form()
    slots = values.slots(Coded.repeated("", len(index.names), ""), np.arange(len(index.names)))
    gradient = np.array([name.rsplit(".", 2)[0].endswith("_grad") for name in index.names], bool)[slots.call]
    return replace(
        slots,
        call=np.full(len(slots), -1, np.int32),
        category=Coded.of(["backward" if is_gradient else "forward" for is_gradient in gradient], ""),
        gradient=gradient,
    )


@lru_cache(maxsize=1)  # the other run, and the next step or rank, usually make the same calls
def _read_calls(
    names: tuple[str, ...], children: tuple[str, ...], parent_names: tuple[str, ...]
) -> tuple[Coded[Callee], list[str], Calls]:
    """What each name calls, the name of its forward call, and the calls without their sites."""
    parents = dict(zip(children, parent_names, strict=True))
    renumbered = restart_gradient_numbers(names)
    parsed = list(map(parse_name, renumbered))
    callees = Coded.of([callee for callee, _ in parsed], _NO_CALLEE)
    forward_names = [name for _, name in parsed]
    index_of = dict(zip(names, range(len(names)), strict=True))

    def indices(wanted: Iterable[str]) -> Array:
        return np.fromiter(map(index_of.get, wanted, repeat(-1)), np.int32)

    parent = Coded.of(map(parents.get, names, repeat("")), "")
    parent_index = indices(parent.values)[parent.codes]
    # A backward call often has no parent of its own.
    enclosing = parent.where(parent.is_set, Coded.of(map(parents.get, forward_names, repeat("")), ""))
    module = callees.converted(attrgetter("module"))
    # Most parents are calls too, whose names have been parsed.
    module = module.where(module.is_set, module.take(parent_index))
    enclosing = enclosing.blanked(module.is_set).compacted()
    traits = callees.map(attrgetter("traits"), np.uint16) | _traits_by_parent(parent, callees)
    # MindSpore's cells pair with PyTorch's modules.
    keys = {
        at: f"Module.{renumbered[at].partition('.')[2]}" for at in np.flatnonzero(traits & MODULE).tolist()
    }
    return (
        callees,
        forward_names,
        Calls(
            name=Coded.listed(names, ""),
            op=callees.converted(attrgetter("op")),
            signature=callees.converted(attrgetter("signature")),
            key=Coded.sparse(keys, len(names), ""),
            parent=parent_index,
            forward=np.where(callees.map(lambda it: it.direction in _CATEGORIES), indices(forward_names), -1),
            module=module.where(module.is_set, enclosing.converted(lambda name: parse_name(name)[0].module)),
            site=Coded.repeated(NOWHERE, len(names), NOWHERE),
            traits=traits,
        ),
    )


def _traits_by_parent(parent: Coded[str], callees: Coded[Callee]) -> Array:
    """`step(closure)` runs the model under the parent `optimizer` too, so a backward pass must be over."""
    is_backward = callees.map(lambda it: it.direction in _CATEGORIES)
    is_model = is_backward | callees.map(lambda it: it.traits & MODULE)
    last = np.maximum.accumulate(np.where(is_model, np.arange(len(parent)), -1))
    traits = parent.map(lambda name: _PSEUDO_PARENTS.get(name, 0), np.uint16)
    found: Array = traits * (take(is_backward, last, False) & ~is_model)
    return found


def _read_slots(index: Index, callees: Coded[Callee], calls: Calls, folder: TensorFolder) -> Slots:
    values = SlotFinder(index, folder)
    # An entry's name tells how to read its form.
    readings, reading = np.unique(2 * index.form + calls.have(PARAMETER_GRADIENTS), return_inverse=True)
    forms = [(index.forms[it // 2], it % 2 == 1) for it in readings[::-1].tolist()]
    index.forms.clear()  # so that they are freed as the columns grow
    _collect_values(values, (forms.pop() for _ in readings))
    slots = values.slots(calls.name, reading)
    call = slots.call
    category = callees.converted(
        lambda it: _CATEGORIES.get(it.direction, "forward") if it is not _NO_CALLEE else ""
    )
    is_forward_op = callees.map(lambda it: it.direction == "forward") & ~calls.have(MODULE)
    excuse = _excuses(calls.op.take(call), slots).blanked(~is_forward_op[call])
    return replace(
        slots,
        category=category.take(call).where(
            slots.role != Role.PARAMETER, Coded.repeated("parameters", len(call), "")
        ),
        gradient=category.map("forward".__ne__)[call],
        excuse=excuse.where(excuse.is_set, slots.excuse),
    )


def _collect_values(values: SlotFinder, forms: Iterable[tuple[Any, bool]]) -> None:
    """Each form comes with whether it holds the gradients of parameters."""
    whole = values.position("", "", Role.NONE)
    inputs, outputs = (
        values.position(".input", "input", Role.INPUT),
        values.position(".output", "output", Role.OUTPUT),
    )
    keywords = values.position(".kwargs", "kwargs", Role.INPUT)
    parameters = values.position(".parameters", "parameters", Role.PARAMETER, of_parameters=True)
    gradients = values.position("", "", Role.OUTPUT, of_parameters=True)
    add = values.add
    for entry, holds_gradients in forms:
        if type(entry) is not dict:
            values.add_problem(whole, "its entry is not a JSON object")
        elif holds_gradients:
            for name, value in entry.items():
                add(value[0] if type(value) is list and len(value) == 1 else value, gradients[name])
        else:
            add(entry["input_args"] if "input_args" in entry else entry.get("input"), inputs)
            if (named := entry.get("input_kwargs")) and type(named) is dict:
                for name, value in named.items():
                    add(value, keywords[name])
            if (named := entry.get("parameters")) and type(named) is dict:
                for name, value in named.items():
                    add(value, parameters[name])
            add(entry.get("output"), outputs)
        values.end_form()


def _excuses(op: Coded[str], slots: Slots) -> Coded[str]:
    """`op` is that of each slot. Each combination is looked up once."""
    kinds = op.codes.astype(np.int64) << 32 | slots.key.codes.astype(np.int64) << 1 | slots.shape.is_set
    combinations, of_slot = np.unique(kinds, return_inverse=True)
    found = (
        slot_excuse(op.values[n >> 32], slots.key.values[(n & 0xFFFFFFFF) >> 1] or "", bool(n & 1))
        for n in combinations.tolist()
    )
    return Coded.of(found, "").take(of_slot)


def _mark_borrowed_outputs(calls: Calls, slots: Slots) -> Calls:
    """A cast to a tensor's own dtype returns that tensor, and so has no gradient of its own."""
    first, stop = (np.searchsorted(slots.call, np.arange(len(calls)), side) for side in ("left", "right"))
    dtypes = [take(slots.dtype.codes, np.where(stop > first, end, -1), 0) for end in (first, stop - 1)]
    unchanged = calls.have(HOUSEKEEPING) & (stop > first) & (dtypes[0] == dtypes[1])
    borrowed = take(unchanged, calls.forward, False) & (calls.forward < np.arange(len(calls)))
    return replace(calls, traits=calls.traits | (BORROWED_OUTPUTS * borrowed).astype(np.uint16))
