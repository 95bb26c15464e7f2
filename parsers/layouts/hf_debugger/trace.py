"""Turns the tree into a trace of modules."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers.members import distinct
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.hf_debugger.pruned import missing_layers, restore
from probe_tui.parsers.layouts.hf_debugger.tensors import file_of, fill_tensor, is_tensor, plain_value
from probe_tui.parsers.layouts.hf_debugger.tree import Node, read_node
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.calls import MODULE, Call, Calls
from probe_tui.parsers.model.notices import FirstLineNotice, first_of
from probe_tui.parsers.model.slots import Role, Slot, Slots
from probe_tui.parsers.text import read_json

_TOOL = "hf_debugger"
_ROOT = "(model)"


def read_trace(path: Path, stored: list[str]) -> Block:
    """`stored` are the tensors' files beside it."""
    content, damage = _read_what_is_left(path)
    model = content.get("module_path") if isinstance(content, dict) else None
    root = read_node(content, str(model))
    notices: list[str] = []
    named = {file for node in root.walk() for _, entry in node.entries if (file := file_of(entry))}
    if named and not damage and (guessed := restore(root, str(model), set(stored) - named)):
        notices.append(f"{first_of(guessed)}: only in pruned layers, so the order of their calls is a guess")
    if missing := list(missing_layers(root)):
        notices.append(FirstLineNotice(f"lacks {first_of(missing, 2)}; dump with do_prune_layers=False"))

    nodes = list(root.walk())
    parents = {id(child): at for at, node in enumerate(nodes) for child in node.children}
    last_calls = {node.path: at for at, node in enumerate(nodes)}
    taken: Counter[str] = Counter()
    calls, slots = [], list[Slot]()
    for at, node in enumerate(nodes):
        name, op = distinct(node.path or _ROOT, taken), _op(node.path) or str(model)
        calls.append(Call(name, op, node.path, name, parents.get(id(node), -1), -1, node.path, traits=MODULE))
        slots += _slots(node, name, at, path, is_overwritten=at != last_calls[node.path])
    if named and (repeated := [node.path for at, node in enumerate(nodes) if at != last_calls[node.path]]):
        again = first_of(list(dict.fromkeys(repeated)))
        notices.append(
            f"{again}: called again, which overwrote the files; earlier calls have only statistics"
        )
    used = {slot.source for slot in slots}
    all_slots = Slots.of(slots)
    return Block(
        None,
        None,
        all_slots.followed_by(damaged_file(path.name, path.name, damage)) if damage else all_slots,
        Calls.of(calls),
        notices=notices,
        left_out=[str(path.parent / file) for file in stored if file not in used],
        tool=f"{_TOOL}, pruned" if missing else _TOOL,  # against a whole tree, it may lack layers
    )


def _read_what_is_left(path: Path) -> tuple[Any, str]:
    try:
        return read_json(path), ""
    except DumpError as error:
        try:
            return read_json(path, may_be_cut=True), file_problem(error)
        except DumpError:
            raise error from None


def _op(path: str) -> str:
    """The tree names no classes, so the attribute's name must do."""
    return next((part for part in reversed(path.split(".")) if not part.isdigit()), path)


def _slots(node: Node, name: str, call: int, tree: Path, is_overwritten: bool) -> Iterator[Slot]:
    for key, entry in node.entries:
        role = Role.OUTPUT if key.startswith("output") else Role.INPUT
        slot = Slot(f"{name}.{key}", "forward", tree.name, key, call=call, role=role)
        if is_tensor(entry):
            fill_tensor(slot, entry, tree.parent, is_overwritten)
        elif (value := plain_value(entry)) is None:
            continue
        else:
            slot.scalar, slot.role = value, Role.ARGUMENT if role == Role.INPUT else role
        yield slot
