"""The whole comparison, pooled to the size of a screen. Pooling keeps the worst, so nothing fails unseen."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.query.tally import PASSING_RANKS
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


def bins(values: Array, most: int) -> tuple[Array, list[tuple[int, int]]]:
    """Each value's bin, and each bin's first and last value."""
    distinct = np.unique(values)
    per_bin = max(1, -(-len(distinct) // max(most, 1)))
    spans = [
        (int(part[0]), int(part[-1]))
        for part in np.split(distinct, range(per_bin, len(distinct), per_bin))
        if len(part)
    ]
    return np.searchsorted(distinct, values) // per_bin, spans


def _best_row(table: Table, cells: Array, count: int, score: Array) -> Array:
    """For each cell, the first row in cause order among those with the highest score; -1 if it has none."""
    best = np.full(count, -np.inf)
    np.maximum.at(best, cells, score)
    winners = table.in_order(score == best[cells])[::-1]
    rows = np.full(count, -1)
    rows[cells[winners]] = winners
    return rows


@dataclass(frozen=True)
class VerdictMap:
    """Arrays by rank bin, then step bin."""

    steps: list[tuple[int, int]]
    ranks: list[tuple[int, int]]
    worst: Array  # the row with the worst verdict
    entry: Array  # the first failing row, or else the worst
    failing: Array
    total: Array


def verdict_map(table: Table, most_steps: int, most_ranks: int) -> VerdictMap:
    (x, steps), (y, ranks) = bins(table.step, most_steps), bins(table.rank, most_ranks)
    cells, shape = y * len(steps) + x, (len(ranks), len(steps))
    count = shape[0] * shape[1]
    passing = PASSING_RANKS[table.verdict]
    failing = table.failing
    worst = _best_row(table, cells, count, np.where(failing, 10.0 + table.verdict, passing))
    entry = _best_row(table, cells, count, np.where(failing, 10.0, passing))
    counts = (np.bincount(chosen, minlength=count).reshape(shape) for chosen in (cells[failing], cells))
    return VerdictMap(steps, ranks, worst.reshape(shape), entry.reshape(shape), *counts)


@dataclass(frozen=True)
class Profile:
    """Arrays by stretch of the cause order."""

    figure: str
    rows: Array  # the worst of each stretch
    values: Array
    stretch_of: Array  # by row


def error_profile(table: Table, most: int) -> Profile:
    if len(table.sides) == 1:
        figure, values = "largest value", table.golden.magnitude()
    else:
        figure, values = "error", np.where(table.excused & ~table.failing, np.nan, table.error)
    # What fails without a size, such as a NaN, a missing tensor or an argument, goes to the top.
    values = np.where(
        table.failing & (~(values > 0) | (table.role == Role.ARGUMENT) | (table.verdict != Verdict.DIFFERS)),
        np.inf,
        values,
    )
    count = min(most, len(table))
    stretch_of = table.position * count // max(len(table), 1)
    score = np.log10(np.clip(np.nan_to_num(values), 1e-300, 1e300)) + 1000.0 * table.failing
    rows = _best_row(table, stretch_of, count, score)
    return Profile(figure, rows, values[rows], stretch_of)
