"""Allowances from a third, healthy run: what it is off by, the test may be off by too."""

import numpy as np

from probe_tui.core.judge.allowance import Nearest, by_figure, nearest
from probe_tui.core.judge.figures import Levels, figures_of, levels_of
from probe_tui.core.judge.growth import Growth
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
        self.levels = Levels(*(take(level, source, 0) for level in levels_of(noise, figures_of(noise))))
        # A noise row that is as wrong as a wiped-out one, as by another loss scale, excuses nothing.
        self.is_usable = take(np.isfinite(noise.measured_error), source, False)
        self.is_usable &= (self.levels.typical < _UNHEALTHY) & (table.role != Role.ARGUMENT)
        self.checksum_differs = take(noise.checksum_differs, source, False)

    def nearest(self, growth: Growth) -> Nearest:
        """A row that the noise run lacks keeps its own allowance."""
        # The slope of noise is a matter of chance, so only its size can bound that of another run.
        directed = np.maximum(self.levels.directed, self.levels.typical / NOISE_FACTOR)
        levels = self.levels._replace(directed=directed)
        allowed = Levels(*(NOISE_FACTOR * np.maximum(level, growth.eps / 4) for level in levels))
        return nearest(growth.figures, by_figure(allowed)).where(self.is_usable, growth.own)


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
