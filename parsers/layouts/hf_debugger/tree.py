"""The tree of calls, as the JSON file has it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.hf_debugger.tensors import leaves


@dataclass
class Node:
    """One call of a module."""

    path: str  # without the model's class, which is often what differs between the runs
    entries: list[tuple[str, Any]] = field(default_factory=list)  # by the recorder's keys, inputs first
    children: list["Node"] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """In the order in which the calls ended."""
        for child in self.children:
            yield from child.walk()
        yield self


def read_node(content: Any, model: str) -> Node:
    """The parser of JSON has limited how deep this goes."""
    if not isinstance(content, dict) or not isinstance(path := content.get("module_path"), str):
        raise DumpError("a call in it has no module_path")
    inputs, children = content.get("inputs") or {}, content.get("children") or []
    if not isinstance(inputs, dict) or not isinstance(children, list):
        raise DumpError(f"its entry of {path} is damaged")
    outputs = content.get("outputs")
    entries = [
        *leaves(inputs.get("args"), "input"),
        *leaves(inputs.get("kwargs"), "kwargs"),
        *leaves(outputs if isinstance(outputs, list) else [outputs], "output"),
    ]
    # A file that was cut can end in the opening of a call.
    nodes = [read_node(child, model) for child in children if child != {}]
    return Node(path.removeprefix(model).removeprefix("."), entries, nodes)
