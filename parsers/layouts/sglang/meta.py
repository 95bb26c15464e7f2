"""One file of the dumper: its value, and the description beside it."""

from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.containers import Member, read_members
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.sglang.file_names import GROUPS
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.slots import Scalar, Slot

_FRAMEWORKS = ("sglang_parallel_info/", "megatron_parallel_info/")

Meta = dict[str, Scalar]
Groups = dict[str, tuple[int, int]]  # this process's rank in each group of several, and the group's size


class Dumped(NamedTuple):
    members: list[Member]  # of the value. A lone tensor has the empty key
    meta: Meta


def read_file(path: Path) -> Dumped:
    try:
        members = read_members(path, path.parent)
    except (OSError, DumpError) as error:
        return Dumped([Member("", problem=file_problem(error))], {})
    if not any(member.key.startswith("meta/") for member in members):  # older releases save the bare value
        return Dumped(members, {})
    dumped = Dumped([], {})
    for member in members:
        part, _, key = member.key.partition("/")
        if part != "meta":
            key = member.key.removeprefix("value").removeprefix("/")
            dumped.members.append(member._replace(key=key))
        elif member.scalar is not None:
            dumped.meta[key] = member.scalar
    return dumped


def slot_of(member: Member, name: str, category: str, source: str) -> Slot:
    slot = Slot(name, category, source, scalar=member.scalar, problem=member.problem)
    slot.optional = member.attribute
    if (array := member.array) is not None:
        slot.array, slot.shape, slot.dtype = array, array.shape, name_of(array.dtype)
    return slot


def parallel_groups(meta: Meta) -> Groups | None:
    """None if the file does not say how its several ranks are grouped."""
    groups: Groups = {}
    is_known = meta.get("world_size", 1) == 1
    for prefix in (*_FRAMEWORKS, ""):  # the user may have passed them as tags
        if prefix and any(key.startswith(prefix) and key.endswith("_error") for key in meta):
            continue
        for group in GROUPS:
            rank, size = meta.get(f"{prefix}{group}_rank"), meta.get(f"{prefix}{group}_size")
            if type(rank) is int and type(size) is int and 0 <= rank < size:
                is_known = True
                if size > 1:
                    groups.setdefault(group, (rank, size))
    return groups if is_known else None
