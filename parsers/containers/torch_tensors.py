"""From torch's pickled description of a tensor to the bytes of its storage."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import MAX_NESTING, checked_sizes
from probe_tui.parsers.containers.pickles import Global, Instance, Persistent
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import numpy_dtype

_STORAGE_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
    "UntypedStorage": "uint8",
    # Quantised tensors are not read, but a legacy file's later storages lie behind theirs.
    "QInt8Storage": "int8",
    "QUInt8Storage": "uint8",
    "QInt32Storage": "int32",
}
_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_DTYPES = {*_STORAGE_DTYPES.values(), "uint16", "uint32", "uint64", *(f"float8_{kind}" for kind in _FLOAT8)}

_V1, _V2, _V3 = (f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3"))
_WRAPPERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
TENSOR_MAKERS = frozenset({_V1, _V2, _V3, *_WRAPPERS, _SUBCLASS})


class Storages(NamedTuple):
    """The data of one file."""

    locate: Callable[[str], Extent]
    swapped: bool


def storage_of(reference: object) -> tuple[str, np.dtype[Any]]:
    """The key and element type of the storage that a persistent id names."""
    match reference:
        case Persistent(
            ("storage", Global(kind), str(key), _, _) | ("storage", Global(kind), str(key), _, _, None)
        ):
            name = kind.rpartition(".")[2]
            if name not in _STORAGE_DTYPES:
                raise DumpError(f"{kind} is not supported")
            return key, numpy_dtype(_STORAGE_DTYPES[name])
    raise DumpError("damaged reference to a storage")


def tensor_array(value: Instance, storages: Storages) -> StridedArray:
    tensor = _unwrap(value)
    if len(tensor.args) < 4:
        raise DumpError("damaged description of a tensor")
    key, dtype = storage_of(tensor.args[0])
    (offset,) = checked_sizes(tensor.args[1:2], "offset")
    shape, strides = checked_sizes(tensor.args[2], "shape"), checked_sizes(tensor.args[3], "strides")
    if len(shape) != len(strides):
        raise DumpError("damaged strides")
    extras = list(tensor.args[6:])
    if tensor.maker == _V3:
        dtype = named_dtype(extras.pop(0) if extras else None)
    flags = _flags(extras[0]) if extras else []
    return StridedArray(
        storages.locate(key),
        shape,
        dtype,
        tuple(stride * dtype.itemsize for stride in strides),
        offset * dtype.itemsize,
        swapped=storages.swapped,
        conjugated="conj" in flags and dtype.kind == "c",
        negated="neg" in flags and dtype.kind != "b",
    )


def tensor_attributes(value: Instance) -> Any:
    """The pickled dict of what Python code has set on a tensor or a parameter, or None."""
    match value.args:
        case (_, _, _, (attributes, _) | attributes) if value.maker in (_WRAPPERS[1], _SUBCLASS):
            return attributes  # beside those of `__slots__`, if its class has any
    return None


def _unwrap(value: Instance) -> Instance:
    """The plain tensor inside a parameter or a subclass."""
    for _ in range(MAX_NESTING):
        if value.maker in (_V1, _V2, _V3):
            return value
        match value.args:
            case (Instance() as inner, *_) if value.maker in _WRAPPERS:
                value = inner
            case (Global(maker), _, tuple(args), _) if value.maker == _SUBCLASS:
                value = Instance(maker, args)
            case _:
                break
    raise DumpError(f"a tensor made by {value.maker} is not supported")


def named_dtype(value: object) -> np.dtype[Any]:
    if not isinstance(value, Global):
        raise DumpError("damaged description of a tensor")
    name = value.name.removeprefix("torch.")
    if name not in _DTYPES:
        raise DumpError(f"dtype {name} is not supported")
    return numpy_dtype(name)


def _flags(metadata: object) -> list[object]:
    items = metadata.items if isinstance(metadata, Instance) else []
    return [flag for flag, is_set in zip(items[::2], items[1::2], strict=False) if is_set]
