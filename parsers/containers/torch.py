"""Files of `torch.save`, zip and legacy, read without torch and without running their pickle."""

import io
import mmap
import re
import zlib
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any, NamedTuple, cast

from probe_tui.parsers.containers import zips
from probe_tui.parsers.containers.elements import is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import MAX_PICKLE_BYTES
from probe_tui.parsers.containers.members import Contents, OpenFile, unread_bytes
from probe_tui.parsers.containers.pickles import Persistent, load_inert
from probe_tui.parsers.containers.torch_tensors import COUNT_BYTES, Storages, storage_of
from probe_tui.parsers.containers.torch_tree import flatten
from probe_tui.parsers.errors import DumpError

_PICKLE = "data.pkl"
_FIRST_MEMBER = re.compile(rb"/data\.pkl$|^[^/]+/data/0$")  # libtorch writes the data first
# The members that hold no tensor, or only the example with which a model was traced.
_BOOKKEEPING = re.compile(r"(data|constants)\.pkl|byteorder|version|\..*|code/.*|traced_inputs.*")
_LEGACY_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_SMALL_PICKLE_BYTES = 512


def recognises(file: OpenFile) -> bool:
    return bool(_FIRST_MEMBER.search(zips.first_name(file.head))) or _is_legacy(file)


class _Saved(NamedTuple):
    top: Any
    storages: Storages
    unread: dict[object, int]  # the size of each part of the file that no tensor has asked for yet
    end: int
    settings: dict[str, str]


def read(file: OpenFile) -> Contents:
    if _is_legacy(file):
        saved = _open_legacy(file)
    elif file.head.startswith(b"PK"):
        saved = _open_zip(file)
    else:
        raise DumpError("not a file of torch.save")
    found, settings = flatten(saved.top, saved.storages)
    unread = sum(saved.unread.values())
    # An attribute may be any object, such as a function. It is a problem only if it hides a tensor.
    members = [m for m in found if not (m.attribute and m.problem) or unread]
    # An object that cannot be read hides its tensors.
    if unread and not any(member.problem for member in members):
        members += unread_bytes(unread, "that no tensor uses")
    return Contents(members, saved.end, settings | saved.settings)


def _is_legacy(file: OpenFile) -> bool:
    # From protocol 4 on, a frame header comes before the number.
    return file.head.startswith(b"\x80") and _LEGACY_MAGIC in file.head[:24]


def _open_zip(file: OpenFile) -> _Saved:
    archive = zips.open_archive(file)
    entries = {entry.name: entry for entry in archive.entries}
    pickle_name = next((name for name in entries if name.partition("/")[2] == _PICKLE), None)
    if pickle_name is None:
        raise DumpError(f"not a file of torch.save: the archive has no {_PICKLE}")
    folder = pickle_name.removesuffix(_PICKLE)
    order_entry = entries.get(folder + "byteorder")
    order = zips.read_whole(file, order_entry, 16).decode("latin-1") if order_entry else "little"
    if order not in ("little", "big"):
        raise DumpError(f"unknown byte order {order!r}")
    unread: dict[object, int] = {
        id(entry): entry.size  # a damaged directory may list one twice
        for entry in archive.entries
        if not _is_bookkeeping(entry.name.removeprefix(folder))
    }
    unread["between the members"] = archive.unlisted

    def locate(key: str) -> Extent:
        entry = entries.get(f"{folder}data/{key}")
        if entry is None:
            raise DumpError("its data is missing from the archive")
        unread.pop(id(entry), None)
        return zips.locate(file, entry)

    code = sorted([entry.crc for name, entry in entries.items() if name.endswith(".py")])
    settings = {"@code": f"{zlib.crc32(repr(code).encode()):08x}"} if code else {}  # of TorchScript
    pickled = zips.read_whole(file, entries[pickle_name], MAX_PICKLE_BYTES)
    top = _load_small(pickled) if len(pickled) <= _SMALL_PICKLE_BYTES else load_inert(io.BytesIO(pickled))
    return _Saved(top, Storages(file.path, locate, is_swapped(order)), unread, archive.end, settings)


@lru_cache(maxsize=64)
def _is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(name))


@lru_cache(maxsize=1024)
def _load_small(pickled: bytes) -> Any:
    """Files of one tensor each have the same pickle whenever their shape and dtype agree."""
    return load_inert(io.BytesIO(pickled))


def _open_legacy(file: OpenFile) -> _Saved:
    """Five pickles (magic, version, system, object, storage keys), then each storage behind its count."""
    references: list[Persistent] = []
    with mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_READ) as mapping:
        mapping.seek(file.start)
        *_, top, keys = (load_inert(cast("IO[bytes]", mapping), references) for _ in range(5))
        position = mapping.tell()
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise DumpError("damaged list of storages")
    extents = _legacy_extents(file, position, keys, references)
    unread: dict[object, int] = {key: extent.size for key, extent in extents.items()}
    end = max((extent.start + extent.size for extent in extents.values()), default=position)

    def locate(key: str) -> Extent:
        if key not in extents:
            raise DumpError("cut short or damaged: its data cannot be found")
        unread.pop(key, None)
        return extents[key]

    storages = Storages(file.path, locate, is_swapped("little"))
    if len(extents) < len(keys):
        unread["behind the damage"], end = file.size - end, file.size
    return _Saved(top, storages, unread, end, {})


def _legacy_extents(
    file: OpenFile, position: int, keys: list[str], references: list[Persistent]
) -> dict[str, Extent]:
    """The storages up to the first whose size is in doubt, since that hides where the next one starts."""
    declared = {}
    for reference in references:
        with suppress(DumpError):  # reported by the tensor that uses it
            key, dtype = storage_of(reference)
            declared[key] = (reference.id[4], dtype.itemsize)
    extents = {}
    for key in keys:
        if key not in declared or position + COUNT_BYTES > file.size:
            break
        count = int.from_bytes(file.read(position, COUNT_BYTES), "little")
        declared_count, itemsize = declared[key]
        if count != declared_count:
            break
        start = position + COUNT_BYTES
        position = start + count * itemsize
        extents[key] = Extent(file.path, start, min(position, file.size) - start)
    return extents
