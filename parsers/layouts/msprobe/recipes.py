"""The forward API calls of one dump.json, with their arguments as they were passed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probe_tui.parsers.layouts.msprobe.names import parse_name
from probe_tui.parsers.layouts.msprobe.trace import read_block
from probe_tui.parsers.layouts.msprobe.values import MAX_NESTING
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.dtypes import canonical_name
from probe_tui.parsers.model.recipes import Device, DType, Lost, Operand, Recipe, Value
from probe_tui.parsers.model.slots import Slot
from probe_tui.parsers.text import read_json


def read_recipes(folder: Path, index_name: str) -> Iterator[Recipe]:
    slots = {slot.name: slot for slot in read_block(folder, index_name, "").slots}
    content = read_json(folder / index_name)
    for name, fields in content["data"].items():
        callee, _ = parse_name(name)
        if callee.direction != "forward" or callee.traits & MODULE or not isinstance(fields, dict):
            continue
        recipe = Recipe(name, callee.op)
        args, kwargs = fields.get("input_args"), fields.get("input_kwargs", {})
        if isinstance(args, list) and isinstance(kwargs, dict):
            recipe.args = [_value(item, f"{name}.input.{at}", slots) for at, item in enumerate(args)]
            recipe.kwargs = {key: _value(item, f"{name}.kwargs.{key}", slots) for key, item in kwargs.items()}
        else:
            recipe.problem = "the dump lacks its inputs"
        if content.get("framework", "pytorch") != "pytorch":
            recipe.problem = "it is no PyTorch call"
        output = _value(fields.get("output"), f"{name}.output", slots)
        recipe.outputs = output if isinstance(output, list) else [output]
        yield recipe


def _value(item: Any, name: str, slots: dict[str, Slot], depth: int = 0) -> Value:
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if depth > MAX_NESTING:
        return Lost("an argument that is nested too deep")
    if isinstance(item, list):
        return [_value(part, f"{name}.{at}", slots, depth + 1) for at, part in enumerate(item)]
    if not item:
        return Lost("a dtype or device that was passed by position")
    if not isinstance(item.get("type"), str):  # a named tuple, such as the result of topk
        return [_value(part, f"{name}.{field}", slots, depth + 1) for field, part in item.items()]
    if "shape" not in item:
        return _plain(item["type"], item.get("value"))
    if (slot := slots.get(name)) is None:
        return Lost()
    return Operand(name, slot.shape or (), slot.dtype, None if slot.problem else slot.array)


def _plain(type_name: str, value: Any) -> Value:
    if type_name == "torch.dtype" and isinstance(value, str):
        return DType(canonical_name(value))
    if type_name == "torch.device":
        return Device()
    if type_name == "ellipsis":
        return ...
    if isinstance(value, list) and all(part is None or type(part) is int for part in value):
        if type_name == "slice" and len(value) == 3:
            return slice(*value)
        if type_name == "torch.Size":
            return list(value)
    if isinstance(value, bool | int | float | str):
        return value
    return Lost(f"the value of a {type_name}")
