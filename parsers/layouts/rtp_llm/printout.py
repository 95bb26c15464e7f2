"""One tensor as a log prints it: rows are gathered, then placed in an array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.containers.limits import MAX_AXES, MAX_EXPANDED_BYTES
from probe_tui.parsers.layouts.rtp_llm.grammar import BadLine
from probe_tui.parsers.model.lazy import PrintedArray, Shape
from probe_tui.parsers.model.slots import Stats

_SUM_ROUNDING = 1e-4  # six printed digits, and sums that may have been taken in float32


class Row(NamedTuple):
    label: Shape  # its index on every axis but the last
    columns: Sequence[int]
    values: list[float]
    line: int


@dataclass
class Printout:
    name: str
    dialect: str
    rank: int
    source: str
    line: int
    shape: Shape | None = None
    other_shape: Shape | None = None  # where the header's axes may be in either of two orders
    layer: int | None = None  # as the header states it
    dtype: str = ""
    resolution: float = 0.0
    expects_rows: bool = True
    rows: dict[tuple[Shape, int], Row] = field(default_factory=dict)  # by label and first column
    last_row: Row | None = None
    sums: dict[Shape, tuple[float, float]] = field(default_factory=dict)
    whole_row_votes: int = 0  # rows whose sums reach beyond the printed cells, less those whose sums don't
    array: PrintedArray | None = None
    stats: Stats | None = None
    problem: str = ""

    def add_row(self, label: Shape, columns: Sequence[int], values: list[float], line: int) -> None:
        self.last_row = None
        row = Row(label, columns, values, line)
        if not any(shape and _fits(row, shape) for shape in (self.shape, self.other_shape)):
            raise BadLine
        earlier = self.rows.setdefault((label, columns[0] if columns else 0), row)
        # Some printers repeat a row. With other values, it belongs to a tensor whose header was lost.
        if earlier is not row and not np.array_equal(earlier.values, values, equal_nan=True):
            raise BadLine
        self.last_row = row

    def add_sums(self, total: float, squares: float) -> None:
        """The sums of the row added last. A negative sum of squares stands for an unknown one."""
        row = self.last_row
        if row is None or not self.shape:
            return
        self.sums[row.label] = (total, squares)
        if not row.values:
            self.whole_row_votes += 1
        elif len(row.values) != self.shape[-1] or len(set(row.columns)) != self.shape[-1]:
            self.whole_row_votes += self._vote(row.values, total, squares)

    def _vote(self, values: list[float], total: float, squares: float) -> int:
        size, own_squares = sum(map(abs, values)), sum(value * value for value in values)
        if squares < 0 or not 0 < own_squares < math.inf:
            return 0
        slack = self.resolution * (len(values) + 1 + 2 * size)
        same_total = abs(sum(values) - total) <= _SUM_ROUNDING * size + slack
        return -1 if same_total and abs(own_squares - squares) <= _SUM_ROUNDING * own_squares + slack else 1

    def close(self) -> list[int]:
        """Turn the rows into an array. Returns the lines of those that fit no place in it."""
        rows, self.rows, self.last_row = list(self.rows.values()), {}, None
        if self.shape is None or self.problem:
            return []
        if len(self.shape) > MAX_AXES or math.prod(filter(None, self.shape)) > MAX_EXPANDED_BYTES:
            self.shape, self.problem = None, "its declared shape is larger than any real tensor"
        elif rows or 0 in self.shape:
            shape = max(filter(None, (self.shape, self.other_shape)), key=lambda shape: _fit(rows, shape))
            self._place([row for row in rows if _fits(row, shape)], shape)
            return [row.line for row in rows if not _fits(row, shape)]
        elif self.expects_rows:
            self.problem = "no readable row follows its header"
        return []

    def _place(self, rows: list[Row], shape: Shape) -> None:
        # A window into a fused buffer starts at a column that depends on the number of ranks.
        start = min((min(row.columns) for row in rows if row.columns), default=0)
        start = start if self.dialect == "printf" else 0
        self.shape = (*shape[:-1], shape[-1] - start)
        numbers = {row.label: _row_number(row.label, shape) for row in rows}
        width = self.shape[-1]
        places = [numbers[row.label] * width + column - start for row in rows for column in row.columns]
        distinct, first = np.unique(np.array(places, np.int64), return_index=True)
        values = np.array([value for row in rows for value in row.values], np.float64)
        self.array = PrintedArray(self.shape, distinct, values[first], self.resolution)
        summed = sorted(label for label in self.sums if label in numbers)
        self.array.sum_rows = np.array([numbers[label] for label in summed], np.int64)
        self.array.sums = np.array([self.sums[label][0] for label in summed], np.float64)
        self.array.square_sums = np.array([self.sums[label][1] for label in summed], np.float64)
        self.sums = {}

    def drop_sums(self) -> None:
        if array := self.array:
            self.array = PrintedArray(array.shape, array.places, array.values, array.resolution)


def _fits(row: Row, shape: Shape) -> bool:
    return (
        len(row.label) == len(shape) - 1
        and all(index < length for index, length in zip(row.label, shape, strict=False))
        and (not row.columns or 0 <= min(row.columns) <= max(row.columns) < shape[-1])
    )


def _fit(rows: list[Row], shape: Shape) -> tuple[int, bool]:
    """How well an order of the axes suits the labels. Every position is printed, unlike every head."""
    labels = [row.label for row in rows if _fits(row, shape)]
    return len(labels), any(label[1:2] == (shape[1] - 1,) for label in labels if len(shape) > 2)


def _row_number(label: Shape, shape: Shape) -> int:
    number = 0
    for index, length in zip(label, shape, strict=False):
        number = number * length + index
    return number
