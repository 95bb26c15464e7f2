"""Budgets from a third, healthy run: what it is off by, the test may be off by too."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.table.table import Measurements, Table
from probe_tui.parsers.model.coded import shared_codes, take
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

NOISE_FACTOR = 2  # two healthy runs round differently, but by about as much
_UNHEALTHY = 0.9


class NoiseBudgets(NamedTuple):
    budget: Array  # a row that the noise run lacks keeps its own
    drift: Array  # the noise run's; NaN where it has none to use
    checksum_differs: Array  # in the noise run too


def noise_budgets(table: Table, noise: Measurements, default: Array) -> NoiseBudgets:
    source = _counterparts(table, noise)
    error, drift = (take(column, source, np.nan) for column in (noise.measured_error, noise.measured_drift))
    # A noise row that is as wrong as a wiped-out one, through another loss scale for one, excuses nothing.
    error[~np.isfinite(error) | (drift >= _UNHEALTHY) | (table.role == Role.ARGUMENT)] = np.nan
    return NoiseBudgets(
        np.where(np.isnan(error), default, NOISE_FACTOR * np.maximum(error, table.eps / 4)),
        np.where(np.isnan(error), np.nan, np.fmax(drift, error / 4)),
        take(noise.checksum_differs, source, False),
    )


def _counterparts(table: Table, noise: Measurements) -> Array:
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
