"""What the Stats pane shows beyond a row's recorded figures."""

import math
from dataclasses import dataclass

import numpy as np

from probe_tui.core.detail.census import Census, histogram, take_census
from probe_tui.core.detail.element_errors import Errors, measure_errors
from probe_tui.core.detail.overlay import OpenPair
from probe_tui.core.detail.sweep import Cancelled, never
from probe_tui.core.table.columns import SIDES
from probe_tui.parsers.model.lazy import Array


@dataclass(frozen=True)
class Survey:
    pair: OpenPair
    sides: dict[str, Census]
    histograms: dict[str, Array]  # all from `low` to `high`, with the test's loss scale taken out
    low: float
    high: float
    errors: Errors | None  # None unless both sides have values, in one shape

    @property
    def is_exact(self) -> bool:
        """Whether the values are integers, to which neither rounding nor a tolerance applies."""
        return all(side is None or side.dtype.kind in "iub" for side in (self.pair.golden, self.pair.test))


def survey(pair: OpenPair, cancelled: Cancelled = never) -> Survey:
    present = zip(SIDES, (pair.golden, pair.test), strict=True)
    arrays = {side: array for side, array in present if array is not None and pair.has_numbers}
    scales = {"golden": 1.0, "test": 1.0 if pair.is_lone else pair.scale}
    with np.errstate(all="ignore"):
        sides = {side: take_census(array, cancelled) for side, array in arrays.items()}
        low = min((census.low / scales[side] for side, census in sides.items()), default=math.inf)
        high = max((census.high / scales[side] for side, census in sides.items()), default=-math.inf)
        histograms = {
            side: histogram(array, scales[side], low, high, cancelled)
            for side, array in arrays.items()
            if low <= high
        }
    comparable = len(arrays) == 2 and not pair.how
    return Survey(pair, sides, histograms, low, high, measure_errors(pair, cancelled) if comparable else None)


def bar_heights(series: list[Array], room: int, tallest: int) -> list[list[int]]:
    """At most `room` bars a series, on one scale. A bar that holds anything is at least 1 high."""
    bins = len(series[0])
    group = -(-bins // max(room, 1))
    group = next((even for even in range(group, 2 * group) if bins % even == 0), group)
    sums = [np.add.reduceat(counts, np.arange(0, bins, group)) for counts in series]
    peak = max(1, *(int(counts.max()) for counts in sums))
    return [np.ceil(counts / peak * tallest).astype(int).tolist() for counts in sums]
