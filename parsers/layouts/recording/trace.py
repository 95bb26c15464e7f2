"""Turns a recording's trace into a block's calls and slots."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from probe_tui.parsers.layouts.recording.updates import update_slots
from probe_tui.parsers.layouts.recording.values import MALFORMED, Tensors, fill_slot, item_at, leaves, text
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import (
    COMPILED,
    HOUSEKEEPING,
    MODULE,
    PARAMETER_GRADIENTS,
    ROUNDS_TO_BF16,
    ROUNDS_TO_FP16,
    SAVED,
    TRAINS,
    Call,
    Calls,
    Site,
)
from probe_tui.parsers.model.collectives import excuse_buffers
from probe_tui.parsers.model.notices import FirstLineNotice
from probe_tui.parsers.model.ops import caller_traits, describe_api, slot_excuse
from probe_tui.parsers.model.slots import Role, Slot, Slots
from probe_tui.parsers.model.subsets import with_calls

_CATEGORIES = {"forward": "forward", "backward": "backward", "parameters_grad": "gradients"}
_ROLES = {"input": Role.INPUT, "kwargs": Role.INPUT, "parameters": Role.PARAMETER, "output": Role.OUTPUT}
# A module can compute in 16 bits and return fp32, as can a recurrent op. Other ops show it in their dtype.
_AUTOCASTS = {"float16": ROUNDS_TO_FP16, "bfloat16": ROUNDS_TO_BF16}
_NEVER_CAST = re.compile(r"^Embedding|Norm(\dd)?$|^Dropout|^Identity$")
_RECURRENT = re.compile(r"^Torch\.(lstm|gru|rnn)")


def to_blocks(
    step: int | None, rank: int | None, trace: dict[str, Any], tensors: Tensors, source: str
) -> list[Block]:
    """The passes, and then the update. That is apart, since it comes once however the batch was split."""
    block = _to_block(step, rank, trace, tensors, source)
    if not (is_update := block.calls.have(TRAINS)).any():
        return [block]
    passes, update = (with_calls(block, np.flatnonzero(chosen)) for chosen in (~is_update, is_update))
    if (passes.calls.have(COMPILED) & ~passes.calls.have(MODULE)).any():  # it may have clipped unseen
        traits = update.calls.traits | np.uint16(COMPILED)
        update = replace(update, calls=replace(update.calls, traits=traits))
    return [passes, replace(update, stage=1, notices=())]


def _to_block(
    step: int | None, rank: int | None, trace: dict[str, Any], tensors: Tensors, source: str
) -> Block:
    settings = {}
    if isinstance(stated := trace.get("settings"), dict):
        settings = {text(name): text(str(value)) for name, value in stated.items()}
    calls: list[Call] = []
    slots: list[Slot] = []
    notices: list[str] = []
    sites = _Sites(trace)
    entries = trace["calls"]
    for index, entry in enumerate(entries):
        try:
            call = _call(entry, index, len(entries))
            made_at = entries[call.forward] if call.forward >= 0 else entry
            call.site = sites.of(made_at)
            if entry["phase"] == "update":
                of_call = update_slots(entry, entries[call.parent], index, tensors, source)
            else:
                call.traits |= call.site.traits
                of_call = _slots(entry, call, index, tensors, source)
        except MALFORMED:
            call = Call(f"call {index}", "", "")
            problem = "its entry in the trace is damaged"
            of_call = [Slot(call.name, "forward", source, "", call=index, problem=problem)]
        calls.append(call)
        slots += of_call
    if isinstance(cause := trace.get("cut_short"), str):
        notices.append(FirstLineNotice(f"step {step} was cut short by {text(cause)[:80]}"))
    if not entries:
        notices.append(f"{source}: holds no calls")
    all_calls = Calls.of(calls)
    all_slots = excuse_buffers(Slots.of(slots), all_calls, rank)
    return Block(step, rank, all_slots, all_calls, notices=notices, settings=settings)


def _call(entry: dict[str, Any], index: int, count: int) -> Call:
    name, op, module, phase = (text(entry[field]) for field in ("name", "op", "module", "phase"))
    call = Call(name, op, op, module=module)
    # A parent ends after its children, and a forward call before its backward call, so links form no loop.
    parent, forward = entry.get("parent"), entry.get("forward")
    call.parent = parent if type(parent) is int and index < parent < count else -1
    call.forward = forward if type(forward) is int and 0 <= forward < index else -1
    if phase == "update":
        call.op = f"update.{op}" if entry["kind"] == "update" else op
        call.key = call.signature = name
        call.traits = HOUSEKEEPING if entry["kind"] == "scaler" else TRAINS  # the scale is the passes' own
        return call
    if entry["kind"] == "module":
        call.key, call.signature, call.traits = name, f"Module.{module}.", MODULE
    elif entry["kind"] == "compiled":
        call.key, call.signature, call.traits = name, name, HOUSEKEEPING
    elif entry["kind"] == "op":
        call.signature, call.traits = describe_api(op)
    else:
        call.key, call.signature, call.traits = name, f"Saved.{op}", SAVED
    if (entry["kind"] == "module" and not _NEVER_CAST.search(op)) or _RECURRENT.search(op):
        call.traits |= _AUTOCASTS.get(entry.get("autocast", ""), 0)
    if entry.get("compiled") is True:
        call.traits |= COMPILED
    if phase != "forward":
        call.signature += f" {phase}"
    if phase == "parameters_grad":
        call.traits |= PARAMETER_GRADIENTS
    return call


def _slots(entry: dict[str, Any], call: Call, index: int, tensors: Tensors, source: str) -> list[Slot]:
    category = _CATEGORIES[entry["phase"]]
    gradient = category != "forward"
    is_forward_op = entry["kind"] == "op" and not gradient
    slots = []
    for side, role in _ROLES.items():
        if side not in entry:
            continue
        value = {"dict": entry[side]} if side in ("kwargs", "parameters") else entry[side]
        is_bare = category == "gradients" or entry["kind"] == "saved"
        found = list(leaves(value, "" if is_bare else f".{side}"))
        # Gradients are listed as they came, which can vary.
        for path, tag, content in sorted(found, key=lambda leaf: leaf[0]) if gradient else found:
            slot = Slot(call.name + path, category, source, path[1:], None, "", index, role, gradient)
            if role == Role.PARAMETER:
                slot.category = "parameters"
            if tag == "object" and role != Role.OUTPUT:
                continue
            fill_slot(slot, tag, content, tensors)
            if role == Role.INPUT and slot.scalar is not None:
                slot.role = Role.ARGUMENT
            if is_forward_op:
                slot.excuse = slot.excuse or slot_excuse(call.op, path[1:], tag == "tensor")
            slots.append(slot)
    return slots


class _Sites:
    def __init__(self, trace: dict[str, Any]) -> None:
        self._frames, self._stacks = trace.get("frames"), trace.get("stacks")
        self._known: dict[int, Site] = {}

    def of(self, entry: Any) -> Site:
        """A damaged stack costs only the call site."""
        try:
            if (stack := entry["stack"]) not in self._known:
                self._known[stack] = self._read(item_at(self._stacks, stack))
            return self._known[stack]
        except MALFORMED:
            return Site()

    def _read(self, stack: list[int]) -> Site:
        frames = [item_at(self._frames, index) for index in stack[:256]]
        traits = caller_traits(text(frames[0][0]))
        frames.sort(key=lambda frame: text(frame[0]).startswith(("torch/", "torch_npu/")))
        lines = [f"{file}:{line} in {function}: {code}"[:1000] for file, line, function, code in frames]
        file, line, _, code = frames[0]
        return Site(text(f"{file}:{line}"), text(code), text("\n".join(lines)), traits)
