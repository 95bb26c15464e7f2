"""Training curves, pooled for the screen: verdict counts by curve, and points by the cells of a plot."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.detail.scatter import Axis
from probe_tui.core.query.selection import Scope
from probe_tui.core.query.tally import Tally, count_rows
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.lazy import Array


def count_curves(table: Table) -> dict[Scope, Tally]:
    """The tree has a node for each curve, and none for a step."""
    tallies = {Scope(): count_rows(table)}
    for start in np.flatnonzero(table.place == 0).tolist():
        scope, rows = Scope(category=table.category[start]), slice(*table.block_span(start))
        codes = table.verdict[rows] + len(Verdict) * table.failing[rows]
        counts = np.bincount(codes, minlength=2 * len(Verdict))
        tallies[scope] = Tally(tallies.get(scope, Tally()).counts + counts)
    return tallies


class Plot(NamedTuple):
    """Cells count from the bottom left."""

    x: Axis
    y: Axis
    cells: dict[str, Array]  # by name: whether each [column, line] holds a point
    nonfinite: Array  # by column
    labels: dict[int, str]  # the steps of some columns


def plot_of(
    steps: Array, series: dict[str, Array], nonfinite: Array, width: int, height: int, may_be_log: bool
) -> Plot:
    """Every point marks its cell, so that no spike is lost."""
    x = Axis.over([steps[[0, -1]]], width)
    columns = x.cell(steps)
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    finite = [np.where(np.isinf(values), np.nan, values) for values in series.values()]
    spans = [(np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)) for values in finite]
    y = Axis.over([end for span in spans for end in span], height, may_be_log)
    cells = {}
    for name, (low, high) in zip(series, spans, strict=True):
        cells[name] = grid = np.zeros((width, height), bool)
        lines, is_known = np.arange(height), ~np.isnan(low)
        grid[columns[starts]] = (
            (lines >= y.cell(low)[:, None]) & (lines <= y.cell(high)[:, None]) & is_known[:, None]
        )
    is_nonfinite = np.zeros(width, bool)
    is_nonfinite[columns[nonfinite]] = True
    return Plot(x, y, cells, is_nonfinite, _round_steps(x))


def _round_steps(x: Axis) -> dict[int, str]:
    """The first step, and round ones after it that leave room for each other."""
    least = (x.high - x.low) / x.cells * (len(f"{x.high:.0f}") + 6)
    stride = next(n * 10**power for power in range(20) for n in (1, 2, 5) if n * 10**power >= least)
    steps = [*range((int(x.low) // stride + 1) * stride, int(x.high) + 1, stride), int(x.low)]
    return dict(zip(x.cell(np.array(steps)).tolist(), map(str, steps), strict=True))


def plot_curve(table: Table, rows: slice, width: int, height: int) -> Plot:
    series = {side.name: side.max[rows] for side in table.sides}
    nonfinite = (table.golden.nonfinite[rows] | table.test.nonfinite[rows]) > 0
    return plot_of(
        table.step[rows], series, nonfinite, width, height, table.quantity[rows.start] != Quantity.RATE
    )


def plot_gap(table: Table, rows: slice, width: int, height: int) -> Plot:
    """On a log scale, where a jump shows that the curves themselves hide."""
    gap = table.error[rows]
    series = {"allowed": table.budget[rows], "passing": np.where(table.failing[rows], np.nan, gap)}
    series["failing"] = np.where(table.failing[rows], gap, np.nan)
    return plot_of(table.step[rows], series, table.nonfinite_differs[rows], width, height, True)
