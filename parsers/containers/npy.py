"""NumPy's .npy: a header that is a Python literal, then the elements."""

import ast
import math
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype

from probe_tui.parsers.containers.elements import Field, c_strides, leaf_fields, plain_dtype
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import MAX_NPY_HEADER_BYTES, checked_sizes
from probe_tui.parsers.containers.members import Contents, Member, OpenFile, array_member, join_key
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Shape

_MAGIC = b"\x93NUMPY"
_LENGTH_BYTES = {1: 2, 2: 4, 3: 4}  # by major version
_PYTHON2_LONG = re.compile(r"(?<=[0-9])L(?=[,)])")
_E5M2 = ("<f1", "|f1")  # how NumPy writes ml_dtypes' float8_e5m2, though it cannot read that back


class _Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    strides: tuple[int, ...]


def recognises(file: OpenFile) -> bool:
    return file.head.startswith(_MAGIC)


def read(file: OpenFile) -> Contents:
    contents = read_extent(file, Extent(file.path, file.start, file.size - file.start), "", file.head)
    return contents._replace(end=file.start + contents.end) if file.start else contents


def read_extent(file: OpenFile, extent: Extent, key: str, head: bytes = b"") -> Contents:
    """The array at the start of an extent, and where in that it ends. Each field of a record is a member."""
    header, offset = _read_header(file.descriptor, extent, head)
    if header.dtype.kind == "O" and not header.shape and (saved := _saved_dict(file, extent, offset, key)):
        return saved
    length = offset + math.prod(header.shape) * header.dtype.itemsize
    if header.dtype.hasobject or not (header.dtype.names or header.dtype.subdtype):
        return Contents([Member(key, _whole_array(extent, offset, header))], length)
    return Contents(list(_field_members(extent, offset, header, key)), length)


def read_plain(descriptor: int, extent: Extent) -> tuple[StridedArray, int]:
    """The array at the start of an extent, which may hold no objects, and the bytes that it takes."""
    header, offset = _read_header(descriptor, extent)
    array = _whole_array(extent, offset, header)
    return array, offset + array.size * array.dtype.itemsize


def _saved_dict(file: OpenFile, extent: Extent, offset: int, key: str) -> Contents | None:
    """NumPy saves a dict as an array of one object."""
    from probe_tui.parsers.containers.pickle_file import read_saved_dict  # few files need the unpickler

    if not (saved := read_saved_dict(file, extent, offset)):
        return None
    members = [member._replace(key=join_key(key, member.key)) for member in saved.members]
    return Contents(members, saved.end, {join_key(key, name): text for name, text in saved.settings.items()})


def _field_members(extent: Extent, offset: int, header: _Header, key: str) -> Iterator[Member]:
    for field in leaf_fields(header.dtype):
        yield array_member(join_key(key, *field.names), partial(_field_array, extent, offset, header, field))


def _whole_array(extent: Extent, offset: int, header: _Header) -> StridedArray:
    shape, dtype, strides = header
    return StridedArray(extent, shape, plain_dtype(dtype), strides, offset, swapped=not dtype.isnative)


def _field_array(extent: Extent, offset: int, header: _Header, field: Field) -> StridedArray:
    return StridedArray(
        extent,
        header.shape + field.shape,
        plain_dtype(field.dtype),
        header.strides + field.strides,
        offset + field.offset,
        swapped=not field.dtype.isnative,
    )


def _read_header(descriptor: int, extent: Extent, head: bytes = b"") -> tuple[_Header, int]:
    """The header, and where the elements start. `head` is what has been read of the extent already."""
    size = extent.size
    lead = head or extent.reader_on(descriptor)(0, min(size, 12))
    if not _MAGIC.startswith(lead[:6]):
        raise DumpError("not a .npy file")
    if size < 12:
        raise DumpError("cut short in the header")
    version = lead[6]
    if version not in _LENGTH_BYTES:
        raise DumpError(f".npy version {version} is not supported")
    start = 8 + _LENGTH_BYTES[version]
    length = int.from_bytes(lead[8:start], "little")
    if length > MAX_NPY_HEADER_BYTES:
        raise DumpError(f"the header is larger than {MAX_NPY_HEADER_BYTES:,} bytes")
    if start + length > size:
        raise DumpError("cut short in the header")
    end = start + length
    written = lead[start:end] if end <= len(lead) else extent.reader_on(descriptor)(start, length)
    return _parse_header(written, "utf-8" if version == 3 else "latin-1"), end


@lru_cache(maxsize=1024)  # a dump's thousands of files share a few shapes
def _parse_header(written: bytes, encoding: str) -> _Header:
    text = written.decode(encoding, errors="replace")
    try:
        fields = ast.literal_eval(_PYTHON2_LONG.sub("", text))
        descr, fortran_order = fields["descr"], fields["fortran_order"]
        shape = checked_sizes(fields["shape"], "shape")
        dtype = numpy_dtype("float8_e5m2") if descr in _E5M2 else descr_to_dtype(descr)
    except (SyntaxError, ValueError, TypeError, LookupError, OverflowError, RecursionError, MemoryError):
        raise DumpError("damaged .npy header") from None
    if fortran_order:
        return _Header(shape, dtype, c_strides(shape[::-1], dtype.itemsize)[::-1])
    return _Header(shape, dtype, c_strides(shape, dtype.itemsize))
