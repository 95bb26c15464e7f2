"""Tells a mask or a filler, which would hide the other elements, from a value that is merely large."""

import math
from functools import cache

import numpy as np

from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array

# Models also mask with -1e4 or -1e9, beside scores far smaller than that.
FINITE_MASK = -5e3
LEAST_FILLER = 64  # a probability near 1 also dwarfs the others, but is a result like them
FILLER_RATIO = 16
# Fewer than this share may be the massive activations of a language model, whose rounding spreads to their
# neighbours. They need the square of the ratio.
_RARE = 1 / 64

_LOWEST = {name: -FLOATS[name].largest for name in ("float16", "bfloat16", "float32", "float64")}
_SMALL_SCORE = 64.0
_NEAR_FP16_OVERFLOW = 2.0**14


def mask_level(dtype: str) -> float:
    """At or below this, an element of a masked tensor is the dtype's lowest number plus a score."""
    return 0.99 * _LOWEST.get(dtype, -math.inf)


@cache
def mask_floor(dtype: str) -> float:
    """A tensor is masked only if it reaches this. Real values in fp16 can come within 1% of the lowest."""
    return _LOWEST[dtype] + _SMALL_SCORE if dtype == "float16" else mask_level(dtype)


def largest_unmasked(dtype: str) -> float:
    """A tensor about to overflow fp16 has values of all sizes. A masked one has none near its mask."""
    return _NEAR_FP16_OVERFLOW if dtype == "float16" else math.inf


def shrink_fillers(golden: Array, gap: Array, magnitude: float) -> tuple[Array, Array] | None:
    """Both, with golden's fillers scaled down to the size of its other elements. None if it has none.

    Fillers are the elements of about the largest size, if all others are far smaller. Each still counts by
    its own relative error.
    """
    if magnitude < LEAST_FILLER:
        return None
    sizes, cut = np.abs(golden), math.inf
    while magnitude >= LEAST_FILLER:
        is_rest = sizes < magnitude / 2
        rest, is_rare = float((sizes * is_rest).max()), is_rest.mean() > 1 - _RARE
        if not 0 < rest <= magnitude / FILLER_RATIO ** (2 if is_rare else 1):
            break
        cut = magnitude = rest
    if cut == math.inf:
        return None
    weights = np.where(sizes > cut, sizes[(sizes > 0) & (sizes <= cut)].mean() / sizes, 1)
    return golden * weights, gap * weights


def is_mask_value(value: float) -> bool:
    """Whether a plain number is `-inf` or `finfo(dtype).min` for some dtype."""
    return value == -math.inf or any(math.isclose(value, low, rel_tol=1e-3) for low in _LOWEST.values())
