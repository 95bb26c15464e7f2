"""Allowances from a third, healthy run: what it is off by, the test may be off by too."""

import numpy as np

from probe_tui.core.judge.allowance import CHANCE, Nearest, nearest
from probe_tui.core.judge.figures import figures_of
from probe_tui.core.judge.growth import Growth
from probe_tui.core.match.noise_rows import noise_rows
from probe_tui.core.table.columns import Figure
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.slots import Role

NOISE_FACTOR = 2  # two healthy runs round differently, but by about as much
_UNHEALTHY = 0.9


class NoiseRun:
    def __init__(self, table: Measurements, noise: Measurements) -> None:
        source = noise_rows(table, noise)
        self.figures = {figure: take(errors, source, np.nan) for figure, errors in figures_of(noise).items()}
        self.checksum_differs = take(noise.checksum_differs, source, False)
        # A noise row that is as wrong as a wiped-out one, as by another loss scale, excuses nothing.
        self.is_usable = take(noise.measured_drift < _UNHEALTHY, source, False) & (
            table.role != Role.ARGUMENT
        )

    def nearest(self, growth: Growth, is_stand_in: bool) -> Nearest:
        """A row that the noise run lacks keeps its own allowance."""
        # The slope of noise is a matter of chance, so its size bounds that of another run too.
        median = np.fmax(self.figures[Figure.MEDIAN_ROW], growth.eps / 4)
        least = {Figure.MEDIAN_ROW: median, Figure.SLOPE: np.maximum(median / CHANCE, growth.eps / 4)}
        allowed = {
            figure: NOISE_FACTOR * np.fmax(self.figures.get(figure, 0), least.get(figure, CHANCE * median))
            for figure in growth.figures
        }
        if is_stand_in:  # it ran golden's kernels, and the test's may round more
            for figure, twice in allowed.items():  # which token comes out worst is a matter of chance
                allowed[figure] = np.clip(
                    growth.allowed[figure], twice, CHANCE * twice if figure in least else None
                )
        return nearest(growth.figures, allowed).where(self.is_usable & ~growth.is_of_training, growth.own)
