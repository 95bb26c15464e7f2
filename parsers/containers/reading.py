"""Which container reads a file. Content decides; the ending says what a damaged file was meant to be."""

import os
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from probe_tui.parsers.containers import ascend
from probe_tui.parsers.containers.dcp_files import METADATA_NAME, parts_beside
from probe_tui.parsers.containers.descriptors import Descriptor
from probe_tui.parsers.containers.limits import MAX_ENTRIES
from probe_tui.parsers.containers.members import (
    HEAD_BYTES,
    Contents,
    Member,
    OpenFile,
    join_key,
    unread_bytes,
)
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.containers.tf_files import shards_beside
from probe_tui.parsers.errors import DumpError, as_error, file_problem
from probe_tui.parsers.model.lazy import ArrayRef, LazyArray


class Container(NamedTuple):
    name: str
    endings: tuple[str, ...]
    module: str  # imported when a file first needs it
    keyed: bool = True  # may hold several arrays
    links: bool = False  # may keep arrays in other files
    appendable: bool = False  # its writer takes an open file, so it may follow something else
    file_name: re.Pattern[str] | None = None  # stands in for an ending

    def recognises(self, file: OpenFile) -> bool:
        return bool(_module(self.module).recognises(file))

    def read(self, file: OpenFile) -> Contents:
        contents: Contents = _module(self.module).read(file)
        return contents


@cache
def _module(name: str) -> Any:
    return import_module(f"{__package__}.{name}")


CONTAINERS = (
    Container("npy", (".npy",), "npy", keyed=False, appendable=True),
    Container("torch", (".pt", ".pth"), "torch", appendable=True),
    Container("npz", (".npz",), "npz", appendable=True),
    Container("HDF5", (".h5", ".hdf5"), "hdf5", links=True),
    Container("safetensors", (".safetensors",), "safetensors", appendable=True),
    Container("TensorFlow checkpoint", (), "tf_checkpoint"),
    Container("distributed checkpoint", (), "dcp", file_name=METADATA_NAME),
    Container("pickle", (), "pickle_file", appendable=True),
    Container("Ascend op", (), "ascend", file_name=ascend.FILE_NAME),
)


def container_by_ending(name: str) -> Container | None:
    lowered = name.lower()
    for container in CONTAINERS:
        if lowered.endswith(container.endings) or (
            container.file_name and container.file_name.fullmatch(name.rpartition(os.sep)[2])
        ):
            return container
    return None


def container_by_content(path: str | Path) -> Container | None:
    with Descriptor(str(path)) as descriptor:
        return _recognise(_inspect(descriptor, str(path), ""))


def read_contents(path: str | Path, root: str | Path) -> Contents:
    """List a file's entries without reading their values. Links may not leave the folder `root`.

    Every byte is accounted for. The keys of a second `np.save` or `torch.save` into the file start with
    `#2`, and anything else that follows is a member with a problem. Raises DumpError or OSError if the
    file as a whole cannot be read.
    """
    with Descriptor(str(path)) as descriptor:
        file = _inspect(descriptor, str(path), str(root))
        first = (_recognise(file) or _guess(file)).read(file)
        if first.end == file.size:
            return first
        members, end, settings, count = first.members, first.end, dict(first.settings), 1
        while end < file.size and len(members) < MAX_ENTRIES and (more := _read_appended(file, end)):
            count += 1
            members += [m._replace(key=join_key(f"#{count}", m.key)) for m in more.members]
            settings |= {f"#{count}/{name}": value for name, value in more.settings.items()}
            end = more.end
        members += unread_bytes(file.size - end, "at its end")
        return first._replace(members=members, end=file.size, settings=settings)


def read_members(path: str | Path, root: str | Path) -> list[Member]:
    return read_contents(path, root).members


def _read_appended(file: OpenFile, start: int) -> Contents | None:
    rest = file.from_position(start)
    container = next((kind for kind in CONTAINERS if kind.appendable and kind.recognises(rest)), None)
    try:
        return container.read(rest) if container else None
    except DumpError as error:
        return Contents([Member("", problem=file_problem(error))], file.size)


def may_link(name: str) -> bool:
    """False if its ending shows that a file keeps nothing in others."""
    container = container_by_ending(name)
    return not (container and container.endings) or container.links


def linked_files(path: Path, root: Path) -> set[Path]:
    """The other files in which a file's arrays lie, or through which links lead to them."""
    if shards := shards_beside(path) or parts_beside(path):
        return set(shards)
    try:
        container = container_by_ending(path.name) or container_by_content(path)
        if not (container and container.links):
            return set()
        from probe_tui.parsers.containers.hdf5 import follow_links
        from probe_tui.parsers.containers.hdf5_arrays import Hdf5Array

        contents, passed = follow_links(str(path), str(root))
    except (DumpError, OSError):
        return set()
    arrays = [member.array for member in contents.members]
    holders = {array.path for array in arrays if isinstance(array, StridedArray | Hdf5Array)}
    return set(map(Path, holders.union(passed))) - {path}


@dataclass(frozen=True, slots=True)
class StoredArray(ArrayRef):
    """The one array in a file, which is not touched until it is resolved."""

    path: str

    def __reduce__(self) -> tuple[Any, ...]:
        """What `dataclass` writes for a frozen class takes five times as long."""
        return type(self), (self.path,)

    def resolve(self) -> LazyArray:
        members = read_contents(self.path, self.path.rpartition(os.sep)[0]).members
        for member in members:
            if member.problem:
                raise as_error(member.problem)
        members = [member for member in members if not member.attribute]
        if len(members) != 1:
            raise DumpError(f"holds {len(members)} entries where one array was expected")
        if members[0].array is None:
            raise DumpError("holds a scalar where an array was expected")
        return members[0].array


def _inspect(descriptor: int, path: str, root: str) -> OpenFile:
    size = os.lseek(descriptor, 0, os.SEEK_END)
    return OpenFile(path, root, descriptor, size, os.pread(descriptor, HEAD_BYTES, 0), 0, {})


def _recognise(file: OpenFile) -> Container | None:
    for container in CONTAINERS:
        if container.recognises(file):
            return container
    return None


def _guess(file: OpenFile) -> Container:
    """The container that can best read, or explain, a file whose first bytes say nothing."""
    if not file.head:
        raise DumpError("the file is empty")
    if file.head.startswith(b"version https://git-lfs"):
        raise DumpError("a Git LFS pointer, not the data; run git lfs pull")
    container = container_by_ending(file.path)
    if container is None:
        raise DumpError(f"not an array file ({', '.join(known.name for known in CONTAINERS)})")
    return container
