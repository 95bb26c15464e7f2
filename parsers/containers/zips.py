"""Where the members of a zip archive lie, so that they can be read in place."""

import struct
import zipfile
import zlib

from probe_tui.parsers.containers.extents import DeflatedExtent, Extent
from probe_tui.parsers.containers.limits import MAX_DEFLATE_RATIO
from probe_tui.parsers.containers.members import OpenFile
from probe_tui.parsers.errors import DumpError

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, name length, extra length
_LOCAL_SIGNATURE = b"PK\x03\x04"
_ENCRYPTED = 1


def first_name(head: bytes) -> bytes:
    """The name of an archive's first member, which tells its kind even if its end is lost."""
    if len(head) < _LOCAL_HEADER.size or not head.startswith(_LOCAL_SIGNATURE):
        return b""
    return head[_LOCAL_HEADER.size :][: _LOCAL_HEADER.unpack_from(head)[1]]


def directory(file: OpenFile) -> dict[str, zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(file.stream) as archive:
            return {entry.filename: entry for entry in archive.infolist() if not entry.filename.endswith("/")}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
        raise DumpError("cut short or damaged: the zip directory cannot be read") from None


def locate(file: OpenFile, entry: zipfile.ZipInfo) -> Extent:
    if entry.flag_bits & _ENCRYPTED:
        raise DumpError("the zip member is encrypted")
    if not 0 <= entry.header_offset <= file.size - _LOCAL_HEADER.size:
        raise DumpError("the zip member lies outside the file")
    # torch pads the local header to align the data, and leaves that padding out of the directory.
    read = Extent(file.path, 0, file.size).reader_on(file.stream.fileno())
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
    data = extent.reader_on(file.stream.fileno())(0, extent.size)
    if entry.CRC and zlib.crc32(data) != entry.CRC:  # torch can be told to write no checksums
        raise DumpError(f"{entry.filename} is damaged (wrong checksum)")
    return data
