"""The worst elements of a whole tensor."""

import numpy as np

from probe_tui.core.detail.overlay import BEYOND, NONFINITE, WITHIN, OpenPair
from probe_tui.core.detail.sweep import Cancelled, grade, never, windows
from probe_tui.parsers.model.lazy import Array, whole

WORST_COUNT = 100  # more than anyone steps through


def find_worst(
    pair: OpenPair, cancelled: Cancelled = never, count: int = WORST_COUNT
) -> list[tuple[int, ...]]:
    """New NaN and Inf first, then what is beyond the tolerance, by absolute error. Ties come in C order."""
    best: list[tuple[int, float, int]] = []  # negated level and error, and the flat index
    seen = 0
    for window in windows(whole(pair.shape), cancelled):
        level, error = grade(pair, pair.read(window))
        for wanted in (NONFINITE, BEYOND, WITHIN):
            places = _largest(np.flatnonzero(level == wanted), error, count)
            best += [(-wanted, -float(error[place]), seen + place) for place in places.tolist()]
        best = sorted(best)[:count]
        seen += level.size
    return [tuple(map(int, np.unravel_index(flat, pair.shape))) for _, _, flat in best]


def first_nonfinite(pair: OpenPair, cancelled: Cancelled = never) -> tuple[int, ...]:
    for window in windows(whole(pair.shape), cancelled):
        if len(found := np.argwhere(pair.read(window).level == NONFINITE)):
            return tuple(span.start + int(index) for span, index in zip(window, found[0], strict=True))
    return ()


def _largest(places: Array, error: Array, count: int) -> Array:
    if len(places) <= count:
        return places
    errors = error[places]
    least = np.partition(errors, -count)[-count]
    return np.concatenate([places[errors > least], places[errors == least][:count]])[:count]
