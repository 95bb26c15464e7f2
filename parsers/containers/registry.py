"""Which container reads a file. Content decides; the ending says what a damaged file was meant to be."""

import os
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, NamedTuple

from probe_tui.parsers.containers import ascend
from probe_tui.parsers.containers.members import Member, OpenFile
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.containers.tf_files import shards_beside
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary
from probe_tui.parsers.lazy import ArrayRef, LazyArray

_HEAD_BYTES = 1024  # covers a zip's first member name, and an HDF5 signature behind MATLAB's preamble


class Container(NamedTuple):
    name: str
    endings: tuple[str, ...]
    module: str  # imported when a file first needs it
    keyed: bool = True  # may hold several arrays
    links: bool = False  # may keep arrays in other files
    file_name: re.Pattern[str] | None = None  # stands in for an ending

    def recognises(self, file: OpenFile) -> bool:
        return bool(import_module(f"{__package__}.{self.module}").recognises(file))

    def read(self, file: OpenFile) -> list[Member]:
        return list(import_module(f"{__package__}.{self.module}").read(file))


CONTAINERS = (
    Container("npy", (".npy",), "npy", keyed=False),
    Container("torch", (".pt", ".pth"), "torch"),
    Container("npz", (".npz",), "npz"),
    Container("HDF5", (".h5", ".hdf5"), "hdf5", links=True),
    Container("safetensors", (".safetensors",), "safetensors"),
    Container("TensorFlow checkpoint", (), "tf_checkpoint"),
    Container("Ascend op", (), "ascend", file_name=ascend.FILE_NAME),
)


def container_by_ending(name: str) -> Container | None:
    lowered, base = name.lower(), name.rpartition(os.sep)[2]
    for container in CONTAINERS:
        if lowered.endswith(container.endings) or (
            container.file_name and container.file_name.fullmatch(base)
        ):
            return container
    return None


def container_by_content(path: str | Path) -> Container | None:
    with open_binary(path) as stream:
        return _recognise(_inspect(stream, str(path), ""))


def read_members(path: str | Path, root: str | Path) -> list[Member]:
    """List a file's entries without reading their values. Links may not leave the folder `root`.

    Raises DumpError or OSError if the file as a whole cannot be read.
    """
    with open_binary(path) as stream:
        file = _inspect(stream, str(path), str(root))
        return (_recognise(file) or _guess(file)).read(file)


def linked_files(path: Path, root: Path) -> set[Path]:
    """The other files in which a file's arrays lie, or through which links lead to them."""
    if shards := shards_beside(path):
        return set(shards)
    try:
        container = container_by_ending(path.name) or container_by_content(path)
        if not (container and container.links):
            return set()
        from probe_tui.parsers.containers.hdf5 import follow_links
        from probe_tui.parsers.containers.hdf5_datasets import Hdf5Array

        members, passed = follow_links(str(path), str(root))
    except (DumpError, OSError):
        return set()
    arrays = [member.array for member in members]
    holders = {array.path for array in arrays if isinstance(array, StridedArray | Hdf5Array)}
    return set(map(Path, holders.union(passed))) - {path}


@dataclass(frozen=True, slots=True)
class StoredArray(ArrayRef):
    """The one array in a file, which is not touched until it is resolved."""

    path: str

    def resolve(self) -> LazyArray:
        members = read_members(self.path, self.path.rpartition(os.sep)[0])
        if len(members) != 1:
            raise DumpError(f"holds {len(members)} entries where one array was expected")
        if members[0].array is None:
            raise DumpError(members[0].problem or "holds a scalar where an array was expected")
        return members[0].array


def _inspect(stream: BinaryIO, path: str, root: str) -> OpenFile:
    return OpenFile(path, root, stream, os.fstat(stream.fileno()).st_size, stream.read(_HEAD_BYTES))


def _recognise(file: OpenFile) -> Container | None:
    return next((container for container in CONTAINERS if container.recognises(file)), None)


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
