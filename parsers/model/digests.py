"""One integer for a row's values in several columns, so that rows can be grouped and joined by them."""

import numpy as np

from probe_tui.parsers.model.lazy import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def digest(rows: Array | slice, *columns: Array, start: Array | None = None) -> Array:
    """Equal for rows that are equal in all columns. All NaNs count as equal, and so do both zeros.

    `start` is an earlier digest of these rows. The XOR of two would be equal for (1, 2) and (2, 1).
    """
    mixed = np.zeros(1, np.uint64) if start is None else start
    for column in columns:
        values = column[rows].astype(np.float64)
        mixed = (mixed ^ np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)) * _MIXER
        mixed ^= mixed >> np.uint64(29)
    return mixed
