"""Rules kinds out on a few elements. Most failing tensors have no kind, and trying one takes many passes.

Each test here follows from `Case.fits`, so it never rules out a kind that would have been found.
"""

import math

import numpy as np

from probe_tui.core.explain.case import Case
from probe_tui.parsers.model.lazy import Array

_LINE_ELEMENTS = 16
_TINY = 1e-300  # a smaller product has lost digits


class Patch:
    """A small box of both sides, in float64."""

    def __init__(self, golden: Array, test: Array, case: Case) -> None:
        self._golden, self._test, self._most = golden, test, case.largest_rounding
        self._gap = test - golden

    def _along(self, axis: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """Picks the elements that have a next one along an axis, and those next ones."""
        before = (slice(None),) * axis
        return (*before, slice(None, -1)), (*before, slice(1, None))

    def may_share_offset(self) -> list[bool]:
        """By axis, whether neighbours along it may have had one number added."""
        pairs = map(self._along, range(self._gap.ndim))
        return [not _exceeds(self._gap[one] - self._gap[other], 2 * self._most) for one, other in pairs]

    def may_share_factor(self) -> list[bool]:
        """By axis, whether neighbours along it may have been multiplied by one number."""
        golden, test, size = self._golden, self._test, np.abs(self._golden)
        return [
            not _exceeds(
                test[one] * golden[other] - test[other] * golden[one],
                self._most * (size[one] + size[other]) + _TINY,
            )
            for one, other in map(self._along, range(golden.ndim))
        ]

    def may_be_clipped(self) -> bool:
        """Whether all that were lowered are at one level, and so are all that were raised."""
        levels = (self._test[sign * self._gap > self._most] for sign in (1, -1))
        return not any(_exceeds(level - level[:1], 2 * self._most) for level in levels)


def may_have_moved(golden: Array, test: Array, case: Case, axis: int) -> bool:
    """Whether the test's middle slice along an axis is one of golden's. No shift pushes that one out."""
    length, inner = golden.shape[axis], math.prod(golden.shape[axis + 1 :])
    ours, theirs = (side.reshape(-1, length, inner) for side in (golden, test))
    outer, place = np.divmod(np.arange(_LINE_ELEMENTS) * (golden.size // length) // _LINE_ELEMENTS, inner)
    gaps = ours[outer, :, place] - theirs[outer, length // 2, place, None]
    return not (np.abs(gaps) > case.largest_rounding).any(axis=0).all()


def _exceeds(values: Array, limit: Array | float) -> bool:
    """What is not finite proves nothing, since `fits` leaves it out."""
    return bool(((np.abs(values) > limit) & np.isfinite(values)).any())
