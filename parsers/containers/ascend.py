"""Ascend op dumps: a length, a `DumpData` protobuf, then the bytes of one op's inputs and outputs."""

import math
import re
from functools import partial

from probe_tui.parsers.containers.elements import c_strides, is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.inner_extents import TranslatedExtent
from probe_tui.parsers.containers.limits import MAX_OP_HEADER_BYTES, checked_sizes
from probe_tui.parsers.containers.members import Contents, OpenFile, array_member, join_key
from probe_tui.parsers.containers.narrow import BITS, hifloat8_as_float32
from probe_tui.parsers.containers.protobuf import Message
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import numpy_dtype

# Only the op's type and name are the same in every run: task and stream ids and microseconds follow.
# In a converted file, a format and a dtype may follow the slot, and a parameter's name may hold dots.
FILE_NAME = re.compile(
    r"(?P<op>[A-Za-z]\w*\.[^.]+(?:(?=.*put\.[0-9].*\.npy$)(?:\.[^.]+)+?)??)"
    r"(?:\.[0-9]{1,10}){1,4}\.[0-9]{15,17}(?:\.[0-9]+)*"
    r"(?:\.(?P<slot>(?:in|out)put\.[0-9]+)(?:\.\w+){0,2}\.npy)?"
)
_TIME = re.compile(r"(?:^|_)20[0-9]{12}(?:_[0-9]+)?$")  # a graph's folder ends in a counter
_PROCESS_FOLDER = re.compile(r"\bpid[0-9]+/(?=dump_tensor_data$)")  # of msprobe's AclGraphDumper

_LENGTH_BYTES = 8
_VERSION_FIELD = re.compile(rb"\x0a\x03[0-9]\.[0-9]")
# In the order of their bytes: the field of DumpData, and the field that gives each one's size.
_TENSORS = {"input": (4, 5), "output": (3, 6)}
_SCRATCH = ((5, 3), (8, 3))  # buffers and workspaces
_DTYPE, _SHAPE = 1, 3
_UNDEFINED, _UINT1, _HIFLOAT8 = 0, 29, 33
_DTYPES = {
    1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int16", 6: "uint16", 7: "int32", 8: "int64",
    9: "uint32", 10: "uint64", 11: "bool", 12: "float64", 16: "complex64", 17: "complex128",
    18: "int8", 19: "int16", 20: "int32", 21: "uint8", 22: "uint16",  # quantised
    23: "int64",  # the handle of a resource
    27: "bfloat16", 34: "float8_e5m2", 35: "float8_e4m3fn", 36: "float8_e8m0fnu",
    _UNDEFINED: "int8", _UINT1: "uint8", _HIFLOAT8: "float32",
}  # fmt: skip
_PADDED_SCALAR_BYTES = 512  # the device's widest alignment. More bytes mean that the shape was left out


def steady_folder(folder: str, file_name: str) -> str:
    """The path of a file's folder, without the time or process id that each run has its own of."""
    if FILE_NAME.fullmatch(file_name):
        return join_key(*(_TIME.sub("", part) for part in folder.split("/")))
    return _PROCESS_FOLDER.sub("", folder)


def recognises(file: OpenFile) -> bool:
    return bool(_VERSION_FIELD.match(file.head, _LENGTH_BYTES)) and _length(file) <= MAX_OP_HEADER_BYTES


def read(file: OpenFile) -> Contents:
    header = _read_header(file)
    position = _LENGTH_BYTES + _length(file)
    members = []
    for side, (field, size_field) in _TENSORS.items():
        for index, tensor in enumerate(header.messages(field)):
            extent = Extent(file.path, position, tensor.number(size_field))
            position += extent.size
            if extent.size or tensor.number(_DTYPE):  # otherwise an optional input that was not given
                members.append(array_member(f"{side}.{index}", partial(_array, tensor, extent)))
    position += sum(part.number(size) for field, size in _SCRATCH for part in header.messages(field))
    # There is no checksum, so the total is the only proof that each tensor starts where it seems to.
    if position != file.size:
        fault = "cut short" if position > file.size else "damaged"
        raise DumpError(f"{fault}: the header describes {position:,} bytes, but the file has {file.size:,}")
    return Contents(members, position)


def _length(file: OpenFile) -> int:
    return int.from_bytes(file.head[:_LENGTH_BYTES], "little")


def _read_header(file: OpenFile) -> Message:
    if _length(file) > MAX_OP_HEADER_BYTES:
        raise DumpError(f"not an Ascend op file, or its header is over {MAX_OP_HEADER_BYTES >> 20} MB")
    if _LENGTH_BYTES + _length(file) > file.size:
        raise DumpError("cut short in the header")
    return Message(file.read(_LENGTH_BYTES, _length(file)))


def _array(tensor: Message, extent: Extent) -> StridedArray:
    code = tensor.number(_DTYPE)
    if code not in _DTYPES:
        raise DumpError(f"Ascend dtype {code} is not supported")
    dtype = numpy_dtype(_DTYPES[code])
    shape = checked_sizes(tensor.message(_SHAPE).numbers(1), "shape")
    stored_bytes = 1 if code == _HIFLOAT8 else dtype.itemsize
    if code == _UNDEFINED or (not shape and extent.size > _PADDED_SCALAR_BYTES):
        shape = (extent.size // stored_bytes,)
    elif code == _UINT1 and extent.size >= math.prod(shape):  # then the shape counts bytes
        shape = (8 * math.prod(shape),)
    # The device rounds sizes up, and what lies behind the last element is leftover memory.
    if extent.size * (8 if code == _UINT1 else 1) < math.prod(shape) * stored_bytes:
        raise DumpError(f"shape {shape} does not match its {extent.size:,} bytes")
    strides = c_strides(shape, dtype.itemsize)
    if code in (_UINT1, _HIFLOAT8):
        table = BITS if code == _UINT1 else hifloat8_as_float32()
        return StridedArray(TranslatedExtent.of(extent, table), shape, dtype, strides)
    return StridedArray(extent, shape, dtype, strides, swapped=is_swapped("little"))
