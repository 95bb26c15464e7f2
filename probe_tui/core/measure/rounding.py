"""Takes out of a difference what writing the numbers as text can explain."""

import numpy as np

from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, LazyArray

# Healthy values rarely lie on two sides of the point at which a last digit turns.
_MOST_TURNED = 0.25  # of the elements. With more, the runs really are about one such digit apart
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


def written_remark(golden: LazyArray, test: LazyArray, gap: float, left: float) -> dict[str, str]:
    """Tells why a row's error is less than its figures suggest. Takes the largest gap, before and after."""
    if (golden.rounding or test.rounding) and left < gap / 2:
        return {"remark": "it differs by little more than the last digit that was written"}
    return {}
