"""The one model of rounding: each figure of a result may be a few times that of its inputs."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.judge.figures import HELD_AGAINST, UNDIRECTED, UNLIKE, Levels
from probe_tui.core.table.columns import Figure
from probe_tui.parsers.model.lazy import Array

LIMIT = 4  # times the inputs' error. A healthy product stays below 3
_KINK_LIMIT = 2  # times the error of the elements that crossed
_CHANCE = 2  # the worst of many rows is this far beyond the median one, even from equal inputs


class Terms(NamedTuple):
    """What a row's allowance rests on, beside its inputs' error. Each is an array by row."""

    least: Array  # what the inputs' error counts as at least
    least_slope: Array
    gain: Array  # this and the next two are from the op table
    worst_gain: Array
    crossed: Array


class Nearest(NamedTuple):
    """For each row, the figure that comes nearest to its allowance."""

    figure: Array
    error: Array
    allowance: Array

    @property
    def excess(self) -> Array:
        excess: Array = np.nan_to_num(self.error / self.allowance)
        return excess

    def where(self, chosen: Array, other: "Nearest") -> "Nearest":
        pairs = zip(self, other, strict=True)
        return Nearest(*(np.where(chosen, *pair) for pair in pairs)) if chosen.any() else other


def allowances(handed: Levels, terms: Terms) -> Levels:
    limit = LIMIT * terms.gain
    # A call that picks or mixes rows can give all of them the error of the worst.
    typical = np.maximum(limit * np.maximum(handed.typical, terms.least), handed.row)
    typical = np.maximum(typical, _KINK_LIMIT * terms.crossed)
    directed = np.maximum(limit * np.maximum(handed.directed, terms.least_slope), typical / UNDIRECTED)
    worst_limit = limit * terms.worst_gain
    # A single crossing changes an element by all of its size.
    worst = np.maximum(
        np.maximum(typical, worst_limit * _CHANCE * terms.least), LIMIT * UNLIKE * (terms.crossed > 0)
    )
    return Levels(typical, directed, *(np.maximum(worst_limit * level, worst) for level in handed[2:]))


def nearest(figures: dict[Figure, Array], allowed: dict[Figure, Array]) -> Nearest:
    error, allowance = figures[Figure.MEDIAN_ROW], allowed[Figure.MEDIAN_ROW].astype(np.float64)
    which = np.full(len(error), Figure.MEDIAN_ROW, np.uint8)
    for figure, values in figures.items():
        if (is_nearer := values * allowance > error * allowed[figure]).any():
            which[is_nearer] = figure
            error, allowance = (
                np.where(is_nearer, values, error),
                np.where(is_nearer, allowed[figure], allowance),
            )
    return Nearest(which, error, allowance)


def by_figure(levels: Levels) -> dict[Figure, Array]:
    return {figure: getattr(levels, name) for figure, name in HELD_AGAINST.items()}
