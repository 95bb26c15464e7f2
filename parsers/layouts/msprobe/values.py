"""Turns the nested values of one entry into records, a tensor or a scalar each."""

import json
import math
from operator import itemgetter
from typing import Any

from probe_tui.parsers.containers import StoredArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import check_relative
from probe_tui.parsers.model.dtypes import canonical_name
from probe_tui.parsers.model.slots import HAS_NAN, Role, Slot, Stats, nonfinite_bits

TENSOR_FOLDER = "dump_tensor_data"
MAX_NESTING = 64  # msprobe itself stops at 50
# MindSpore's parameter names, and PyTorch's for the same thing.
_PARAMETER_ALIASES = {"gamma": "weight", "beta": "bias", "embedding_table": "weight"}
_NAMES = ("Min", "Max", "Mean", "Norm")
_FIGURES = itemgetter(*_NAMES)
_PLATFORM_TYPES = ("dtype", "device", "memory_format", "layout", "ProcessGroup")


def parameter_key(name: str) -> str:
    return _PARAMETER_ALIASES.get(name, name)


class ValueReader:
    """Appends to `records`. Set `call`, `category` and `gradient` before each entry."""

    def __init__(self, records: list[Slot], folder: str, prefix: str, index_name: str) -> None:
        self.records = records
        self.call = -1
        self.category = ""
        self.gradient = False
        self._tensor_folder = f"{folder}/{TENSOR_FOLDER}/"
        self._tensor_source = f"{prefix}{TENSOR_FOLDER}/"
        self._index_source = prefix + index_name
        self._shared: dict[Any, Any] = {}  # equal keys and shapes recur by the thousand

    def add(self, value: Any, name: str, key: str, role: Role, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            self._record(name, key, role).problem = f"nested more than {MAX_NESTING} deep"
        elif type(value) is list:
            for index, item in enumerate(value):
                if type(item) is dict and "shape" in item and type(item.get("type")) is str:  # saves a call
                    self._add_tensor(item, f"{name}.{index}", f"{key}.{index}", role)
                elif item is not None:
                    self.add(item, f"{name}.{index}", f"{key}.{index}", role, depth + 1)
        elif type(value) is not dict:
            if value is not None:
                self._fill_scalar(self._record(name, key, role), "", value)
        elif type(value.get("type")) is not str:
            for field, item in value.items():
                self.add(item, f"{name}.{field}", f"{key}.{field}", role, depth + 1)
        elif "shape" in value:
            self._add_tensor(value, name, key, role)
        else:
            content = value["value"] if "value" in value else {k: v for k, v in value.items() if k != "type"}
            self._fill_scalar(self._record(name, key, role), value["type"], content)

    def add_problem(self, name: str, problem: str) -> None:
        self._record(name, "", Role.NONE).problem = problem

    def _record(self, name: str, key: str, role: Role) -> Slot:
        key = self._shared.setdefault(key, key)
        record = Slot(name, self.category, self._index_source, key, None, "", self.call, role, self.gradient)
        self.records.append(record)
        return record

    def _add_tensor(self, leaf: dict[str, Any], name: str, key: str, role: Role) -> None:
        record = self._record(name, key, role)
        try:
            record.shape = self._shared.get(shape := tuple(leaf["shape"])) or self._new_shape(shape)
            record.dtype = canonical_name(leaf.get("dtype") or "")
            record.stats = _statistics(leaf)
            if "md5" in leaf:
                record.checksum = str(leaf["md5"] or "")
            # Some releases write -1 for "not saved".
            if "data_name" in leaf and (data_name := leaf["data_name"]) and data_name != "-1":
                record.array = StoredArray(self._tensor_folder + check_relative(data_name))
                record.source = self._tensor_source + data_name
        except DumpError as error:
            record.problem = str(error)
        except (TypeError, ValueError, AttributeError, OverflowError):
            record.problem = "its entry is not a tensor's as msprobe writes it"

    def _new_shape(self, shape: tuple[Any, ...]) -> tuple[int, ...]:
        if not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
            raise DumpError(f"{list(shape)} is no shape")
        self._shared[shape] = shape
        return shape

    def _fill_scalar(self, record: Slot, type_name: str, content: Any) -> None:
        if record.role == Role.INPUT:
            record.role = Role.ARGUMENT
        if not isinstance(content, bool | int | float | str):
            content = json.dumps(content, ensure_ascii=False)
        record.scalar = content
        if type_name.endswith(_PLATFORM_TYPES):
            record.excuse = "a port may use another dtype, device or layout"


def _statistics(leaf: dict[str, Any]) -> Stats | None:
    try:
        low, high, mean, norm = _FIGURES(leaf)
        if math.isfinite(high - low + mean + norm):  # the usual case, without a Python call
            return tuple.__new__(Stats, (low, high, mean, norm, 0, math.nan, math.nan, math.nan))
    except (KeyError, TypeError):
        pass
    low, high, mean, norm = (None if (value := leaf.get(name)) is None else float(value) for name in _NAMES)
    if low is None or high is None:
        return Stats(nonfinite=HAS_NAN) if leaf.get("is_nan") else None
    mean, norm = (math.nan if value is None else value for value in (mean, norm))
    return Stats(low, high, mean, norm, nonfinite_bits(low, high))
