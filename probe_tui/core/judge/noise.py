"""Budgets from a third, healthy run: what it is off by, the test may be off by too."""

import numpy as np

from probe_tui.core.judge.copies import digest
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

NOISE_FACTOR = 2  # two healthy runs round differently, but by about as much
_UNHEALTHY = 0.9


def noise_budgets(table: Table, noise: Table, default: Array) -> Array:
    """Also fills in `noise` and `noisy_checksum`. A row that the noise run lacks keeps its budget."""
    source = _counterparts(table, noise)
    found = source >= 0
    if not found.any():
        table["noise"] = np.full(len(table), np.nan)
        return default
    error = np.where(found, noise["error"][source], np.nan)
    # A noise row that is as wrong as a wiped-out one, through another loss scale for one, excuses nothing.
    error[~np.isfinite(error) | (noise["drift"][source] >= _UNHEALTHY) | (table["role"] == Role.ARGUMENT)] = (
        np.nan
    )
    table["noise"] = np.where(np.isnan(error), np.nan, np.fmax(noise["drift"][source], error / 4))
    table["noisy_checksum"] = found & noise["checksum_differs"][source]
    return np.where(np.isnan(error), default, NOISE_FACTOR * np.maximum(error, table["eps"] / 4))


def _counterparts(table: Table, noise: Table) -> Array:
    """For each row, the noise table's row about the same golden tensor, or -1."""
    theirs = np.flatnonzero(noise["golden_present"] & noise["test_present"])
    if not len(theirs):
        return np.full(len(table), -1)
    codes = {name: code for code, name in enumerate(table.words("name"))}
    noise["shared_name"] = noise.map_text("name", lambda name: codes.get(name, -1), np.int64)
    keys = digest(noise, theirs, ("step", "rank", "stage", "shared_name"))
    order = np.argsort(keys)
    ours = digest(table, np.arange(len(table)), ("step", "rank", "stage", "name"))
    place = order[np.minimum(np.searchsorted(keys[order], ours), len(order) - 1)]
    return np.where((keys[place] == ours) & table["golden_present"], theirs[place], -1)
