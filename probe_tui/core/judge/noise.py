"""Allowances from a third, healthy run: what it is off by, the test may be off by too."""

import numpy as np

from probe_tui.core.judge.allowance import CHANCE, Nearest, nearest
from probe_tui.core.judge.figures import figures_of
from probe_tui.core.judge.growth import Growth
from probe_tui.core.table.columns import Figure
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.coded import shared_codes, take
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

NOISE_FACTOR = 2  # two healthy runs round differently, but by about as much
_UNHEALTHY = 0.9


class NoiseRun:
    def __init__(self, table: Measurements, noise: Measurements) -> None:
        source = _counterparts(table, noise)
        self.figures = {figure: take(errors, source, np.nan) for figure, errors in figures_of(noise).items()}
        self.checksum_differs = take(noise.checksum_differs, source, False)
        # A noise row that is as wrong as a wiped-out one, as by another loss scale, excuses nothing.
        self.is_usable = take(noise.measured_drift < _UNHEALTHY, source, False) & (
            table.role != Role.ARGUMENT
        )

    def nearest(self, growth: Growth) -> Nearest:
        """A row that the noise run lacks keeps its own allowance."""
        # The slope of noise is a matter of chance, so its size bounds that of another run too.
        median = np.fmax(self.figures[Figure.MEDIAN_ROW], growth.eps / 4)
        least = {Figure.MEDIAN_ROW: median, Figure.SLOPE: np.maximum(median / CHANCE, growth.eps / 4)}
        allowed = {
            figure: NOISE_FACTOR * np.fmax(self.figures.get(figure, 0), least.get(figure, CHANCE * median))
            for figure in growth.figures
        }
        return nearest(growth.figures, allowed).where(self.is_usable, growth.own)


def _counterparts(table: Measurements, noise: Measurements) -> Array:
    """For each row, the noise table's row about the same golden tensor, or -1."""
    theirs = np.flatnonzero(noise.golden.present & noise.test.present)
    if not len(theirs):
        return np.full(len(table), -1)
    our_names, their_names = shared_codes(table.name, noise.name)
    keys = digest(theirs, noise.step, noise.rank, noise.stage, their_names)
    order = np.argsort(keys)
    ours = digest(slice(None), table.step, table.rank, table.stage, our_names)
    place = order[np.minimum(np.searchsorted(keys[order], ours), len(order) - 1)]
    return np.where((keys[place] == ours) & table.golden.present, theirs[place], -1)
