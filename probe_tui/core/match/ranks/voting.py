"""Chooses how the ranks hold a tensor, by the values of all layers that have it."""

import math

import numpy as np

from probe_tui.core.match.ranks.distributed import DistributedTensor
from probe_tui.core.match.ranks.placements import Placement
from probe_tui.parsers.model.lazy import Array

FITS = 0.1  # a wrong way of joining is off by 0.5 or more; a right one by rounding and earlier faults
_FAR_BETTER = 3
_VOTERS = 12  # layers asked about one name


def vote(family: list[DistributedTensor]) -> tuple[Placement, float]:
    """The way that fits best over all layers, and its misfit in the layer where it fits best."""
    voters = family[:: math.ceil(len(family) / _VOTERS)]
    best, *challengers = family[0].placements
    least = np.array([tensor.misfit(best) for tensor in voters])
    for placement in challengers:
        if _beats(misfits := np.array([tensor.misfit(placement) for tensor in voters]), least):
            best, least = placement, misfits
    return best, float(np.fmin.reduce(least))


def _beats(challenger: Array, plainer: Array) -> bool:
    """The plainer way keeps every layer that it fits, unless the other fits it far better."""
    wins = (challenger < FITS) & (_FAR_BETTER * challenger < plainer)
    losses = (plainer < FITS) & ~wins
    if wins.any() or losses.any():
        return bool(wins.sum() > losses.sum())
    return bool(np.nansum(challenger) < 0.7 * np.nansum(plainer))  # an earlier fault has reached every layer
