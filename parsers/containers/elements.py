"""From the element types that files declare to the plain, native ones that arrays are given in."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Array, Shape


class Field(NamedTuple):
    """A leaf of a structured dtype. A plain dtype is its own only leaf."""

    names: tuple[str, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    shape: Shape = ()  # the axes that it adds, with their strides
    strides: tuple[int, ...] = ()


def c_strides(shape: Shape, itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return tuple(reversed(strides))


def leaf_fields(dtype: np.dtype[Any]) -> Iterator[Field]:
    if dtype.subdtype:
        base, shape = dtype.subdtype
        strides = c_strides(shape, base.itemsize)
        for leaf in leaf_fields(base):
            yield leaf._replace(shape=shape + leaf.shape, strides=strides + leaf.strides)
    elif dtype.names and dtype.fields:
        for name in dtype.names:
            inner, offset = dtype.fields[name][:2]
            for leaf in leaf_fields(inner):
                yield leaf._replace(names=(name, *leaf.names), offset=offset + leaf.offset)
    else:
        yield Field((), dtype)


def plain_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The native dtype, of the same size, in which stored elements are given."""
    if stored.hasobject or stored.kind not in "biufcSUVmM":
        raise DumpError("an array of Python objects, which only running its pickle could read")
    if stored.itemsize == 0:
        raise DumpError("its elements have no size")
    if issubclass(stored.type, np.void):
        # NumPy and h5py save bfloat16 as two opaque bytes. Other sizes could be any of several types.
        return numpy_dtype("bfloat16") if stored.itemsize == 2 else np.dtype(f"S{stored.itemsize}")
    if stored.kind in "mM":
        return np.dtype(np.int64)
    return np.dtype(stored.str).newbyteorder("=") if stored.metadata or not stored.isnative else stored


def is_swapped(order: str) -> bool:
    """Whether data written in "little" or "big" order must be swapped on this machine."""
    return order != sys.byteorder


def decode(values: Array, swapped: bool) -> Array:
    """Stored elements in native byte order, and safe to turn into Python values."""
    if swapped and values.dtype.itemsize == 2 and values.dtype.kind != "S":
        values = values.view(np.uint16).byteswap().view(values.dtype)  # old ml_dtypes cannot swap bfloat16
    elif swapped:
        values = values.byteswap()
    if (
        values.dtype.kind == "U"
        and np.frombuffer(values.tobytes(), np.uint32).max(initial=0) > sys.maxunicode
    ):
        raise DumpError("damaged text")
    return values
