"""The error over a whole slice, pooled by maximum so that a single bad element stays visible."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.detail.overlay import OpenPair
from probe_tui.core.detail.plane import Plane
from probe_tui.core.detail.sweep import Cancelled, grade, never, windows
from probe_tui.parsers.model.lazy import Array

SHARES = (0.1, 0.25, 0.5, 1.0)  # of the largest error: the most that each shade stands for
# Finer than any terminal, so that a resize reads nothing again.
_FINE_COLUMNS, _FINE_CELLS = 512, 1 << 17


@dataclass(frozen=True)
class Heat:
    """A grid of cells, each of which stands for the worst of a block of elements."""

    row_starts: Array
    column_starts: Array
    level: Array
    error: Array

    @property
    def bounds(self) -> list[float]:
        peak = float(self.error.max())
        return [share * peak for share in SHARES]

    @property
    def shades(self) -> Array:
        """By size alone, whatever the level. Signs and texts have no size, and get the darkest."""
        bounds = self.bounds
        return (
            np.digitize(self.error, bounds[:-1], right=True)
            if bounds[-1]
            else self.level * 0 + len(SHARES) - 1
        )

    def shrunk(self, rows: int, columns: int) -> "Heat":
        """To at most this many cells."""
        down, across = _starts(len(self.row_starts), rows), _starts(len(self.column_starts), columns)
        level, error = (_pool(values, down, across) for values in (self.level, self.error))
        return Heat(self.row_starts[down], self.column_starts[across], level, error)

    def cell_of(self, row: int, column: int) -> tuple[int, int]:
        return _cell(self.row_starts, row), _cell(self.column_starts, column)


def measure_heat(pair: OpenPair, plane: Plane, cancelled: Cancelled = never) -> Heat:
    column_starts = _starts(plane.width, _FINE_COLUMNS)
    row_starts = _starts(plane.height, _FINE_CELLS // len(column_starts))
    shape = (len(row_starts), len(column_starts))
    heat = Heat(row_starts, column_starts, np.zeros(shape, np.uint8), np.zeros(shape))
    for window in windows(plane.window(range(plane.height), range(plane.width)), cancelled):
        rows, columns = (
            slice(0, 1) if axis is None else window[axis] for axis in (plane.row_axis, plane.column_axis)
        )
        (ys, down), (xs, across) = _overlap(row_starts, rows), _overlap(column_starts, columns)
        for pooled, values in zip((heat.level, heat.error), grade(pair, pair.read(window)), strict=True):
            block = _pool(values.reshape(rows.stop - rows.start, -1), down, across)
            pooled[ys, xs] = np.maximum(pooled[ys, xs], block)
    return heat


def _starts(length: int, cells: int) -> Array:
    cells = max(1, min(cells, length))
    return np.arange(cells) * length // cells


def _cell(starts: Array, index: int) -> int:
    return int(np.searchsorted(starts, index, side="right")) - 1


def _overlap(starts: Array, span: slice) -> tuple[slice, Array]:
    """The cells that a span of elements touches, and where in the span each begins."""
    cells = slice(_cell(starts, span.start), _cell(starts, span.stop - 1) + 1)
    return cells, np.maximum(starts[cells] - span.start, 0)


def _pool(values: Array, down: Array, across: Array) -> Array:
    return np.maximum.reduceat(np.maximum.reduceat(values, across, axis=1), down, axis=0)
