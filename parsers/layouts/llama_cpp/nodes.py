"""One printed tensor: the line that names it, its corner values and its sum."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, PrintedArray, Shape

MAX_HEADING_CHARS = 1024  # ggml cuts each of its three names at 64 or 128
MAX_ROWS = 1 << 16  # only the slowest axis is printed in full
_MAX_ELEMENTS = 1 << 48
_EDGE = 3  # of a longer axis, this many are printed from each end
_RESOLUTION = 5e-5  # %12.4f
_SIZES = r"[0-9]{1,15}(?:, [0-9]{1,15}){0,3}"
# The line starts with the name of the function that prints it, which has changed between builds.
_HEADING = re.compile(r"(?:^|\s)\w+: +(?P<name>\S.*?|) = \((?P<type>\w+)\) +(?P<rest>.*)")
_OF_GRAPH = re.compile(rf"(?P<op>\w+)\((?P<sources>.*)\}}\) = \{{(?P<sizes>{_SIZES})\}}")
_OF_HOOK = re.compile(rf"\.\.\. = \{{torch\.Size\(\[(?P<sizes>{_SIZES})\]\)\}}")
_SOURCE = re.compile(rf"\{{{_SIZES}\}}(?:, )?")
_DEVICE = re.compile(r"^[^#]*#|#[0-9]+$")  # a tensor that went to another device is `CUDA0#name#0`


class Heading(NamedTuple):
    name: str
    type: str
    op: str  # empty where a PyTorch hook printed it
    sources: tuple[str, ...]
    shape: Shape  # in torch's order


@dataclass
class Node:
    heading: Heading
    line: int
    rows: list[str] = field(default_factory=list)
    sums: list[str] = field(default_factory=list)
    array: PrintedArray | None = None
    total: float | None = None
    problem: str = ""

    @property
    def has_values(self) -> bool:
        """A quantised result, as of a quantised cache, is only named."""
        return self.heading.type in ("f32", "f16", "bf16", "i8", "i16", "i32", "i64")

    @property
    def is_complete(self) -> bool:
        """The sum is repeated after each index of the slowest axis."""
        return not self.has_values or len(self.sums) >= (self.heading.shape[0] if self.heading.op else 1)

    def finish(self) -> None:
        """Turns the text into numbers, or into a problem."""
        try:
            if not self.is_complete:
                raise DumpError("its values break off")
            if self.has_values:
                self.array = self._cells()
                self.total = _number(self.sums[0]) if self.sums else 0.0
        except DumpError as error:
            self.array, self.problem = None, str(error)
        self.rows = []

    def _cells(self) -> PrintedArray:
        shape = self.heading.shape
        if math.prod(filter(None, shape)) > _MAX_ELEMENTS or (self.heading.op and shape[0] > MAX_ROWS):
            raise DumpError("its shape is too large")
        places = _graph_places(shape) if self.heading.op else _hook_places(shape)
        rows = [
            [_number(cell) for cell in row.split(",") if cell.strip() not in ("", "...")] for row in self.rows
        ]
        if self.heading.op and {len(row) for row in rows} == {_EDGE}:  # builds of early 2024
            places = places[:, :_EDGE]
        if len(rows) != len(places) or any(len(row) != places.shape[1] for row in rows):
            raise DumpError("its values are garbled: they do not fit its shape")
        places, first = np.unique(places, return_index=True)
        kept = tuple(np.trim_zeros(np.array(shape[:-1]) - 1, "f") + 1) if self.heading.op else shape[:-1]
        return PrintedArray(
            (*map(int, kept), shape[-1]), places, np.array(rows, float).ravel()[first], _RESOLUTION
        )


def parse_heading(line: str) -> Heading | None:
    if " = (" not in line or len(line) > MAX_HEADING_CHARS or not (start := _HEADING.search(line)):
        return None
    rest = start["rest"].rstrip()
    if found := _OF_HOOK.fullmatch(rest):
        return Heading(start["name"], start["type"], "", (), tuple(map(int, found["sizes"].split(","))))
    if (found := _OF_GRAPH.fullmatch(rest)) and found["sizes"].count(",") == 3:
        sources = tuple(_SOURCE.split(found["sources"])[:-1])
        shape = tuple(map(int, reversed(found["sizes"].split(","))))
        return Heading(start["name"], start["type"], found["op"], sources, shape)
    return None


def source_names(heading: Heading) -> list[str]:
    """As the nodes that made them are called."""
    return [_DEVICE.sub("", name).strip() for name in heading.sources]


def _number(text: str) -> float:
    try:
        return float(text.replace("(ind)", ""))  # Windows prints -nan(ind)
    except ValueError:
        raise DumpError(f"its values are garbled: {text.strip()[:20]!r} is no number") from None


def _edges(length: int) -> Array:
    return np.arange(length) if length <= 2 * _EDGE else np.r_[:_EDGE, length - _EDGE : length]


def _graph_places(shape: Shape) -> Array:
    """A row for each printed one."""
    rows = np.arange(shape[0])
    for length in shape[1:-1]:
        rows = (rows[:, None] * length + _edges(length)).ravel()
    places: Array = rows[:, None] * shape[-1] + _edges(shape[-1])
    return places


def _hook_places(shape: Shape) -> Array:
    """Of the first sample, with all axes after the second as one. The two ends of a short row overlap."""
    width = math.prod(shape[2:])
    columns = np.r_[: min(_EDGE, width), max(width - _EDGE, 0) : width]
    places: Array = _edges(shape[1] if len(shape) > 1 else 0)[:, None] * width + columns
    return places
