"""Passes over a pair in bounded memory, which can be given up at any point."""

from collections.abc import Callable, Iterator

import numpy as np

from probe_tui.core.detail.overlay import BEYOND, EQUAL, NONFINITE, UNKNOWN, OpenPair, Patch
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, Window, slabs_in

Cancelled = Callable[[], bool]

SLAB = 1 << 18  # a dozen float64 temporaries of this length take 25 MB


class Abandoned(Exception):
    """Nobody waits for the result any more."""


def never() -> bool:
    return False


def windows(region: Window, cancelled: Cancelled) -> Iterator[Window]:
    """Pieces that cover a region in C order."""
    for slab in slabs_in(region, SLAB):
        if cancelled():
            raise Abandoned
        yield slab


def grade(pair: OpenPair, patch: Patch) -> tuple[Array, Array]:
    """Each element's level and finite absolute error, flat. A lone array is measured against zero."""
    level = patch.level.reshape(-1).astype(np.uint8, copy=False)
    if not pair.is_lone:
        size = np.abs(patch.difference.reshape(-1))
    elif pair.has_numbers or pair.signs:
        values, known = (
            (patch.golden, patch.has_golden) if pair.test is None else (patch.test, patch.has_test)
        )
        size = np.abs(widen(values.reshape(-1)))
        found = np.where(level == NONFINITE, NONFINITE, np.where(size == 0, EQUAL, BEYOND))
        level = np.where(known.reshape(-1), found, UNKNOWN).astype(np.uint8)
    else:
        size = np.zeros(level.shape)
    if not np.isfinite(size).all():  # the gap between two finite values can overflow
        size = np.where(level == NONFINITE, 0, np.nan_to_num(size))
    return level, size
