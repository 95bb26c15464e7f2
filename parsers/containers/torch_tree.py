"""Flatten the dicts and lists of a checkpoint into members."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from probe_tui.parsers.containers.limits import MAX_ENTRIES, MAX_KEY_CHARS, MAX_NESTING
from probe_tui.parsers.containers.members import Member, array_member, join_key
from probe_tui.parsers.containers.pickled_numpy import as_bytes, is_numpy, numpy_array
from probe_tui.parsers.containers.pickles import DICT, Global, Instance
from probe_tui.parsers.containers.torch_tensors import (
    TENSOR_MAKERS,
    Storages,
    tensor_array,
    tensor_attributes,
)
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, MemoryArray
from probe_tui.parsers.model.slots import Scalar

_MAPPINGS = (DICT, "collections.OrderedDict", "collections.defaultdict", "collections.Counter")
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_LONGEST_LIST_OF_SCALARS = 16  # a longer list of numbers is data, and better one row than many
_INT64 = range(-(1 << 63), 1 << 63)


def flatten(top: Any, storages: Storages) -> Iterator[Member]:
    return _Walk(storages).members("", top, ())


class _Walk:
    """A pickle can use one value many times over, so the work is counted and leaves are made once."""

    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._leaves: dict[int, Member] = {}
        self._entries = self._key_chars = 0

    def members(self, key: str, value: Any, ancestors: tuple[int, ...]) -> Iterator[Member]:
        self._entries += 1
        self._key_chars += len(key)
        if self._entries > MAX_ENTRIES or self._key_chars > MAX_KEY_CHARS:
            raise DumpError(f"more than {MAX_ENTRIES:,} entries, or keys that are too long")
        if id(value) in ancestors:
            return
        if id(value) in self._leaves:
            yield self._leaves[id(value)]._replace(key=key)
        elif (children := _children(value)) is None:
            self._leaves[id(value)] = leaf = self._leaf(key, value)
            yield leaf
        elif len(ancestors) >= MAX_NESTING:
            yield Member(key, problem=f"nested more than {MAX_NESTING} deep")
        else:
            for name, child in children:
                yield from self.members(join_key(key, key_text(name)), child, (*ancestors, id(value)))
                if isinstance(name, Instance) and name.maker in TENSOR_MAKERS:  # as in an optimizer's state
                    yield self._leaf(join_key(key, f"{key_text(name)}@key"), name)
        if isinstance(value, Instance) and len(ancestors) < MAX_NESTING:
            for name, child in _attributes(value):
                found = self.members(f"{key}@{key_text(name)}", child, (*ancestors, id(value)))
                is_private = key_text(name).startswith("_")  # such as a state dict's `_metadata`
                yield from (m._replace(attribute=True) for m in found if m.scalar is None or not is_private)

    def _leaf(self, key: str, value: Any) -> Member:
        if isinstance(value, Instance) and value.maker in TENSOR_MAKERS:
            return array_member(key, lambda: tensor_array(value, self._storages))
        if isinstance(value, Instance) and is_numpy(value):
            return array_member(key, lambda: numpy_array(value))
        if isinstance(value, list | tuple):
            return Member(key, MemoryArray(list_as_array(value)))
        if (scalar := _scalar(value)) is not None:
            return Member(key, scalar=scalar)
        if (data := as_bytes(value)) is not None:
            return Member(key, MemoryArray(np.frombuffer(data, np.uint8)))
        if isinstance(value, Instance):
            return Member(key, problem=f"needs {value.maker}, and pickled code is never run")
        return Member(key, problem="a bare storage, which has no shape")


def _children(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The named parts of a dict or list; None for anything else."""
    match value:
        case list() | tuple():
            return None if _is_long_list_of_numbers(value) else enumerate(value)
        case Instance("collections.Counter", (Instance() as counts,)):
            return _pairs(counts)
        case Instance(maker, ([*pairs],)) if maker in _MAPPINGS:  # as Python 2 wrote an OrderedDict
            is_pairs = all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)
            return pairs if is_pairs else None
        case Instance(maker) if maker in _MAPPINGS:
            return _pairs(value)
        case Instance(maker, state=Instance() as attributes) if maker in _NAMESPACES:
            return _pairs(attributes)
    return None


def _attributes(value: Instance) -> Iterable[tuple[Any, Any]]:
    """What was set on a tensor or a dict, as by `weight.scale = ...`."""
    attributes = value.state if value.maker in _MAPPINGS else tensor_attributes(value)
    return _pairs(attributes) if isinstance(attributes, Instance) else ()


def _pairs(mapping: Instance) -> Iterable[tuple[Any, Any]]:
    return zip(mapping.items[::2], mapping.items[1::2], strict=False)


def _is_long_list_of_numbers(values: list[Any] | tuple[Any, ...]) -> bool:
    return len(values) > _LONGEST_LIST_OF_SCALARS and all(
        type(value) is float or (type(value) is int and value in _INT64) for value in values
    )


def list_as_array(values: list[Any] | tuple[Any, ...]) -> Array:
    """Floats that all came from fp32, as by `loss.item()`, get its budget."""
    array = np.array(values)
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    return narrow if array.dtype.kind == "f" and np.array_equal(narrow, array, equal_nan=True) else array


def key_text(name: Any) -> str:
    if isinstance(name, tuple) and len(name) <= _LONGEST_LIST_OF_SCALARS:
        return ",".join(key_text(None if isinstance(part, tuple) else part) for part in name)
    scalar = _scalar(name)
    return "?" if scalar is None else str(scalar)


def _scalar(value: Any) -> Scalar | None:
    """A value as a number or text, if it is that simple."""
    match value:
        case None:
            return "None"
        case int() if value not in _INT64:
            return hex(value)
        case bool() | int() | float() | str():
            return value
        case Global(name):
            return name
        case Instance("builtins.complex", (float(real), float(imaginary))):
            return str(complex(real, imaginary))
        case Instance("torch.device", (str(kind), *index)) if _are_plain(index):
            return ":".join(map(str, [kind, *index]))
        case Instance("torch.Size", ([*lengths],)) if _are_plain(lengths):
            return str(tuple(lengths))
        case Instance("builtins.set" | "builtins.frozenset", ([*elements],)) if _are_plain(elements):
            return "{" + ", ".join(sorted(map(repr, set(elements)))) + "}"
    return None


def _are_plain(values: list[Any]) -> bool:
    return all(isinstance(value, str) or (type(value) is int and value in _INT64) for value in values)
