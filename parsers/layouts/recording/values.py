"""The trace's tensors and values, none of which is trusted."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.containers.elements import c_strides
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import MAX_NESTING, checked_sizes
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import LazyArray, MemoryArray, Shape
from probe_tui.parsers.model.ops import PLATFORM_EXCUSE
from probe_tui.parsers.model.slots import Slot, Stats, nonfinite_bits

# What JSON of the wrong form raises when it is taken apart.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


class Tensor(NamedTuple):
    shape: Shape | None = None
    dtype: str = ""
    array: LazyArray | None = None
    stats: Stats | None = None
    problem: str = ""
    placement: str = ""
    mesh: Shape | None = None


class Tensors:
    def __init__(self, entries: Any, segments: dict[str, Extent]) -> None:
        self._entries = entries
        self._segments = segments
        self._known: dict[int, Tensor] = {}

    def get(self, number: Any) -> Tensor:
        try:
            if number not in self._known:
                entry = item_at(self._entries, number)
                self._known[number] = self._read(entry)._replace(**_placement(entry))
            return self._known[number]
        except DumpError as error:
            return Tensor(problem=file_problem(error))
        except MALFORMED:
            return Tensor(problem="its entry in the trace is damaged")

    def _read(self, entry: dict[str, Any]) -> Tensor:
        shape, name = checked_sizes(entry["shape"], "shape"), text(entry["dtype"])
        if "statistics" in entry:
            low, high, mean, norm = map(number, entry["statistics"])
            return Tensor(shape, name, stats=Stats(low, high, mean, norm, nonfinite_bits(low, high)))
        if "at" not in entry:
            return Tensor(shape, name)
        dtype = numpy_dtype(name) if name.replace("_", "").isalnum() else None
        if dtype is None or not name.startswith(("bool", "int", "uint", "float", "bfloat", "complex")):
            raise DumpError(f"dtype {name} is not supported")
        if not math.prod(shape):
            return Tensor(shape, name, MemoryArray(np.empty(shape, dtype)))
        segment, offset = checked_sizes(entry["at"], "offset")
        if (extent := self._segments.get(str(segment))) is None:
            raise DumpError(f"segment {segment} is missing, or is not stored in one plain piece")
        return Tensor(
            shape, name, StridedArray(extent, shape, dtype, c_strides(shape, dtype.itemsize), offset)
        )


def _placement(entry: dict[str, Any]) -> dict[str, Any]:
    if "placements" not in entry:
        return {}
    return {
        "placement": ",".join(map(text, entry["placements"])),
        "mesh": checked_sizes(entry["mesh"], "mesh"),
    }


def fill_slot(slot: Slot, tag: str, content: Any, tensors: Tensors) -> None:
    """With one of the `leaves`."""
    if tag == "tensor":
        slot.shape, slot.dtype, slot.array, slot.stats, slot.problem, slot.placement, slot.mesh = tensors.get(
            content
        )
        slot.tensor = -1 if slot.problem else content
    elif tag == "object":
        slot.excuse = f"only its type was recorded: {text(content)}"
    elif tag == "float":
        slot.scalar = float(content)
    elif tag == "complex":
        slot.scalar = str(complex(*map(number, content)))
    elif tag == "dtype":
        slot.scalar = f"torch.{text(content)}"
    else:
        slot.scalar = content if isinstance(content, bool | int | float) else text(str(content))
    if tag in ("dtype", "device") or (tag == "symbol" and str(content).startswith("torch.")):
        slot.excuse = PLATFORM_EXCUSE


def item_at(items: Any, index: Any) -> Any:
    if type(index) is not int or index < 0:
        raise IndexError(index)
    return items[index]


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def number(value: Any) -> float:
    return float(value["float"] if isinstance(value, dict) else value)


def tagged(value: Any) -> tuple[str, Any]:
    """A value's kind and content."""
    if isinstance(value, dict):
        [(tag, content)] = value.items()
        return tag, content
    return "list" if isinstance(value, list) else "plain", value


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    """The path, kind and content of whatever holds no further values."""
    if depth > MAX_NESTING:
        raise ValueError(depth)
    tag, content = tagged(value)
    if tag in ("list", "tuple", "slice", "dict"):
        for name, item in content.items() if tag == "dict" else enumerate(content):
            yield from leaves(item, f"{path}.{text(str(name))}", depth + 1)
    elif content is not None:
        yield path, tag, content
