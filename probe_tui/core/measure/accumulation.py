"""Reads a pair of arrays into a Difference. A few pairs take a second pass."""

from functools import partial

import numpy as np

from probe_tui.core.measure.difference import Difference
from probe_tui.core.measure.inputs import Input
from probe_tui.core.measure.masks import largest_unmasked, mask_floor, mask_level
from probe_tui.core.measure.parts import Part, added_up, cut
from probe_tui.core.measure.rounding import WrittenDigits
from probe_tui.core.measure.rows import Grid, RowErrors
from probe_tui.core.measure.sums import to_fp32
from probe_tui.core.options import Tolerance
from probe_tui.parsers.model.lazy import Array

_CHUNKS_PER_READ = 8  # the C loop goes through them in one call, which leaves threads less to wait for
_UNSCALED = (1.0, 1.0)

Masks = tuple[float, float]  # the level of each side


class Accumulation:
    """Of two arrays of numbers that have one shape."""

    def __init__(
        self, golden: Input, test: Input, tolerance: Tolerance | None, scale: float, chunk: int
    ) -> None:
        self._golden, self._test, self._tolerance, self._scale = golden, test, tolerance, scale
        self._chunk = Grid.of(golden.array.shape).in_whole_lines(chunk)
        self._parts = cut(golden, test, self._chunk)

    def all_and_judged(self) -> tuple[Difference, Difference]:
        """The sums of all elements, and those of the elements that are judged."""
        golden, test = self._golden, self._test
        sums = self._add_up(None, None)
        if not sums.n_diff or self._tolerance is not None:
            return sums, sums
        is_text = golden.array.rounding or test.array.rounding
        digits = WrittenDigits(golden.array, test.array, sums.n_diff) if is_text else None
        # A mask differs between dtypes, and its size would hide any error in the other elements.
        if self._are_masked(sums):
            rest = self._add_up((mask_level(golden.dtype), mask_level(test.dtype)), digits)
            largest = min(map(largest_unmasked, (golden.dtype, test.dtype)))
            if sums.first_nonfinite < 0 or max(rest.golden.magnitude, rest.test.magnitude) <= largest:
                return sums, rest
        return sums, self._add_up(None, digits) if digits else sums

    def _are_masked(self, sums: Difference) -> bool:
        """Whether each side holds its dtype's lowest number or `-inf`, and not both of them only `-inf`."""
        ours, theirs = (
            sums.golden.low <= mask_floor(self._golden.dtype),
            sums.test.low <= mask_floor(self._test.dtype),
        )
        return bool(
            (ours or theirs) and (ours or sums.golden.negative_inf) and (theirs or sums.test.negative_inf)
        )

    def _add_up(self, masks: Masks | None, digits: WrittenDigits | None) -> Difference:
        sums = added_up(self._parts, partial(self._add_part, masks, digits, _UNSCALED))
        # Against a test of zeros the gap is as tiny as golden, and needs golden's factor.
        safe = sums.golden.safe_factor(), (sums.test if sums.test.magnitude else sums.golden).safe_factor()
        return (
            sums if safe == _UNSCALED else added_up(self._parts, partial(self._add_part, masks, digits, safe))
        )

    def _add_part(
        self, masks: Masks | None, digits: WrittenDigits | None, factors: tuple[float, float], part: Part
    ) -> Difference:
        sums = Difference(
            RowErrors(self._golden.array.shape), self._tolerance, self._scale, factors, part.start
        )
        is_wide = part.golden.array.dtype.itemsize > 4 or part.test.array.dtype.itemsize > 4
        size = self._chunk if is_wide else self._chunk * _CHUNKS_PER_READ
        for golden, test in zip(part.golden.chunks(size), part.test.chunks(size), strict=True):
            if masks:
                golden, test = _without_masks(golden, test, masks)
            if digits:
                golden, test = digits.closest(golden, test, self._scale)
            sums.add(golden, test, self._chunk)
        return sums


def _without_masks(golden: Array, test: Array, masks: Masks) -> tuple[Array, Array]:
    golden, test = to_fp32(golden), to_fp32(test)
    masked = (golden <= masks[0]) & (test <= masks[1])
    return np.where(masked, 0, golden), np.where(masked, 0, test)
