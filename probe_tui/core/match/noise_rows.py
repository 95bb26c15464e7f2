"""Pairs the rows of a comparison with those of its noise run."""

import numpy as np

from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.coded import shared_codes
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array


def noise_rows(table: Measurements, noise: Measurements) -> Array:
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
