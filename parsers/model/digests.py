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
        if column.dtype.kind not in "biu":
            values[np.isnan(values)] = np.nan
            values += 0.0
        mixed = mixed ^ values.view(np.uint64)
        mixed *= _MIXER
        mixed ^= mixed >> np.uint64(29)
    return mixed


def order_of(digests: Array) -> Array:
    """As a stable `argsort`, which takes several times as long on numbers without any order."""
    low_bits = np.uint64((1 << len(digests).bit_length()) - 1)
    # Sorting alone is fast. With the rows' numbers in the low bits, it leaves hardly any out of place.
    nearly = (np.sort(digests & ~low_bits | np.arange(len(digests), dtype=np.uint64)) & low_bits).astype(int)
    order: Array = nearly[np.argsort(digests[nearly], kind="stable")]
    return order
