"""safetensors: a length, a JSON table of tensors, then their little-endian elements."""

import json
import math
from functools import partial

from probe_tui.parsers.containers.elements import c_strides, is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.inner_extents import TranslatedExtent
from probe_tui.parsers.containers.limits import MAX_SAFETENSORS_HEADER_BYTES, checked_sizes
from probe_tui.parsers.containers.members import Contents, OpenFile, array_member, uncovered, unread_bytes
from probe_tui.parsers.containers.narrow import FLOAT4, NIBBLES
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import natural_key
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Shape

_LENGTH_BYTES = 8
_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": FLOAT4,
}


def recognises(file: OpenFile) -> bool:
    starts_table = file.head[_LENGTH_BYTES:].startswith((b'{"', b"{}"))
    return starts_table and _header_length(file) <= MAX_SAFETENSORS_HEADER_BYTES


def read(file: OpenFile) -> Contents:
    table = _read_table(file)
    metadata = table.pop("__metadata__", None)
    start = file.start + _LENGTH_BYTES + _header_length(file)
    keys = sorted(table, key=natural_key)
    members = [array_member(key, partial(_array, file, start, table[key])) for key in keys]
    if any(member.problem for member in members):  # the file fails already, and its offsets are in doubt
        return Contents(members, file.size)
    spans = [_entry(entry)[2] for entry in table.values()]
    length = max((end for _, end in spans), default=0)
    members += unread_bytes(uncovered(spans, length), "between its tensors")
    named = metadata.items() if isinstance(metadata, dict) else ()
    # `format` only says which framework saved the file.
    return Contents(members, start + length, {f"@{k}": str(text) for k, text in named if k != "format"})


def _header_length(file: OpenFile) -> int:
    return int.from_bytes(file.head[:_LENGTH_BYTES], "little")


def _read_table(file: OpenFile) -> dict[str, object]:
    length = _header_length(file)
    if file.head[_LENGTH_BYTES : _LENGTH_BYTES + 1] != b"{":
        raise DumpError("not a safetensors file")
    if length > MAX_SAFETENSORS_HEADER_BYTES:
        raise DumpError(f"the header is larger than {MAX_SAFETENSORS_HEADER_BYTES:,} bytes")
    if file.start + _LENGTH_BYTES + length > file.size:
        raise DumpError("cut short in the header")
    try:
        return dict(json.loads(file.read(file.start + _LENGTH_BYTES, length).decode()))
    except (ValueError, RecursionError):
        raise DumpError("damaged safetensors header") from None


def _entry(entry: object) -> tuple[str, Shape, tuple[int, int]]:
    """A tensor's type code, its shape, and where its bytes begin and end."""
    match entry:
        case {"dtype": str(code), "shape": shape, "data_offsets": [_, _] as offsets}:
            begin, end = checked_sizes(offsets, "offsets")
            return code, checked_sizes(shape, "shape"), (begin, end)
    raise DumpError("damaged entry in the header")


def _array(file: OpenFile, start: int, entry: object) -> StridedArray:
    code, shape, (begin, end) = _entry(entry)
    if code not in _DTYPES:
        raise DumpError(f"dtype {code} is not supported")
    dtype = numpy_dtype(_DTYPES[code])
    is_packed = _DTYPES[code] == FLOAT4
    if (end - begin) * (2 if is_packed else 1) != math.prod(shape) * dtype.itemsize:
        raise DumpError(f"shape {shape} does not match its {end - begin:,} bytes")
    extent = Extent(file.path, start + begin, max(min(end, file.size - start) - begin, 0))
    if is_packed:
        extent = TranslatedExtent.of(extent, NIBBLES)
    return StridedArray(extent, shape, dtype, c_strides(shape, dtype.itemsize), swapped=is_swapped("little"))
