"""The figures by which a tensor is judged, and the error that it hands to the calls which take it."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.table.columns import Figure
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.lazy import Array

UNLIKE = 1.0  # the error of what has no size: a checksum, an integer, a shape
NONFINITE = 1e4
_MOST = 1e3  # so that making a NaN out of any finite input is growth
# Rounding has no direction, so its slope is only a small part of its error.
SLOPE_SHARE = 0.2
_MANY = 64  # fewer elements than this can all be off one way by chance


class Levels(NamedTuple):
    """An error in the ways in which a call can take it. Each is an array by row."""

    typical: Array
    directed: Array
    row: Array
    line: Array
    anywhere: Array


def figures_of(table: Measurements) -> dict[Figure, Array]:
    """NaN where a figure is unknown. Statistics and printed cells have one error, and perhaps a slope."""
    has_rows = ~np.isnan(table.median_error)
    median, slope = np.where(has_rows, table.median_error, table.measured_error), np.abs(table.slope)
    found = {
        Figure.MEDIAN_ROW: median,
        Figure.SLOPE: np.where(table.numel >= _MANY, slope, np.nan),
    }
    if has_rows.any():
        # Most rows of a gradient can be tiny, as those of unlikely tokens are. So the whole must be off too.
        rows = np.flatnonzero(has_rows & table.gradient)
        factor = table.cosine[rows] * table.test.norm[rows] / table.scale[rows] / table.golden.norm[rows]
        for figure, whole in (
            (Figure.MEDIAN_ROW, table.measured_drift[rows]),
            (Figure.SLOPE, abs(factor - 1)),
        ):
            found[figure][rows] = np.where(whole < found[figure][rows], whole, found[figure][rows])
        found[Figure.WORST_ROW], found[Figure.WORST_LINE] = table.worst_row_error, table.line_error
        found[Figure.WORST_ELEMENT] = np.where(has_rows, table.measured_error, np.nan)
    return found


def levels_of(table: Measurements, figures: dict[Figure, Array], sizeless: Array | float = 0.0) -> Levels:
    """`sizeless` is the error of rows whose figures cannot express it, such as a NaN."""

    def level(*columns: Array) -> Array:
        largest = np.minimum(np.nan_to_num(np.fmax.reduce(columns)), _MOST)
        return np.asarray(np.maximum(largest * ~table.excused, sizeless), np.float32)

    typical = level(figures[Figure.MEDIAN_ROW], table.measured_drift)
    directed = np.maximum(typical * SLOPE_SHARE, level(np.abs(table.slope)))
    if Figure.WORST_ROW not in figures:
        return Levels(typical, directed, typical, typical, typical)
    row = np.maximum(typical, level(figures[Figure.WORST_ROW]))
    line = level(figures[Figure.WORST_LINE])
    anywhere = np.maximum(np.maximum(row, line), level(figures[Figure.WORST_ELEMENT]))
    # The rows of a gradient are not held against each other, and its small ones spread little.
    row = np.where(table.gradient, np.clip(line, typical, row), row)
    return Levels(typical, directed, row, np.maximum(row, line), anywhere)
