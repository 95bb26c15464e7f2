"""Reads one worker's dump.json or debug.json into a block."""

from pathlib import Path
from sys import intern
from typing import Any

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.msprobe.context import Site, read_parents, read_sites
from probe_tui.parsers.layouts.msprobe.names import Entry, leftover_slots, parse_entry
from probe_tui.parsers.layouts.msprobe.values import ValueReader, parameter_key
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.slots import (
    BORROWED_OUTPUTS,
    DAMAGED,
    HOUSEKEEPING,
    MODULE,
    PARAMETER_GRADIENTS,
    Block,
    Call,
    Role,
    Slot,
)
from probe_tui.parsers.text import read_json

_CATEGORIES = {"backward": "backward", "parameters_grad": "gradients"}
_NOWHERE = Site()


def read_block(block: Block, folder: Path, index_name: str, prefix: str) -> Block:
    """Fill `block`. `prefix` leads from the run to `folder`."""
    try:
        content = read_json(folder / index_name)
        if not isinstance(content, dict) or not isinstance(content.get("data"), dict):
            raise DumpError("not an msprobe dump: it has no `data` object")
    except (OSError, DumpError) as error:
        source = prefix + index_name
        block.records.append(Slot(index_name, DAMAGED, source, key="/", problem=file_problem(error)))
        return block
    if (folder / "dump_error_info.log").exists():
        block.notices.append(
            LossNotice(f"{prefix}dump_error_info.log: msprobe met an error while writing this dump")
        )
    block.settings = {name: str(content[name]) for name in ("task", "level", "framework") if name in content}
    reader = ValueReader(block.records, str(folder), prefix, index_name)
    if content.get("level") == "debug":
        block.ordered = True
        _read_saved_values(content["data"], reader)
        return block
    sites = read_sites(folder, prefix, block.notices)
    parents = read_parents(folder, prefix, block.notices)
    if content.get("task") == "structure":
        _read_calls(dict.fromkeys([*sites, *parents], {}), block, reader, sites, parents)  # noqa: RUF024
        block.records += [
            Slot(call.name, "structure", prefix + "construct.json", "", call=index)
            for index, call in enumerate(block.calls)
        ]
    else:
        _read_calls(content["data"], block, reader, sites, parents)
    if not block.records:
        block.notices.append(LossNotice(f"{prefix}{index_name}: holds no entries"))
    return block


def _read_saved_values(data: dict[str, Any], reader: ValueReader) -> None:
    for name, value in data.items():
        reader.gradient = name.rsplit(".", 2)[0].endswith("_grad")
        reader.category = "backward" if reader.gradient else "forward"
        reader.add(value, name, name, Role.NONE)


def _read_calls(
    data: dict[str, Any], block: Block, reader: ValueReader, sites: dict[str, Site], parents: dict[str, str]
) -> None:
    index_of = {name: index for index, name in enumerate(data)}
    module_of = {name: parse_entry(name).module for name in set(parents.values())}
    unchanged: set[int] = set()  # casts that returned their input
    for index, name in enumerate(index_of):
        entry = parse_entry(name)
        call = _call(name, entry, index_of, sites.get(entry.forward_name, _NOWHERE))
        parent = parents.get(name, "")
        call.parent = index_of.get(parent, -1)
        call.module = entry.module or module_of.get(parent or parents.get(entry.forward_name, ""), "")
        if call.forward in unchanged:
            call.traits |= BORROWED_OUTPUTS
        block.calls.append(call)

        first = len(block.records)
        reader.call = index
        _read_entry(name, entry, data.pop(name), reader)  # popping frees the JSON as records replace it
        if entry.direction == "forward" and not entry.traits & MODULE:
            records = block.records[first:]
            _excuse_leftover_memory(entry.op, records)
            if entry.traits & HOUSEKEEPING and records and records[0].dtype == records[-1].dtype:
                unchanged.add(index)


def _call(name: str, entry: Entry, index_of: dict[str, int], site: Site) -> Call:
    call = Call(name, intern(entry.op), entry.signature)
    call.site, call.code, call.stack = site
    call.traits = entry.traits
    if entry.direction in _CATEGORIES:
        call.forward = index_of.get(entry.forward_name, -1)
        call.signature += f" {entry.direction}"
        if entry.direction == "parameters_grad":
            call.traits |= PARAMETER_GRADIENTS
    if entry.traits & MODULE:
        call.key = "Module." + name.partition(".")[2]
    return call


def _read_entry(name: str, entry: Entry, content: Any, reader: ValueReader) -> None:
    category = reader.category = _CATEGORIES.get(entry.direction, "forward")
    reader.gradient = category != "forward"
    if not isinstance(content, dict):
        reader.add_problem(name, "its entry is not a JSON object")
        return
    if category == "gradients":
        for parameter, value in content.items():
            lone = value[0] if isinstance(value, list) and len(value) == 1 else value
            reader.add(lone, f"{name}.{parameter}", parameter_key(parameter), Role.OUTPUT)
        return
    reader.add(content.get("input_args", content.get("input")), f"{name}.input", "input", Role.INPUT)
    keywords, parameters = content.get("input_kwargs"), content.get("parameters")
    if keywords and isinstance(keywords, dict):
        for keyword, value in keywords.items():
            reader.add(value, f"{name}.kwargs.{keyword}", f"kwargs.{keyword}", Role.INPUT)
    if parameters and isinstance(parameters, dict):
        reader.category = "parameters"
        for parameter, value in parameters.items():
            key = f"parameters.{parameter_key(parameter)}"
            reader.add(value, f"{name}.parameters.{parameter}", key, Role.PARAMETER)
        reader.category = category
    reader.add(content.get("output"), f"{name}.output", "output", Role.OUTPUT)


def _excuse_leftover_memory(op: str, records: list[Slot]) -> None:
    slots = leftover_slots(op)
    for record in records:
        if record.shape is not None and f"{record.key}.".startswith(slots):
            record.excuse = "it may hold uninitialised memory"
