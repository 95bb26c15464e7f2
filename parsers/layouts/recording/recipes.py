"""A recording's forward ops, with all their arguments."""

from collections.abc import Iterator
from typing import Any

from probe_tui.parsers.containers.limits import MAX_NESTING
from probe_tui.parsers.layouts.recording.values import MALFORMED, Tensors, tagged, text
from probe_tui.parsers.model.recipes import Device, DType, Lost, Operand, Recipe, Value


def read_recipes(entries: list[Any], tensors: Tensors) -> Iterator[Recipe]:
    for entry in entries:
        try:
            if entry["kind"] == "op" and entry["phase"] == "forward":
                yield _recipe(entry, tensors)
        except MALFORMED:
            continue  # its row is unreadable


def _recipe(entry: dict[str, Any], tensors: Tensors) -> Recipe:
    name = text(entry["name"])

    def value(encoded: Any, path: str, depth: int = 0) -> Value:
        tag, content = tagged(encoded)
        if tag in ("list", "tuple", "slice") and depth < MAX_NESTING:
            items = [value(item, f"{path}.{index}", depth + 1) for index, item in enumerate(content)]
            if tag != "slice":
                return items
            is_plain = len(items) == 3 and all(item is None or isinstance(item, int) for item in items)
            return slice(*items) if is_plain else Lost("the bounds of a slice")
        if tag == "tensor":
            tensor = tensors.get(content)
            if tensor.shape is None:
                return Lost("a readable tensor")
            return Operand(f"{name}.{path}", tensor.shape, tensor.dtype, tensor.array)
        return _plain(tag, content)

    return Recipe(
        name,
        text(entry["op"]),
        [value(item, f"input.{index}") for index, item in enumerate(entry["input"])],
        {text(key): value(item, f"kwargs.{text(key)}") for key, item in entry.get("kwargs", {}).items()},
        [value(item, f"output.{index}") for index, item in enumerate(entry["output"])],
    )


def _plain(tag: str, content: Any) -> Value:
    if tag == "plain":
        plain: Value = content
        return plain
    if tag == "float":
        return float(content)
    if tag == "dtype":
        return DType(text(content))
    if tag == "device":
        return Device()
    if tag == "symbol" and content == "Ellipsis":
        return ...
    return Lost(f"the argument {text(content)}") if tag in ("symbol", "object") else Lost()
