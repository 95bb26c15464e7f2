"""Where the members of a zip archive lie, so that they can be read in place."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

from probe_tui.parsers.containers.extents import DeflatedExtent, Extent
from probe_tui.parsers.containers.limits import MAX_DEFLATE_RATIO
from probe_tui.parsers.containers.members import OpenFile
from probe_tui.parsers.errors import DumpError

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, name length, extra length
_LOCAL_SIGNATURE = b"PK\x03\x04"
_END_RECORD = struct.Struct("<4s16xH")  # signature, length of the comment
_END_SIGNATURE = b"PK\x05\x06"
_ENCRYPTED = 1
_DESCRIPTOR_BYTES = 24  # the checksum and sizes that may follow a member
_USUAL_PADDING = 128  # a local header's extra field, and a descriptor
_SEARCHED_BYTES = 1 << 20
_ENDS_TRIED = 64  # the signature also occurs in data, about once in 4 GB


class Archive(NamedTuple):
    entries: list[zipfile.ZipInfo]  # a name can occur twice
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
        if (listing := _Listing.ending_at(file, end)) and listing.start == file.start:
            entries = [entry for entry in listing.entries if not entry.filename.endswith("/")]
            return Archive(entries, end, _unlisted_bytes(file, listing))
    raise DumpError("cut short or damaged: the zip directory cannot be read")


class _Listing(NamedTuple):
    entries: list[zipfile.ZipInfo]
    start: int
    directory_start: int

    @classmethod
    def ending_at(cls, file: OpenFile, end: int) -> "_Listing | None":
        try:
            with zipfile.ZipFile(_Prefix(file.descriptor, end)) as archive:
                entries, directory_start = archive.infolist(), archive.start_dir
                last = end - _END_RECORD.size - len(archive.comment)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
            return None
        # zipfile also finds an archive that other bytes follow.
        if last < 0 or os.pread(file.descriptor, len(_END_SIGNATURE), last) != _END_SIGNATURE:
            return None
        return cls(entries, min((e.header_offset for e in entries), default=directory_start), directory_start)


class _Prefix(io.RawIOBase):
    """The first `size` bytes of a file, as if they were all of it."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size, self._position = descriptor, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := (0, self._position, self._size)[whence] + offset) < 0:
            raise OSError("before the start of the file")  # which zipfile expects of a small one
        self._position = position
        return position

    def read(self, size: int = -1) -> Any:
        left = max(self._size - self._position, 0)
        data = os.pread(self._descriptor, left if size < 0 else min(size, left), self._position)
        self._position += len(data)
        return data


def _possible_ends(file: OpenFile) -> Iterator[int]:
    """From the cheapest guess to the dearest."""
    yield file.zip_ends.get(file.start, file.size)
    # Archives laid end to end are found from the last to the first, without reading their data.
    end = min(file.zip_ends, default=file.size)
    while end > file.start and (listing := _Listing.ending_at(file, end)) and listing.start < end:
        file.zip_ends[listing.start] = end
        end = listing.start
    if file.start in file.zip_ends:
        yield file.zip_ends[file.start]
    yield from islice(_end_records(file), _ENDS_TRIED)


def _end_records(file: OpenFile) -> Iterator[int]:
    """The position after each run of bytes that looks like the end of an archive."""
    for start in range(file.start, file.size, _SEARCHED_BYTES):
        data, at = os.pread(file.descriptor, _SEARCHED_BYTES + _END_RECORD.size - 1, start), -1
        while 0 <= (at := data.find(_END_SIGNATURE, at + 1)) <= len(data) - _END_RECORD.size:
            yield start + at + _END_RECORD.size + _END_RECORD.unpack_from(data, at)[1]


def _unlisted_bytes(file: OpenFile, listing: _Listing) -> int:
    by_start = {entry.header_offset: entry for entry in listing.entries}
    count = 0
    for start, following in pairwise([*sorted(by_start), listing.directory_start]):
        entry = by_start[start]
        room = following - entry.compress_size
        if room - start - _LOCAL_HEADER.size - len(entry.filename) > _USUAL_PADDING:
            with suppress(DumpError):  # the member's own row reports it
                gap = room - locate(file, entry).start
                count += gap if gap > _DESCRIPTOR_BYTES else 0
    return count


def locate(file: OpenFile, entry: zipfile.ZipInfo) -> Extent:
    if entry.flag_bits & _ENCRYPTED:
        raise DumpError("the zip member is encrypted")
    if not 0 <= entry.header_offset <= file.size - _LOCAL_HEADER.size:
        raise DumpError("the zip member lies outside the file")
    # torch pads the local header to align the data, and leaves that padding out of the directory.
    read = Extent(file.path, 0, file.size).reader_on(file.descriptor)
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(read(entry.header_offset, _LOCAL_HEADER.size))
    start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if signature != _LOCAL_SIGNATURE or start + entry.compress_size > file.size:
        raise DumpError("the zip member is damaged or cut short")
    if entry.compress_type == zipfile.ZIP_STORED:
        return Extent(file.path, start, min(entry.file_size, entry.compress_size))
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        raise DumpError(f"zip compression method {entry.compress_type} is not supported")
    if entry.file_size > MAX_DEFLATE_RATIO * entry.compress_size:
        raise DumpError("the zip member declares more bytes than its compressed data can hold")
    return DeflatedExtent(file.path, start, entry.file_size, entry.compress_size, entry.CRC)


def read_whole(file: OpenFile, entry: zipfile.ZipInfo, limit: int) -> bytes:
    """A small member, checked against its checksum."""
    if entry.file_size > limit:
        raise DumpError(f"{entry.filename} is larger than {limit:,} bytes")
    extent = locate(file, entry)
    data = extent.reader_on(file.descriptor)(0, extent.size)
    if entry.CRC and zlib.crc32(data) != entry.CRC:  # torch can be told to write no checksums
        raise DumpError(f"{entry.filename} is damaged (wrong checksum)")
    return data
