"""The `index.json` of a sharded checkpoint, which tells the file of each tensor."""

from pathlib import Path

from probe_tui.parsers.containers.members import join_key
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.model.slots import Slot
from probe_tui.parsers.text import read_json

INDEX_NAME = ".index.json"


def read_shard_index(path: Path) -> dict[str, list[str]] | None:
    """The tensors' names, by file. None if it is the index of something else."""
    content = read_json(path)
    if not isinstance(content, dict) or "weight_map" not in content:
        return None
    weights = content["weight_map"]
    if not isinstance(weights, dict) or not all(isinstance(file, str) for file in weights.values()):
        raise DumpError("its weight_map does not give a file for each name")
    shards: dict[str, list[str]] = {}
    for name, file in weights.items():
        shards.setdefault(file, []).append(name)
    return shards


def lost_tensors(root: Path, index: str, prefix: str, slots: list[Slot], category: str) -> list[Slot] | None:
    """Unreadable slots for what the index lists, but no file holds. None if it lists no weights."""
    try:
        if (shards := read_shard_index(root / index)) is None:
            return None
    except (DumpError, OSError) as error:
        return [Slot(index, category, index, problem=file_problem(error))]
    folder = index.rpartition("/")[0]
    beside = [slot for slot in slots if slot.source.startswith(folder)]
    damaged = {slot.source for slot in beside if slot.problem}  # those have a row of their own
    held = {slot.name.rpartition("/")[2] for slot in beside}
    problem = f"{index} lists this file, but it is missing or lacks the tensor"
    return [
        Slot(join_key(prefix, name), category, source, problem=problem)
        for file, names in shards.items()
        if (source := join_key(folder, file)) not in damaged
        for name in names
        if name.rpartition("/")[2] not in held
    ]
