"""Finds the tensors and plain values in the nested JSON of entries."""

import json
from dataclasses import replace
from functools import lru_cache
from operator import add
from typing import Any

import numpy as np

from probe_tui.parsers.layouts.msprobe.index import Index
from probe_tui.parsers.layouts.msprobe.tensors import TensorFolder
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.ops import PLATFORM_EXCUSE
from probe_tui.parsers.model.slots import Role, Scalar, Slots

MAX_NESTING = 64  # msprobe itself stops at 50
_IN_CPU_CACHE = 500  # entries of tensors
# MindSpore's parameter names, and PyTorch's for the same thing.
_PARAMETER_ALIASES = {"gamma": "weight", "beta": "bias", "embedding_table": "weight"}
_PLATFORM_TYPES = ("dtype", "device", "memory_format", "layout", "ProcessGroup")


class Position(dict[int | str, "Position"]):
    """Where a value stands in an entry, such as `input.0`. Indexing it gives a position inside it.

    The same few recur in every entry, so their names are made only once.
    """

    def __init__(
        self, known: list["Position"], name: str, key: str, role: Role, of_parameters: bool = False
    ) -> None:
        self.number, self.name, self.key, self.role = len(known), name, key, role
        self._known, self._of_parameters = known, of_parameters
        known.append(self)

    def __missing__(self, part: int | str) -> "Position":
        key = _PARAMETER_ALIASES.get(str(part), part) if self._of_parameters else part
        key = f"{self.key}.{key}" if self.key or not self._of_parameters else str(key)
        inner = self[part] = Position(self._known, f"{self.name}.{part}", key, self.role)
        return inner


class SlotFinder:
    """Collects those of an index's forms, in order. Each becomes a slot of every entry with its form."""

    def __init__(self, index: Index, folder: TensorFolder) -> None:
        self._index, self._folder = index, folder
        self._ends = [0]
        self.known_positions: list[Position] = []
        self.positions: list[int] = []  # by value
        self.tensors: list[dict[str, Any]] = []  # those that the index has not yet been told of
        self.scalars: dict[int, Scalar] = {}
        self.excuses: dict[int, str] = {}
        self.problems: dict[int, str] = {}

    def position(self, name: str, key: str, role: Role, of_parameters: bool = False) -> Position:
        """`name` is what follows the call's name."""
        return Position(self.known_positions, name, key, role, of_parameters)

    def add(self, value: Any, position: Position, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            self.add_problem(position, f"nested more than {MAX_NESTING} deep")
        elif type(value) is list:
            for index, item in enumerate(value):
                if type(item) is dict and "shape" in item and type(item.get("type")) is str:  # saves a call
                    self.positions.append(position[index].number)
                    self.tensors.append(item)
                elif item is not None:
                    self.add(item, position[index], depth + 1)
        elif type(value) is not dict:
            if value is not None:
                self._add_scalar(position, "", value)
        elif type(value.get("type")) is not str:
            for field, item in value.items():
                self.add(item, position[field], depth + 1)
        elif "shape" in value:
            self.positions.append(position.number)
            self.tensors.append(value)
        else:
            content = value["value"] if "value" in value else {k: v for k, v in value.items() if k != "type"}
            self._add_scalar(position, value["type"], content)

    def add_problem(self, position: Position, problem: str) -> None:
        self.problems[len(self.positions)] = problem
        self.positions.append(position.number)

    def _add_scalar(self, position: Position, type_name: str, content: Any) -> None:
        slot = len(self.positions)
        self.positions.append(position.number)
        is_plain = type(content) in (bool, int, float, str)
        self.scalars[slot] = content if is_plain else json.dumps(content, ensure_ascii=False)
        if type_name.endswith(_PLATFORM_TYPES):
            self.excuses[slot] = PLATFORM_EXCUSE

    def end_form(self) -> None:
        self._ends.append(len(self.positions))
        if len(self.tensors) > _IN_CPU_CACHE:
            self._note_tensors()

    def _note_tensors(self) -> None:
        self._index.note_tensors(self.tensors)
        self.tensors.clear()

    def slots(self, entry_names: Coded[str], form: Array) -> Slots:
        """`form` is that of each entry, as they were ended. An entry is a call. Categories are left out."""
        self._note_tensors()
        ends = np.array(self._ends)
        sizes = np.diff(ends)[form]
        call = np.repeat(np.arange(len(form), dtype=np.int32), sizes)
        value = np.arange(len(call)) + np.repeat(ends[form + 1] - np.cumsum(sizes), sizes)

        count, known = len(self.positions), self.known_positions
        holds_tensor = np.ones(count, bool)
        holds_tensor[[*self.scalars, *self.problems]] = False
        is_tensor, rows = holds_tensor[value], np.full(len(call), -1)
        noted = (np.cumsum(holds_tensor) - 1)[value[is_tensor]]
        rows[is_tensor] = self._index.tensor_rows(call[is_tensor], noted)
        slots = self._index.tensors.slots(self._folder).take(rows)

        at = np.array(self.positions, np.int32)[value]
        scalar = Coded.sparse(self.scalars, count, None).take(value)
        role = np.array([position.role for position in known], np.uint8)[at]
        role[scalar.is_set & (role == Role.INPUT)] = Role.ARGUMENT
        index_source = Coded.repeated(self._folder.index_source, len(call), "")
        return replace(
            slots,
            name=_names(entry_names, call.tobytes(), tuple(it.name for it in known), at.tobytes()),
            call=call,
            key=Coded.of([position.key for position in known], None).take(at),
            source=slots.source.where(slots.source.is_set, index_source),
            role=role,
            scalar=scalar,
            excuse=Coded.sparse(self.excuses, count, "").take(value),
            problem=slots.problem.where(is_tensor, Coded.sparse(self.problems, count, "").take(value)),
        )


@lru_cache(maxsize=1)  # as the calls are
def _names(call_names: Coded[str], calls: bytes, endings: tuple[str, ...], positions: bytes) -> Coded[str]:
    """Each slot's call and position come as the bytes of int32, which have a hash."""
    starts = call_names.take(np.frombuffer(calls, np.int32)).tolist()
    ends = map(endings.__getitem__, np.frombuffer(positions, np.int32).tolist())
    return Coded.listed(list(map(add, starts, ends)), "")
