"""Takes out of a difference what writing the numbers as text can explain."""

import math
from typing import Any

import numpy as np

from probe_tui.core.measure.difference import Difference
from probe_tui.core.table.columns import Evidence
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, LazyArray

# Healthy values rarely lie on two sides of the point at which a last digit turns.
_MOST_TURNED = 0.25  # of the elements. With more, the runs really are about one such digit apart
_MOST_EXPLAINED = 0.1  # relative L2. Digits that explain more would hide most faults
_LEAST_CHANCES = 10_000  # elements, times the values that their digits can take


class WrittenDigits:
    """Of two arrays of one shape, of which at least one was read from text."""

    def __init__(self, golden: LazyArray, test: LazyArray, n_diff: int) -> None:
        self._roundings = golden.rounding, test.rounding
        digits = max(rounding.digits for rounding in self._roundings if rounding)
        self._are_exact = all(self._roundings) and golden.size * 10**digits < _LEAST_CHANCES
        self._may_turn = n_diff <= _MOST_TURNED * golden.size

    def closest(self, golden: Array, test: Array, scale: float) -> tuple[Array, Array]:
        """Moves the test towards golden as far as the digits allow. What is left is certainly error."""
        if self._are_exact:
            return golden, test
        golden, test = widen(golden), widen(test)
        ours, theirs = (
            rounding.steps(values) if rounding else 0.0
            for rounding, values in zip(self._roundings, (golden, test), strict=True)
        )
        slack = (ours * scale + theirs) / 2 * (self._may_turn | (ours != theirs))
        gap = test - golden * scale
        moved = np.where(np.abs(gap) <= slack, golden * scale, test - np.sign(gap) * slack)
        return golden, np.where(np.isfinite(gap), moved, test)


def explained_by_digits(
    golden: LazyArray, test: LazyArray, written: Difference, left: Difference
) -> dict[str, Any]:
    """The figures of a row whose error is less than it looks. Takes the difference before and after."""
    if not (golden.rounding or test.rounding) or not left.max_abs < written.max_abs / 2:
        return {}
    if not written.rel_l2 <= _MOST_EXPLAINED and not left.max_abs:
        unknown = dict.fromkeys(("measured_error", "measured_drift"), math.nan)
        return unknown | {
            "best_evidence": Evidence.NONE,
            "remark": "it was written with too few digits to judge",
        }
    remark = "it differs by little more than the last digit that was written"
    return {"remark": remark, "digit_error": written.rel_l2}
