"""The trend view: a line a tensor, a column a step."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.query.sizes import sizes_of
from probe_tui.core.table.columns import Evidence
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

EQUAL_SIGNS = 0.99995  # a similarity that reads as 1
SUMMARY = "summary"  # in the category of that name, so that no parameter can collide with it


class Series(NamedTuple):
    rank: int | None
    category: str
    name: str
    figure: str  # similarity, error, or for one run norm, max or value
    steps: Array
    values: Array
    rows: Array  # empty for a summary
    curves: dict[str, Array]  # what is plotted: the values, or for a loss both sides' own
    axis: str = "step"  # what `steps` counts


class Trend:
    """Groups rows by rank, category and name. A series is worked out only when it is asked for."""

    def __init__(self, table: Table, rows: Array) -> None:
        self._table = table
        self.steps: Array = np.unique(table.step[rows])
        keys = [column[rows] for column in _series_keys(table)]
        order = np.lexsort([table.step[rows], *keys])
        changes = np.logical_or.reduce([key[order][1:] != key[order][:-1] for key in keys])
        starts = np.flatnonzero(np.concatenate([[True], changes])) if len(rows) else np.arange(0)
        self._rows = rows[order]
        # Lines keep the order in which their first rows came.
        by_arrival = np.argsort(np.minimum.reduceat(order, starts)) if len(rows) else starts
        self._spans = np.stack([starts, np.append(starts[1:], len(rows))[: len(starts)]], axis=1)[by_arrival]
        self._signs = rows[(table.evidence[rows] == Evidence.SIGNS) & ~np.isnan(table.similarity[rows])]
        self._summary_ranks = np.unique(table.rank[self._signs]).tolist()

    def __len__(self) -> int:
        return len(self._spans) + len(self._summary_ranks)

    def __getitem__(self, index: int) -> Series:
        if index >= len(self._spans):
            return self._summary(self._summary_ranks[index - len(self._spans)])
        return _series(self._table, self._rows[slice(*self._spans[index])])

    def index_of(self, row: int) -> int | None:
        places = np.flatnonzero(self._rows == row)
        if not len(places):
            return None
        return int(np.argmax((self._spans[:, 0] <= places[0]) & (places[0] < self._spans[:, 1])))

    def _summary(self, rank: int) -> Series:
        """Equal signs over all elements of a rank, so that a large parameter counts for more."""
        table = self._table
        rows = self._signs[table.rank[self._signs] == rank]
        steps, step_of = np.unique(table.step[rows], return_inverse=True)
        sizes = table.numel[rows]
        values = np.bincount(step_of, np.rint(table.similarity[rows] * sizes)) / np.bincount(step_of, sizes)
        curves = {"similarity": values}
        return Series(
            rank if rank >= 0 else None, SUMMARY, SUMMARY, "similarity", steps, values, rows[:0], curves
        )


def _series_keys(table: Table) -> tuple[Array, ...]:
    return table.name.codes, table.category.codes, table.rank


def series_of(table: Table, row: int) -> Series:
    """Over the steps; or over the layers, if only one step holds the tensor."""
    from probe_tui.core.query.layers import across_layers

    rows = np.flatnonzero(np.logical_and.reduce([column == column[row] for column in _series_keys(table)]))
    if len(rows) == 1 and len((layers := across_layers(table, row))[1]) > 1:
        series = _series(table, layers[1])._replace(steps=layers[0], name=table.name[row], axis="layer")
        sizes = sizes_of(table, series.rows)  # as the table of calls and the maps give them
        return series._replace(values=sizes, curves={"error": sizes}) if "error" in series.curves else series
    return _series(table, rows[np.argsort(table.step[rows], kind="stable")])


def _series(table: Table, rows: Array) -> Series:
    first = int(rows[0])
    is_number = bool((table.numel[rows] == 1).all()) and not np.isnan(table.golden.max[rows]).all()
    is_number |= table.setup.has_curves
    if len(table.sides) == 1:
        figure = "value" if is_number else "max" if np.isnan(table.golden.norm[rows]).all() else "norm"
        values = (table.golden.norm if figure == "norm" else table.golden.max)[rows]
    elif np.isnan(table.error[rows]).all():  # a call that one run makes still has a size
        figure, values = "max", np.fmax(table.golden.max[rows], table.test.max[rows])
    else:
        figure = "similarity" if (table.evidence[rows] == Evidence.SIGNS).any() else "error"
        values = (table.error if figure == "error" else table.similarity)[rows]
        if figure == "error":  # a NaN that one side lacks is no small error
            values = np.where(table.nonfinite_differs[rows], np.inf, values)
    curves = {figure: values}
    if is_number and figure == "error":
        curves = {"golden": table.golden.max[rows], "test": table.test.max[rows] / table.scale[rows]}
    rank = int(table.rank[first])
    names = table.category[first], table.name[first]
    return Series(rank if rank >= 0 else None, *names, figure, table.step[rows], values, rows, curves)
