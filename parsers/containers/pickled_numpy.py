"""NumPy arrays and scalars inside a pickle."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from probe_tui.parsers.containers.elements import c_strides, decode, plain_dtype
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.inner_extents import TextExtent
from probe_tui.parsers.containers.limits import check_expansion, checked_sizes
from probe_tui.parsers.containers.pickles import Global, Instance
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import LazyArray, MemoryArray, Shape

_TYPE_CODE = re.compile(r"[biufcSUO][0-9]{1,6}")
_JAX = "jax._src.array._reconstruct_array"


def is_numpy(value: Instance) -> bool:
    return value.maker == _JAX or (
        value.maker.startswith("numpy.")
        and value.maker.endswith(("._reconstruct", ".scalar", "._frombuffer"))
    )


def numpy_array(value: Instance) -> LazyArray:
    match value.args, value.state:
        case (_, (_, shape, dtype, fortran_order, data)) | (
            (_, _, (_, shape, dtype, fortran_order, data), _),  # JAX wraps NumPy's description
            None,
        ):
            return _array(data, dtype, checked_sizes(shape, "shape"), bool(fortran_order))
        case (data, dtype, shape, "C" | "F" as order) | (data, dtype, shape, "C" | "F" as order, None), None:
            return _array(data, dtype, checked_sizes(shape, "shape"), order == "F")
        case (data, dtype, shape, "K", axes), None:  # stored with its axes in another order
            return _array(data, dtype, checked_sizes(shape, "shape"), False, checked_sizes(axes, "axes"))
        case (dtype, data), None:
            return _array(data, dtype, (), False)
    raise DumpError("a NumPy array in a form that is not supported")


def bytes_array(value: object) -> LazyArray:
    if isinstance(value, TextExtent):  # only decoding all of it would tell its length
        value = value.text
    if isinstance(value, Extent):
        return StridedArray(value, (value.size,), np.dtype(np.uint8), (1,))
    return MemoryArray(np.frombuffer(as_bytes(value) or b"", np.uint8))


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


def _array(
    pickled_data: object, pickled_dtype: object, shape: Shape, fortran_order: bool, axes: Shape | None = None
) -> LazyArray:
    stored = _dtype(pickled_dtype)
    dtype = plain_dtype(stored)
    data = pickled_data if isinstance(pickled_data, Extent) else as_bytes(pickled_data)
    size, needed = (
        data.size if isinstance(data, Extent) else len(data or b""),
        math.prod(shape) * dtype.itemsize,
    )
    if data is None or not needed <= size <= needed * (2 if isinstance(data, TextExtent) else 1):
        raise DumpError(f"the data of a NumPy array does not match its shape {shape}")
    check_expansion(shape, dtype.itemsize, size)
    strides = (
        c_strides(shape[::-1], dtype.itemsize)[::-1] if fortran_order else c_strides(shape, dtype.itemsize)
    )
    if axes is not None:
        if sorted(axes) != list(range(len(shape))):
            raise DumpError("damaged axes")
        shape, strides = (tuple(values[axis] for axis in axes) for values in (shape, strides))
    if isinstance(data, Extent):
        return StridedArray(data, shape, dtype, strides, swapped=not stored.isnative)
    values = np.ndarray(shape, dtype, data, 0, strides) if needed else np.empty(shape, dtype)
    return MemoryArray(decode(values, not stored.isnative))


def _dtype(value: object) -> np.dtype[Any]:
    match value:
        case Instance("numpy.dtype", (str(code), *_), state=(_, "<" | ">" | "|" as order, *_)):
            if _TYPE_CODE.fullmatch(code):
                with suppress(TypeError):
                    return np.dtype("O" if code[0] == "O" else order + code)
        case Instance("numpy.dtype", (Global(name), *_)) if name.startswith(
            ("ml_dtypes.bfloat", "ml_dtypes.float")
        ):
            return numpy_dtype(name.removeprefix("ml_dtypes."))
    raise DumpError("a NumPy array whose dtype is not supported")
