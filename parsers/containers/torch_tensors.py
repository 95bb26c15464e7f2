"""From torch's pickled description of a tensor to the bytes of its storage."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.containers.elements import is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.inner_extents import HeldExtent, TranslatedExtent, part_of
from probe_tui.parsers.containers.limits import MAX_NESTING, checked_sizes
from probe_tui.parsers.containers.narrow import FLOAT4, NIBBLES
from probe_tui.parsers.containers.pickled_numpy import as_bytes
from probe_tui.parsers.containers.pickles import Global, Instance, Persistent, load_inert
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Shape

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
BARE_MAKERS = (_V1, _V2, _V3)  # of a tensor with nothing around it or attached to it
_WRAPPERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
TENSOR_MAKERS = frozenset({*BARE_MAKERS, *_WRAPPERS, _SUBCLASS})
COUNT_BYTES = 8  # before each storage of a legacy file
_EMBEDDED_HEAD_BYTES = 512  # a storage's own pickles take about 250


def _no_storage(key: str) -> Extent:
    raise DumpError("its data lies outside the pickle")


class Storages(NamedTuple):
    """The data of one file."""

    path: str
    locate: Callable[[str], Extent] = _no_storage
    swapped: bool = False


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
    (offset,) = checked_sizes(tensor.args[1:2], "offset")
    shape, strides = checked_sizes(tensor.args[2], "shape"), checked_sizes(tensor.args[3], "strides")
    if len(shape) != len(strides):
        raise DumpError("damaged strides")
    extent, dtype, swapped = _storage(tensor.args[0], storages)
    extras = list(tensor.args[6:])
    match extras[:1] if tensor.maker == _V3 else None:
        case [Global("torch.float4_e2m1fn_x2")]:
            return _float4_pairs(extent, shape, strides, offset)
        case [*named]:
            dtype = named_dtype(extras.pop(0) if named else None)
    flags = _flags(extras[0]) if extras else []
    return StridedArray(
        extent,
        shape,
        dtype,
        tuple(stride * dtype.itemsize for stride in strides),
        offset * dtype.itemsize,
        swapped=swapped,
        conjugated="conj" in flags and dtype.kind == "c",
        negated="neg" in flags and dtype.kind != "b",
    )


def _storage(pickled: object, storages: Storages) -> tuple[Extent, np.dtype[Any], bool]:
    """Its bytes, their type, and whether they are swapped."""
    match pickled:
        case Instance("torch.storage._load_from_bytes", (Extent() as saved,)):
            return *_embedded_storage(saved), is_swapped("little")
        case Instance("torch.storage._load_from_bytes", (held,)) if data := as_bytes(held):
            return *_embedded_storage(HeldExtent(storages.path, 0, len(data), data)), is_swapped("little")
    key, dtype = storage_of(pickled)
    return storages.locate(key), dtype, storages.swapped


def _embedded_storage(saved: Extent) -> tuple[Extent, np.dtype[Any]]:
    """`pickle.dump` keeps each storage as a whole legacy file: five pickles, a count, the elements."""
    with saved.reader() as read:
        head = read(0, min(saved.size, _EMBEDDED_HEAD_BYTES))
    stream = io.BytesIO(head)
    *_, reference, _ = (load_inert(stream) for _ in range(5))
    dtype = storage_of(reference)[1]
    count = int.from_bytes(stream.read(COUNT_BYTES), "little")
    return part_of(saved, stream.tell(), count * dtype.itemsize), dtype


def _float4_pairs(extent: Extent, shape: Shape, strides: Shape, offset: int) -> StridedArray:
    """torch counts bytes along the last axis. We count numbers, as safetensors does."""
    if not shape or (shape[-1] > 1 and strides[-1] != 1):
        shape, strides = (*shape, 1), (*strides, 1)
    return StridedArray(
        TranslatedExtent.of(extent, NIBBLES),
        (*shape[:-1], 2 * shape[-1]),
        numpy_dtype(FLOAT4),
        (*(2 * stride for stride in strides[:-1]), 1),
        2 * offset,
    )


def as_wrapper(value: Instance) -> Instance | None:
    """A tensor that has no data but in its attributes, such as a DTensor, as the object that it is."""
    match value.args:
        case (Instance(args=args), *_) if value.maker in _WRAPPERS:
            pass
        case args if value.maker != _SUBCLASS:
            return None
    match args:
        case (Global("torch._utils._rebuild_wrapper_subclass"), Global(kind), _, state):
            return Instance(kind, state=state)
    return None


def tensor_attributes(value: Instance) -> Any:
    """The pickled state: what Python code has set on a tensor or a parameter, or None."""
    match value.args:
        case (_, _, _, attributes) if value.maker in (_WRAPPERS[1], _SUBCLASS):
            return attributes
    return None


def _unwrap(value: Instance) -> Instance:
    """The plain tensor inside a parameter or a subclass."""
    for _ in range(MAX_NESTING):
        if value.maker in BARE_MAKERS:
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
