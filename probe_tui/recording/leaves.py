"""Takes a caller's nested values apart into named NumPy arrays and plain values. It imports no framework."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.containers.elements import plain_dtype
from probe_tui.parsers.containers.limits import MAX_NESTING
from probe_tui.parsers.containers.members import join_key
from probe_tui.parsers.containers.torch_tree import list_as_array
from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Scalar

_INT64 = range(-(1 << 63), 1 << 63)


class Opaque(NamedTuple):
    """An object that is no array, such as a model's cache. It becomes an unchecked row."""

    kind: str


Leaf = Array | Scalar | Opaque


def take_apart(value: Any, key: str = "", around: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each innermost value in order, under the name that it would have in a file of `torch.save`."""
    parts = _parts(value)
    if parts is None:
        yield key, value
    elif id(value) in around or len(around) >= MAX_NESTING:
        raise ProbeError(f"{key} contains itself, or is nested more than {MAX_NESTING} deep")
    else:
        for name, part in parts:
            text = ",".join(map(str, name)) if isinstance(name, tuple) else str(name)
            yield from take_apart(part, join_key(key, text), (*around, id(value)))


def _parts(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple) or (isinstance(value, list) and _shape_of_numbers(value) is None):
        return enumerate(value)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return ((name, value[name]) for name in value.dtype.names)
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not hasattr(value, "__array__"):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return None


def _shape_of_numbers(values: list[Any], depth: int = 0) -> tuple[int, ...] | None:
    """The shape of the array whose `tolist()` this could be."""
    if values and all(isinstance(v, float) or (isinstance(v, int) and int(v) in _INT64) for v in values):
        return (len(values),)
    if not values or depth >= MAX_NESTING or not all(isinstance(v, list) for v in values):
        return None
    first = _shape_of_numbers(values[0], depth + 1)
    is_even = first and all(_shape_of_numbers(row, depth + 1) == first for row in values[1:])
    return (len(values), *first) if first and is_even else None


def as_leaf(name: str, value: Any) -> Leaf:
    """An array is in native byte order, and may share the caller's memory."""
    if isinstance(value, list | complex) or hasattr(type(value), "__array__") or _has_buffer(value):
        try:
            return _as_array(value)
        except MemoryError:
            raise
        except Exception as error:  # another library's code, which refuses in its own way
            problem = f"the values of this {type(value).__name__} cannot be read ({describe(error)})"
            raise ProbeError(f"{name}: {problem}") from error
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if int(value) in _INT64 else hex(value)
    if isinstance(value, float):
        return float(value)
    if value is None or isinstance(value, str):
        return as_text(value)
    return Opaque(type(value).__name__)


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def _as_array(value: Any) -> Array:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        from probe_tui.recording.tensors import as_array

        return as_array(value)
    if isinstance(value, list):
        return list_as_array(value)
    array = np.asarray(memoryview(value) if type(value) is bytes else value)
    if array.dtype.hasobject:
        raise ProbeError("it holds Python objects")
    if array.dtype.type.__module__ != "numpy":  # one of ml_dtypes
        return array.view(numpy_dtype(array.dtype.name))
    return array.astype(array.dtype.newbyteorder("="), copy=False).view(plain_dtype(array.dtype))


def as_text(value: object) -> str:
    """Without the lone surrogates that no file can hold."""
    return str(value).encode(errors="backslashreplace").decode()
