"""Flatten the dicts, lists, objects and modules of a pickle into members."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import MAX_ENTRIES, MAX_KEY_CHARS, MAX_NESTING
from probe_tui.parsers.containers.members import Member, array_member, join_key
from probe_tui.parsers.containers.pickled_numpy import as_bytes, bytes_array, is_numpy, numpy_array
from probe_tui.parsers.containers.pickled_objects import (
    MAPPINGS,
    NAMESPACES,
    Module,
    Named,
    as_module,
    is_configuration,
    parts_of,
    state_of,
)
from probe_tui.parsers.containers.pickled_values import INT64, as_scalar, class_name, key_text, needs_running
from probe_tui.parsers.containers.pickles import Instance, Persistent
from probe_tui.parsers.containers.torch_dtensors import DTENSOR_FIELDS, as_distributed
from probe_tui.parsers.containers.torch_tensors import (
    BARE_MAKERS,
    TENSOR_MAKERS,
    Storages,
    as_wrapper,
    tensor_array,
    tensor_attributes,
)
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, MemoryArray

_LONGEST_LIST_OF_SCALARS = 16  # a longer list of numbers is data, and better one row than many
_TYPED = "torch.jit._pickle."  # libtorch wraps lists and dicts in calls that only state their type

_Ancestors = tuple[int, ...]


def flatten(top: Any, storages: Storages) -> tuple[list[Member], dict[str, str]]:
    """The members, and the settings: the plain values that are only attached to something."""
    if isinstance(top, Instance) and top.maker in BARE_MAKERS:
        return [array_member("", partial(tensor_array, top, storages))], {}
    found = list(_Walk(storages).members("", top, ()))
    settings = {m.key: str(m.scalar) for m in found if m.attribute and m.scalar is not None}
    return [m for m in found if not m.attribute or m.scalar is None], settings


class _Walk:
    """A pickle can use one value many times over, so the work is counted and leaves are made once."""

    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._leaves: dict[int, tuple[Any, Member]] = {}  # with the value, so that its id stays its own
        self._opened: dict[int, tuple[Any, str]] = {}  # objects, and where
        self._open_objects = self._entries = self._key_chars = 0

    def members(self, key: str, value: Any, ancestors: _Ancestors) -> Iterator[Member]:
        self._count(key)
        if id(value) in ancestors:
            return
        if id(value) not in self._leaves and (leaf := self._leaf(key, value)):
            self._leaves[id(value)] = value, leaf
            self._count(
                leaf.scalar if isinstance(value, Instance) and isinstance(leaf.scalar, str) else "", 0
            )
        inside = (*ancestors, id(value))
        if id(value) in self._leaves:
            yield self._leaves[id(value)][1]._replace(key=key)
            if isinstance(value, Instance) and len(ancestors) < MAX_NESTING:
                attached = (
                    pair for pair in state_of(tensor_attributes(value)) if pair[0] not in DTENSOR_FIELDS
                )
                yield from self._attributes(key, attached, inside)
        elif len(ancestors) >= MAX_NESTING:
            yield Member(key, problem=f"nested more than {MAX_NESTING} deep")
        elif not isinstance(value, Instance):
            yield from self._entries_of(key, enumerate(value), inside)
        elif value.maker.startswith(_TYPED) and value.args:
            yield from self.members(key, value.args[0], inside)
        elif value.maker in MAPPINGS or value.maker in NAMESPACES:
            yield from self._parts(key, value, inside)
        else:
            yield from self._object(key, value, inside)

    def _count(self, text: str, entries: int = 1) -> None:
        self._entries += entries
        self._key_chars += len(text)
        if self._entries > MAX_ENTRIES or self._key_chars > MAX_KEY_CHARS:
            raise DumpError(f"more than {MAX_ENTRIES:,} entries, or keys that are too long")

    def _entries_of(self, key: str, entries: Named, inside: _Ancestors) -> Iterator[Member]:
        for name, child in entries:
            yield from self.members(join_key(key, key_text(name)), child, inside)
            if isinstance(name, Instance) and name.maker in TENSOR_MAKERS:  # as in an optimizer's state
                yield self._tensor(join_key(key, f"{key_text(name)}@key"), name)

    def _attributes(self, key: str, attributes: Named, inside: _Ancestors) -> Iterator[Member]:
        """What was set on a tensor, a dict or a module, as by `weight.scale = ...`."""
        for name, child in attributes:
            found = self.members(f"{key}@{key_text(name)}", child, inside)
            is_private = key_text(name).startswith("_")  # such as a state dict's `_metadata`
            yield from (m._replace(attribute=True) for m in found if m.scalar is None or not is_private)

    def _parts(self, key: str, value: Instance, inside: _Ancestors) -> Iterator[Member]:
        entries, attributes = parts_of(value)
        yield from self._entries_of(key, entries, inside)
        yield from self._attributes(key, attributes, inside)

    def _object(self, key: str, value: Instance, inside: _Ancestors) -> Iterator[Member]:
        """Objects refer to each other, as a scheduler does to its optimizer. That is not followed twice."""
        if self._open_objects and id(value) in self._opened:
            yield Member(key, scalar=f"same as {self._opened[id(value)][1] or 'the whole'}")
            return
        self._opened.setdefault(id(value), (value, key))
        self._open_objects += 1
        if module := as_module(value):
            yield from self._module(key, "", value, module, inside)
        elif is_configuration(value):
            yield Member(key, scalar=class_name(value.maker))
            yield from (m._replace(attribute=True) for m in self._parts(key, value, inside))
        else:
            yield from self._parts(key, as_wrapper(value) or value, inside)
        self._open_objects -= 1

    def _module(
        self, key: str, path: str, value: Instance, module: Module, inside: _Ancestors
    ) -> Iterator[Member]:
        def dotted(name: Any) -> str:
            return f"{path}.{key_text(name)}" if path else key_text(name)

        own, arrays = join_key(key, path), set()
        self._count(own)
        self._opened.setdefault(id(value), (value, own))
        yield Member(f"{own}@class", scalar=class_name(value.maker), attribute=True)
        for tensors in (module.tensors, module.unsaved):
            for member in self._entries_of(key, [(dotted(name), it) for name, it in tensors], inside):
                arrays.add(id(member.array))
                yield member if tensors is module.tensors else member._replace(attribute=True)
        for name, child in module.children:
            if id(child) not in inside and len(inside) < MAX_NESTING and (inner := as_module(child)):
                yield from self._module(key, dotted(name), child, inner, (*inside, id(child)))
            else:
                yield from self.members(join_key(key, dotted(name)), child, inside)
        # An RNN lists its weights a second time.
        found = self._attributes(own, module.attributes, inside)
        yield from (member for member in found if member.array is None or id(member.array) not in arrays)

    def _leaf(self, key: str, value: Any) -> Member | None:
        """None for a value that has parts."""
        if isinstance(value, list | tuple):
            return Member(key, MemoryArray(list_as_array(value))) if _is_long_list_of_numbers(value) else None
        if isinstance(value, Persistent):
            return Member(key, problem="a bare storage, which has no shape")
        if isinstance(value, Instance):
            if value.maker in MAPPINGS or value.maker in NAMESPACES:
                return None
            if value.maker in TENSOR_MAKERS:
                wrapper = as_wrapper(value)
                return None if wrapper and not as_distributed(wrapper) else self._tensor(key, value)
            if is_numpy(value):
                return array_member(key, lambda: numpy_array(value))
            if needs_running(value):
                return Member(key, problem=f"needs {value.maker}, and pickled code is never run")
        if (scalar := as_scalar(value)) is not None:
            return Member(key, scalar=scalar)
        if isinstance(value, Extent) or as_bytes(value) is not None:
            return array_member(key, lambda: bytes_array(value))
        return None

    def _tensor(self, key: str, value: Instance) -> Member:
        if not (distributed := as_distributed(as_wrapper(value))):
            return array_member(key, lambda: tensor_array(value, self._storages))
        for ranks in distributed.rank_tensors:  # no row, but their bytes are accounted for
            array_member(key, partial(tensor_array, ranks, self._storages))
        member = array_member(key, lambda: tensor_array(distributed.local, self._storages))
        return member._replace(placement=distributed.placement, mesh=distributed.mesh)


def _is_long_list_of_numbers(values: list[Any] | tuple[Any, ...]) -> bool:
    return len(values) > _LONGEST_LIST_OF_SCALARS and all(
        type(value) is float or (type(value) is int and value in INT64) for value in values
    )


def list_as_array(values: list[Any] | tuple[Any, ...]) -> Array:
    """Floats that all came from fp32, as by `loss.item()`, get its budget."""
    array = np.array(values)
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    return narrow if array.dtype.kind == "f" and np.array_equal(narrow, array, equal_nan=True) else array
