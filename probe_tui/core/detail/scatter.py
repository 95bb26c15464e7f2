"""Places points on a grid of character cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probe_tui.parsers.model.lazy import Array

_LOG_FROM_SPAN = 100  # positive values that span more than this are drawn on a log scale


@dataclass(frozen=True)
class Axis:
    """Maps values to cells 0 to `cells - 1`. On a log scale, cell 0 is kept for zero."""

    low: float
    high: float
    cells: int
    log: bool = False

    @classmethod
    def over(cls, series: Sequence[Array], cells: int, may_be_log: bool = False) -> "Axis":
        values = np.concatenate([np.asarray(values, np.float64) for values in series])
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(0.0, 1.0, cells)
        positive = values[values > 0]
        if (
            may_be_log
            and values.min() >= 0
            and len(positive)
            and positive.max() > _LOG_FROM_SPAN * positive.min()
        ):
            return cls(float(positive.min()), float(positive.max()), cells, log=True)
        return cls(float(values.min()), float(values.max()), cells)

    def cell(self, values: Array) -> Array:
        """An infinity goes to the edge, and NaN to -1."""
        values = np.asarray(values, np.float64)
        with np.errstate(all="ignore"):
            if self.log:
                share = (np.log(values) - np.log(self.low)) / (np.log(self.high) - np.log(self.low))
                place = np.where(values > 0, 1 + np.clip(share, 0, 1) * (self.cells - 2), 0)
            elif self.high > self.low:
                place = np.clip((values / 2 - self.low / 2) / (self.high / 2 - self.low / 2), 0, 1) * (
                    self.cells - 1
                )
            else:
                place = np.where(values > self.low, self.cells - 1, 0 if self.low == 0 else self.cells // 2)
        return np.where(np.isnan(values), -1, np.rint(np.nan_to_num(place))).astype(np.int64)

    def ticks(self) -> dict[int, float]:
        """A few cells with the value that each stands for."""
        if self.high == self.low:
            return {int(self.cell(np.array(self.low))): self.low}
        first, last = int(self.log), self.cells - 1
        cells = np.unique(
            np.linspace(first, last, 2 + (self.cells > 6) + (self.cells > 12)).round().astype(int)
        )
        shares = (cells - first) / max(last - first, 1)
        values = (
            self.low * (self.high / self.low) ** shares
            if self.log
            else self.low + (self.high - self.low) * shares
        )
        return {0: 0.0} | dict(zip(cells.tolist(), values.tolist(), strict=True))
