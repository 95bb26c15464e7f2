"""The directory at the end of a zip archive.

`zipfile` takes longer over it than all else that a small tensor costs, and cannot be told where in a
file the archive ends.
"""

import struct
from typing import NamedTuple

from probe_tui.parsers.containers.members import OpenFile

END_SIGNATURE = b"PK\x05\x06"
END_RECORD = struct.Struct("<12xIIH")  # the directory's size and offset, the length of the comment
_LONGEST_COMMENT = 1 << 16

_LOCATOR_SIGNATURE, _WIDE_END_SIGNATURE = b"PK\x06\x07", b"PK\x06\x06"
_LOCATOR = struct.Struct("<4sI8xI")  # signature, disk, number of disks
_WIDE_END_RECORD = struct.Struct("<4s36xQQ")  # signature, the directory's size and offset
_WIDE_BYTES = _WIDE_END_RECORD.size + _LOCATOR.size  # zip64 puts both before the end record

_ENTRY_SIGNATURE = b"PK\x01\x02"
_ENTRY = struct.Struct("<4s2xBxHH4xIIIHHH8xI")
_NEWEST_VERSION = 63
_UTF8_NAME = 1 << 11
_EXTRA_FIELD = struct.Struct("<HH")  # kind, length
_WIDE_FIELD, _TOO_WIDE = 1, 0xFFFFFFFF


class Entry(NamedTuple):
    name: str
    header_start: int  # in the file
    size: int
    packed_size: int
    method: int
    flags: int
    crc: int


class Directory(NamedTuple):
    entries: list[Entry]
    start: int
    archive_start: int


def directory_ending_at(file: OpenFile, end: int) -> Directory | None:
    """That of the archive whose last byte lies before `end`. None if there is none, or it is damaged."""
    try:
        start, size, origin = _find(file, end)
        entries = _entries(file.read(start, size), origin)
    except (ValueError, struct.error):
        return None
    return Directory(entries, start, min([entry.header_start for entry in entries], default=start))


def _find(file: OpenFile, end: int) -> tuple[int, int, int]:
    """The directory's start and size, and the position from which its offsets count."""
    tail = _before(file, end, _WIDE_BYTES + END_RECORD.size)
    at = len(tail) - END_RECORD.size
    if not (tail.startswith(END_SIGNATURE, at) and tail.endswith(b"\0\0")):
        tail = _before(file, end, _WIDE_BYTES + END_RECORD.size + _LONGEST_COMMENT)
        at = tail.rindex(END_SIGNATURE)
    size, offset, comment_length = END_RECORD.unpack_from(tail, at)
    if at + END_RECORD.size + comment_length < len(tail):
        raise ValueError("other bytes follow it")
    if at >= _WIDE_BYTES and tail.startswith(_LOCATOR_SIGNATURE, at - _LOCATOR.size):
        _, disk, disks = _LOCATOR.unpack_from(tail, at - _LOCATOR.size)
        if disk or disks > 1:
            raise ValueError("it is split over several files")
        if tail.startswith(_WIDE_END_SIGNATURE, at - _WIDE_BYTES):
            at -= _WIDE_BYTES
            _, size, offset = _WIDE_END_RECORD.unpack_from(tail, at)
    if (start := end - len(tail) + at - size) < 0:
        raise ValueError("it is larger than the file")
    return start, size, start - offset


def _before(file: OpenFile, end: int, count: int) -> bytes:
    count = min(count, end)
    if len(data := file.read(end - count, count)) < max(count, END_RECORD.size):
        raise ValueError("cut short")
    return data


def _entries(data: bytes, origin: int) -> list[Entry]:
    entries, at = [], 0
    while at < len(data):
        (
            signature,
            version,
            flags,
            method,
            crc,
            packed,
            size,
            name_bytes,
            extra_bytes,
            comment_bytes,
            offset,
        ) = _ENTRY.unpack_from(data, at)
        if signature != _ENTRY_SIGNATURE or version > _NEWEST_VERSION:
            raise ValueError("not an entry")
        name_start = at + _ENTRY.size
        at = name_start + name_bytes
        written = data[name_start:at]
        name = written.decode() if flags & _UTF8_NAME or written.isascii() else written.decode("cp437")
        if extra_bytes:
            size, packed, offset = _widened(data[at : at + extra_bytes], [size, packed, offset])
        entries.append(Entry(name.partition("\0")[0], origin + offset, size, packed, method, flags, crc))
        at += extra_bytes + comment_bytes
    return entries


def _widened(extra: bytes, numbers: list[int]) -> list[int]:
    """Zip64 keeps those that 32 bits cannot hold in an extra field, in this order."""
    while len(extra) >= _EXTRA_FIELD.size:
        kind, length = _EXTRA_FIELD.unpack_from(extra)
        field, extra = extra[_EXTRA_FIELD.size :][:length], extra[_EXTRA_FIELD.size + length :]
        if len(field) < length:
            raise ValueError("cut short")
        if kind == _WIDE_FIELD:
            wide = iter(struct.unpack_from(f"<{numbers.count(_TOO_WIDE)}Q", field))
            numbers = [next(wide) if number == _TOO_WIDE else number for number in numbers]
    return numbers
