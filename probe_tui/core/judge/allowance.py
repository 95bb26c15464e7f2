"""The one model of rounding: each figure of a result may be a few times that of its inputs."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.judge.figures import UNLIKE, Levels
from probe_tui.core.table.columns import Figure
from probe_tui.parsers.model.lazy import Array

LIMIT = 4  # times the inputs' error
CHANCE = 2  # the worst of many rows is this far beyond the median one, and the worst element beyond that


class Terms(NamedTuple):
    """What a row's allowance rests on, beside its inputs' error. Each is an array by row."""

    least: Array  # what the inputs' error counts as at least
    least_slope: Array
    gain: Array  # this and the rest are from the op table
    worst_gain: Array  # on top of that, for the worst row, column and element
    slope_share: Array  # of the allowance, which may point in golden's own direction
    added: Array  # what the op may add by itself, as a kink does
    has_few_rows: Array  # so that even the median row is a matter of chance
    is_same_row: Array  # its worst row was the worst of its input too, and a call can magnify that one more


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


def allowances(handed: Levels, terms: Terms, by_rows: bool) -> dict[Figure, Array]:
    limit, luck = LIMIT * terms.gain, np.where(terms.has_few_rows, np.float32(CHANCE), 1)
    median = limit * np.maximum(luck * handed.typical, terms.least)
    # A call that picks or mixes rows can give all of them the error of the worst.
    median = np.maximum(median, np.maximum(handed.row, terms.added))
    slope = limit * np.maximum(luck * handed.directed, terms.least_slope)
    allowed = {Figure.MEDIAN_ROW: median, Figure.SLOPE: np.maximum(slope, terms.slope_share * median)}
    if by_rows:
        limit = limit * terms.worst_gain
        least = np.maximum(median, limit * CHANCE * np.maximum(handed.typical, terms.least))
        # A single crossing of a kink changes an element by all of its size.
        least = np.maximum(least, LIMIT * UNLIKE * (terms.added > 0))
        limit = limit * np.where(terms.is_same_row, CHANCE * luck, luck)
        allowed[Figure.WORST_ROW] = np.maximum(limit * handed.row, least)
        allowed[Figure.WORST_LINE] = np.maximum(limit * handed.line, least)
        allowed[Figure.WORST_ELEMENT] = CHANCE * np.maximum(limit * handed.anywhere, least)
    return allowed


def nearest(figures: dict[Figure, Array], allowed: dict[Figure, Array]) -> Nearest:
    found = Nearest(
        np.zeros(len(figures[Figure.SLOPE]), np.uint8), figures[Figure.MEDIAN_ROW], allowed[Figure.MEDIAN_ROW]
    )
    for figure, errors in figures.items():
        is_nearer = errors * found.allowance > found.error * allowed[figure]
        found = Nearest(np.array(figure, np.uint8), errors, allowed[figure]).where(is_nearer, found)
    return found
