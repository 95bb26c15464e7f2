"""The slots of a recording's update phase: the loss scale, clipping, each weight's update, and buffers."""

from collections.abc import Iterator
from typing import Any

from probe_tui.parsers.layouts.recording.values import Tensors, fill_slot, leaves, text
from probe_tui.parsers.model.slots import Part, Role, Slot

_CATEGORY = "update"
_PARTS = {
    "before": (Part.BEFORE, Role.PARAMETER),
    "gradient": (Part.GRADIENT, Role.INPUT),
    "after": (Part.AFTER, Role.OUTPUT),
    "max_norm": (Part.MAX_NORM, Role.ARGUMENT),
    "total_norm": (Part.TOTAL_NORM, Role.OUTPUT),
    "algorithm": (Part.ALGORITHM, Role.ARGUMENT),
    "zeroed": (Part.ZEROED, Role.ARGUMENT),
    "scale": (Part.LOSS_SCALE, Role.ARGUMENT),
    "skipped": (Part.SKIPPED, Role.ARGUMENT),
}
_EXPLAINS = "it may differ between healthy runs, so its effect is judged instead"
_KERNEL_CHOICES = ("foreach", "fused", "capturable", "differentiable")
_DECOUPLED = "decoupled_weight_decay"


def update_slots(entry: dict[str, Any], parent: Any, index: int, tensors: Tensors, source: str) -> list[Slot]:
    """`parent` is the entry of the optimizer's step, if this is a weight's update."""
    slots = []
    for key, value, part, role in _fields(entry, parent):
        for path, tag, content in leaves(value, key):
            slot = Slot(f"{text(entry['name'])}.{path}", _CATEGORY, source, path, call=index, role=role)
            fill_slot(slot, tag, content, tensors)
            slot.part, slot.gradient = part, part in (Part.GRADIENT, Part.TOTAL_NORM)
            slot.excuse = _EXPLAINS if part >= Part.ALGORITHM else slot.excuse
            slots += [slot] * (tag != "object")
    return slots


def _fields(entry: dict[str, Any], parent: Any) -> Iterator[tuple[str, Any, Part, Role]]:
    if entry["kind"] == "update":
        for name, value in _settings(entry["settings"], text(parent["op"])).items():
            yield f"settings.{text(name)}", value, Part.SETTING, Role.ARGUMENT
        for name, value in entry["state"].items():
            yield f"state.{text(name)}", value, Part.STATE, Role.INPUT
    for name, value in entry["values"].items():
        if entry["kind"] == "buffers":
            yield text(name), value, Part.BUFFER, Role.OUTPUT
        elif name in _PARTS:
            yield name, value, *_PARTS[name]


def _settings(stated: dict[str, Any], algorithm: str) -> dict[str, Any]:
    """Those that change the result on paper. Adam and AdamW differ in one, and only where weights decay."""
    settings = {name: value for name, value in stated.items() if name not in _KERNEL_CHOICES}
    if not settings.get("weight_decay"):
        settings.pop(_DECOUPLED, None)
    elif algorithm in ("Adam", "AdamW"):  # older releases of torch tell it by the class alone
        settings.setdefault(_DECOUPLED, algorithm == "AdamW")
    return settings
