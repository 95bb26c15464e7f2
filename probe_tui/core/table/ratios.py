"""test / golden for the four statistics, and the marks that highlight a row of the ratio view."""

from functools import cache

import numpy as np

from probe_tui.core.table.table import Table
from probe_tui.parsers.lazy import Array

RATIO_BAND = 0.05

# Each mark's bit, its words, and the columns that it highlights.
MARKS: dict[int, tuple[str, tuple[str, ...]]] = {
    1: ("max ratio off", ("ratio_max",)),
    2: ("min ratio off", ("ratio_min",)),
    4: ("mean ratio off", ("ratio_mean",)),
    8: ("norm ratio off", ("ratio_norm",)),
}
_RATIO_BITS = {"max": 1, "min": 2, "mean": 4, "norm": 8}


def ratio(table: Table, statistic: str, rows: Array | slice) -> Array:
    """Infinite where only golden is 0, and empty where both are."""
    with np.errstate(all="ignore"):
        quotient: Array = table[f"test_{statistic}"][rows] / table[f"golden_{statistic}"][rows]
    return quotient


def marks(table: Table, rows: Array | slice) -> Array:
    """The bits of `MARKS` for each row."""
    scale = table["scale"][rows]
    magnitude = np.fmax(np.abs(table["golden_min"][rows]), np.abs(table["golden_max"][rows]))
    bits = np.zeros(len(scale), np.uint16)
    with np.errstate(all="ignore"):
        # The ratio of two values near zero is noise: the gap must also be beyond the tensor's rounding.
        rounding = np.nan_to_num(table["budget"][rows] * magnitude, posinf=0)
        for statistic, bit in _RATIO_BITS.items():
            golden = table[f"golden_{statistic}"][rows]
            gap = np.abs(table[f"test_{statistic}"][rows] / scale - golden)
            floor = 0 if statistic == "norm" else rounding
            bits[np.isfinite(gap) & (gap > RATIO_BAND * np.abs(golden)) & (gap > floor)] |= bit
    return bits


@cache
def describe_marks(bits: int) -> str:
    return "; ".join(words for bit, (words, _) in MARKS.items() if bits & bit)


@cache
def marked_columns(bits: int) -> frozenset[str]:
    return frozenset(column for bit, (_, columns) in MARKS.items() if bits & bit for column in columns)


def abnormal_ops(table: Table) -> list[str]:
    """The op types that have a marked row."""
    codes = np.unique(table["op"][marks(table, slice(None)) > 0])
    return sorted(table.words("op")[code] for code in codes.tolist() if code)
