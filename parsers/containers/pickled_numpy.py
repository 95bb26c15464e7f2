"""NumPy arrays and scalars inside a pickle, such as the random state in a checkpoint."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from probe_tui.parsers.containers.elements import decode, plain_dtype
from probe_tui.parsers.containers.limits import check_expansion, checked_sizes
from probe_tui.parsers.containers.pickles import Instance
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import MemoryArray, Shape

_TYPE_CODE = re.compile(r"[biufcSUO][0-9]{1,6}")


def is_numpy(value: Instance) -> bool:
    return value.maker.startswith("numpy.") and value.maker.endswith(
        ("._reconstruct", ".scalar", "._frombuffer")
    )


def numpy_array(value: Instance) -> MemoryArray:
    match value.args, value.state:
        case _, (_, shape, dtype, fortran_order, data):
            return _array(data, dtype, checked_sizes(shape, "shape"), bool(fortran_order))
        case (data, dtype, shape, "C" | "F" as order), None:
            return _array(data, dtype, checked_sizes(shape, "shape"), order == "F")
        case (dtype, data), None:
            return _array(data, dtype, (), False)
    raise DumpError("a NumPy array in a form that is not supported")


def as_bytes(value: object) -> bytes | None:
    """Bytes in any of the ways that pickle protocols write them."""
    match value:
        case bytes() | bytearray():
            return bytes(value)
        case str(text) | Instance("_codecs.encode", (str(text), "latin1")):
            return text.encode("latin-1", errors="replace")
        case Instance("builtins.bytes", ()):
            return b""
    return None


def _array(pickled_data: object, pickled_dtype: object, shape: Shape, fortran_order: bool) -> MemoryArray:
    stored = _dtype(pickled_dtype)
    dtype, data = plain_dtype(stored), as_bytes(pickled_data)
    if data is None or len(data) != math.prod(shape) * dtype.itemsize:
        raise DumpError(f"the data of a NumPy array does not match its shape {shape}")
    check_expansion(shape, dtype.itemsize, len(data))
    values = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    return MemoryArray(decode(values, not stored.isnative))


def _dtype(value: object) -> np.dtype[Any]:
    match value:
        case Instance("numpy.dtype", (str(code), *_), state=(_, "<" | ">" | "|" as order, *_)):
            if _TYPE_CODE.fullmatch(code):
                with suppress(TypeError):
                    return np.dtype("O" if code[0] == "O" else order + code)
    raise DumpError("a NumPy array whose dtype is not supported")
