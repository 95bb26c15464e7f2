"""The one figure by which rows are drawn: their error, or in a lone run their largest value."""

import math
from dataclasses import dataclass

import numpy as np

from probe_tui.core.query.cells import numbers
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_SAMPLE = 10_000
_LEAST_DECADES = 2
_LEAST_SPAN, _WIDEST_SPAN = 30, 1e6


def sizes_of(table: Table, rows: Array | slice) -> Array:
    """Infinite for a NaN or Inf that fails, and NaN for a row that has no such figure."""
    if len(table.sides) == 1:
        return np.where(table.failing[rows], np.inf, table.golden.magnitude(rows))
    has_none = (table.role[rows] == Role.ARGUMENT) | table.excused[rows] & ~table.failing[rows]
    # The figure that comes nearest to its allowance may be a slope, which is smaller than the error itself.
    error, median = numbers(table, "error", rows), table.median_error[rows]
    # Whole numbers fail for one unequal element, although their median row is equal.
    measured = table.measured_error[rows]
    error = np.where(np.isnan(error) & (measured > 0), measured, error)
    return np.where(has_none, np.nan, np.where(median > error, median, error))


@dataclass(frozen=True)
class LogScale:
    """From one power of ten to another."""

    low: int
    high: int

    @classmethod
    def of(cls, table: Table) -> "LogScale":
        """An error of 1 fills it, so that rounding never looks large."""
        sizes = sizes_of(table, slice(None, None, max(1, len(table) // _SAMPLE)))
        decades = np.log10(sizes[(sizes > 0) & (sizes < np.inf)])
        if not len(decades):
            return cls(-_LEAST_DECADES, 0)
        high = math.ceil(decades.max()) if len(table.sides) == 1 else 0
        return cls(min(math.floor(np.quantile(decades, 0.05)), high - _LEAST_DECADES), high)

    def steps(self, size: float, most: int) -> int:
        """0 only for 0, or for no figure."""
        if not size > 0:
            return 0
        share = (math.log10(size) - self.low) / (self.high - self.low)
        return max(1, math.ceil(min(share, 1) * most))


def shade_bounds(sizes: Array, are_errors: bool) -> list[float]:
    """The largest size for each of four shades, on a log scale. Sizes that are all alike get the lightest."""
    sized = sizes[(sizes > 0) & (sizes < np.inf)]
    if not len(sized):
        return []
    high = max(float(sized.max()), _LEAST_SPAN * float(sized.min()))
    top = min(high, 1.0) if are_errors else high  # an error of 1 is as wrong as any
    low = float(np.clip(sized.min(), top / _WIDEST_SPAN, top / _LEAST_SPAN))
    return [*(low * (top / low) ** (step / 4) for step in (1, 2, 3)), max(top, float(sized.max()))]
