"""What is known about a row that is to be explained."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probe_tui.core.measure.rows import RowErrors
from probe_tui.core.phrases import number
from probe_tui.core.table.columns import Kind
from probe_tui.parsers.model.lazy import Array

# An explanation must take away most of the error: under a wide budget, a mere improvement fits it too.
_LEAST_GAIN = 5


class Explanation(NamedTuple):
    kind: Kind
    note: str


@dataclass(frozen=True)
class Case:
    budget: float
    error: float
    magnitude: float  # golden's largest
    test_dtype: str
    scale: float  # the loss scale that the test values carry
    rank_counts: tuple[int, ...] = ()
    loss_scales: tuple[float, ...] = ()
    gradient: bool = False
    by_worst_row: bool = False  # that figure gave `error`
    test_magnitude: float = math.inf  # the test's largest, without the loss scale
    test_has_zeros: bool = True
    keys: Array | None = None  # of the rows, in a keyed table

    @property
    def rounding(self) -> float:
        return min(self.budget, self.error / _LEAST_GAIN) if self.error > 0 else self.budget

    @property
    def largest_rounding(self) -> float:
        """`fits` allows no element a larger gap, whatever was undone. NaN if that is not known."""
        share = 1.01 * self.rounding + 1e-15  # with room for the rounding of float64 itself
        return (
            float(np.maximum(self.magnitude, self.test_magnitude)) * share / (1 - share)
            if share < 0.5
            else math.nan
        )

    def fits(self, expected: Array, test: Array) -> bool:
        """Whether what remains is rounding."""
        finite = np.isfinite(expected) & np.isfinite(test)
        if not finite.all():
            if not np.array_equal(expected[~finite], test[~finite], equal_nan=True):
                return False
            expected, test = expected[finite], test[finite]
        gap = np.abs(test - expected)
        if not gap.any():
            return True
        largest = np.abs(expected).max()
        if gap.max() > self.rounding * largest:
            return False
        if not np.linalg.norm(gap / largest) <= self.rounding * np.linalg.norm(expected / largest):
            return False
        # Beside one huge token or a filler, anything fits. So most of the error by row must be gone too.
        rows = RowErrors(expected.shape)
        rows.add(0, expected.ravel(), (test - expected).ravel(), float(largest))
        left, names = rows.figures(), ["median_error", "line_error", *["worst_row_error"] * self.by_worst_row]
        return all(left.get(name, 0) <= self.error / 2 for name in names)

    def named_factor(self, factor: float) -> str:
        """Such as "× 8, the rank count"; empty for a factor that means nothing in particular."""
        candidates = [(float(count), "the rank count") for count in self.rank_counts if count > 1]
        candidates += [(scale, "the loss scale") for scale in self.loss_scales if scale != 1]
        if 0 < factor < math.inf and (power := abs(round(math.log2(factor)))) and power < 1000:
            hint = "; if it is a loss scale, pass --loss-scale" * (self.gradient and factor > 100)
            candidates.append((2.0**power, f"a power of two{hint}"))
        slack = min(max(self.budget, 1e-6), 0.02)
        for value, name in candidates:
            for sign, exact in (("×", value), ("÷", 1 / value)):
                if abs(factor / exact - 1) <= slack:
                    return f"{sign} {value:.10g}, {name}"
        return ""

    def scaled(self, factor: float) -> Explanation:
        return Explanation(Kind.SCALE, f"test = golden {self.named_factor(factor) or f'× {factor:.6g}'}")


def offset_by(offset: float) -> Explanation:
    return Explanation(Kind.OFFSET, f"test = golden {'+' if offset > 0 else '−'} {number(abs(offset), 4)}")


def axis_name(axis: int, axes: int) -> str:
    """What one index of an axis picks out."""
    if axes == 1:
        return "element"
    return ("row", "column")[axis] if axes == 2 else f"axis-{axis} slice"
