"""Where the members of a zip archive lie, so that they can be read in place."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple

from probe_tui.parsers.containers.extents import DeflatedExtent, Extent
from probe_tui.parsers.containers.limits import MAX_DEFLATE_RATIO
from probe_tui.parsers.containers.members import OpenFile
from probe_tui.parsers.containers.zip_directory import (
    END_RECORD,
    END_SIGNATURE,
    Directory,
    Entry,
    directory_ending_at,
)
from probe_tui.parsers.errors import DumpError

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, name length, extra length
_LOCAL_SIGNATURE = b"PK\x03\x04"
_STORED, _DEFLATED = 0, 8
_ENCRYPTED = 1
_DESCRIPTOR_BYTES = 24  # the checksum and sizes that may follow a member
_USUAL_PADDING = 128  # a local header's extra field, and a descriptor
_SEARCHED_BYTES = 1 << 20
_ENDS_TRIED = 64  # the signature also occurs in data, about once in 4 GB


class Archive(NamedTuple):
    entries: list[Entry]  # a name can occur twice
    end: int
    unlisted: int  # bytes between the members, such as one that the directory lacks


def first_name(head: bytes) -> bytes:
    """The name of an archive's first member, which tells its kind even if its end is lost."""
    if len(head) < _LOCAL_HEADER.size or not head.startswith(_LOCAL_SIGNATURE):
        return b""
    return head[_LOCAL_HEADER.size :][: _LOCAL_HEADER.unpack_from(head)[1]]


def open_archive(file: OpenFile) -> Archive:
    """The archive that begins at `file.start`. Only its end says where that is, and more may follow it."""
    for end in _possible_ends(file):
        if (directory := directory_ending_at(file, end)) and directory.archive_start == file.start:
            entries = [entry for entry in directory.entries if not entry.name.endswith("/")]
            return Archive(entries, end, _unlisted_bytes(file, directory))
    raise DumpError("cut short or damaged: the zip directory cannot be read")


def _possible_ends(file: OpenFile) -> Iterator[int]:
    """From the cheapest guess to the dearest."""
    yield file.zip_ends.get(file.start, file.size)
    # Archives laid end to end are found from the last to the first, without reading their data.
    end = min(file.zip_ends, default=file.size)
    while (
        end > file.start and (directory := directory_ending_at(file, end)) and directory.archive_start < end
    ):
        file.zip_ends[directory.archive_start] = end
        end = directory.archive_start
    if file.start in file.zip_ends:
        yield file.zip_ends[file.start]
    yield from islice(_end_records(file), _ENDS_TRIED)


def _end_records(file: OpenFile) -> Iterator[int]:
    """The position after each run of bytes that looks like the end of an archive."""
    for start in range(file.start, file.size, _SEARCHED_BYTES):
        data, at = file.read(start, _SEARCHED_BYTES + END_RECORD.size - 1), -1
        while 0 <= (at := data.find(END_SIGNATURE, at + 1)) <= len(data) - END_RECORD.size:
            yield start + at + END_RECORD.size + END_RECORD.unpack_from(data, at)[-1]


def _unlisted_bytes(file: OpenFile, directory: Directory) -> int:
    by_start = {entry.header_start: entry for entry in directory.entries}
    count = 0
    for start, following in pairwise([*sorted(by_start), directory.start]):
        entry = by_start[start]
        room = following - entry.packed_size
        if room - start - _LOCAL_HEADER.size - len(entry.name) > _USUAL_PADDING:
            with suppress(DumpError):  # the member's own row reports it
                gap = room - locate(file, entry).start
                count += gap if gap > _DESCRIPTOR_BYTES else 0
    return count


def locate(file: OpenFile, entry: Entry) -> Extent:
    if entry.flags & _ENCRYPTED:
        raise DumpError("the zip member is encrypted")
    if not 0 <= entry.header_start <= file.size - _LOCAL_HEADER.size:
        raise DumpError("the zip member lies outside the file")
    # torch pads the local header to align the data, and leaves that padding out of the directory.
    header = file.read(entry.header_start, _LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)  # it may have shrunk
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
    start = entry.header_start + _LOCAL_HEADER.size + name_length + extra_length
    if signature != _LOCAL_SIGNATURE or start + entry.packed_size > file.size:
        raise DumpError("the zip member is damaged or cut short")
    if entry.method == _STORED:
        return Extent(file.path, start, min(entry.size, entry.packed_size))
    if entry.method != _DEFLATED:
        raise DumpError(f"zip compression method {entry.method} is not supported")
    if entry.size > MAX_DEFLATE_RATIO * entry.packed_size:
        raise DumpError("the zip member declares more bytes than its compressed data can hold")
    return DeflatedExtent(file.path, start, entry.size, entry.packed_size, entry.crc)


def read_whole(file: OpenFile, entry: Entry, limit: int) -> bytes:
    """A small member, checked against its checksum."""
    if entry.size > limit:
        raise DumpError(f"{entry.name} is larger than {limit:,} bytes")
    extent = locate(file, entry)
    data = extent.reader_on(file.descriptor)(0, extent.size)
    if entry.crc and zlib.crc32(data) != entry.crc:  # torch can be told to write no checksums
        raise DumpError(f"{entry.name} is damaged (wrong checksum)")
    return data
