"""Turns arguments and results into the trace's JSON values."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probe_tui.recording.tensors import TensorTable, dtype_name, json_float

_MAX_DEPTH = 16


class Encoder:
    """Stores the tensors that it meets, and lists them by their path, such as `input.0`."""

    def __init__(self, table: TensorTable) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._table = table
        self._enclosing: list[int] = []

    def encode(self, value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            self.tensors[path] = value
            return {"tensor": self._table.add(value)}
        if isinstance(value, np.ndarray) and (tensor := _from_numpy(value)) is not None:
            return {"tensor": self._table.add(tensor)}
        if id(value) in self._enclosing or len(self._enclosing) >= _MAX_DEPTH:
            return {"object": type(value).__name__}
        self._enclosing.append(id(value))
        try:
            if isinstance(value, list | tuple):
                items = [self.encode(item, f"{path}.{index}") for index, item in enumerate(value)]
                return items if isinstance(value, list) else {"tuple": items}
            if isinstance(value, slice):
                return {"slice": self.encode([value.start, value.stop, value.step], path)}
            if isinstance(value, Mapping):
                return {"dict": self.encode_fields(value, path)}
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
                return {"dict": self.encode_fields(fields, path)}
            return _plain(value)
        finally:
            self._enclosing.pop()

    def encode_fields(self, fields: Mapping[Any, Any], path: str) -> dict[str, Any]:
        return {str(name): self.encode(item, f"{path}.{name}") for name, item in fields.items()}


def _from_numpy(array: np.ndarray[Any, Any]) -> Tensor | None:
    try:
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    except TypeError:  # strings, objects and other dtypes that torch lacks
        return None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Enum):
        return {"symbol": f"{type(value).__name__}.{value.name}"}
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return json_float(value)
    if isinstance(value, complex):
        return {"complex": [json_float(value.real), json_float(value.imag)]}
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, torch.memory_format | torch.layout) or value is Ellipsis:
        return {"symbol": str(value)}
    return {"object": type(value).__name__}
