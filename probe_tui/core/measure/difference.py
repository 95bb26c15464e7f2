"""Running figures of the difference between two tensors, fed a chunk at a time."""

import math
from typing import Any

import numpy as np

from probe_tui.core.measure import native
from probe_tui.core.measure.masks import FILLER_RATIO, LEAST_FILLER
from probe_tui.core.measure.rows import RowErrors
from probe_tui.core.measure.sums import TensorSums, squares, to_fp32
from probe_tui.core.measure.widened import MantissaBits
from probe_tui.core.options import Tolerance
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array

_FP32_SAFE = 3e38
_WHOLE_IN_FP64 = 2.0**53  # a larger integer may round to the float that it is compared with
_USUAL_SCALES = (1e-30, 1e30)  # the C loop counts on no value changing its sign or leaving float64


class Difference:
    """Both sides and their difference. Elements that are not finite on both are counted and left out."""

    def __init__(
        self,
        rows: RowErrors,
        tolerance: Tolerance | None,
        scale: float,
        factors: tuple[float, float],
        start: int = 0,
    ) -> None:
        self.golden, self.test = TensorSums(factors[0]), TensorSums(factors[1])
        self.rows, self.bits = rows, (MantissaBits(), MantissaBits())
        self.tolerance = tolerance
        self.scale = scale  # the test values are divided by this before they are compared
        self.seen = start  # the flat index of the next chunk
        self.shared = self.n_diff = self.n_outside = self.other_signs = 0
        self.golden_squares = self.test_squares = self.gap_squares = self.product = 0.0
        self.max_abs: Any = 0
        self.max_rel = 0.0
        self.has_nonzero = False
        self.whole = True  # no element of either side has a fraction
        self.worst = self.first_nonfinite = -1
        self._may_use_c = native.is_used and factors == (1, 1) and _USUAL_SCALES[0] < scale < _USUAL_SCALES[1]
        allowed = (False, 0.0, 0.0) if tolerance is None else (True, tolerance.atol, tolerance.rtol)
        self._terms = (scale, *allowed, LEAST_FILLER, FILLER_RATIO)

    def add(self, golden: Array, test: Array, chunk_size: int) -> None:
        """Takes one or more chunks. Each holds whole lines, except at the end of the tensor."""
        first, stop = self.seen, self.seen + golden.size
        types = (
            (native.type_of(golden.dtype), native.type_of(test.dtype)) if self._may_use_c else (None, None)
        )
        while self.seen < stop:
            if types[0] is not None and types[1] is not None:
                at = self.seen - first
                self._add_in_c(golden[at:], types[0], test[at:], types[1], chunk_size)
            if self.seen < stop:
                chunk = slice(self.seen - first, self.seen - first + chunk_size)
                self._add_in_numpy(golden[chunk], test[chunk])

    def merge(self, later: "Difference") -> None:
        """Takes in a later part of the same tensors."""
        self.golden.merge(later.golden)
        self.test.merge(later.test)
        self.rows.merge(later.rows)
        for bits, more in zip(self.bits, later.bits, strict=True):
            bits.merge(more)
        self.whole &= later.whole
        counts = later.shared, later.n_diff, later.n_outside, later.other_signs
        norms = later.golden_squares, later.test_squares, later.gap_squares, later.product
        places = later.worst, later.first_nonfinite
        self.take(0, *counts, *norms, later.max_abs, later.max_rel, *places, later.has_nonzero)

    def take(
        self,
        origin: int,
        shared: int,
        n_diff: int,
        n_outside: int,
        other_signs: int,
        golden_squares: float,
        test_squares: float,
        gap_squares: float,
        product: float,
        max_abs: Any,
        max_rel: float,
        worst: int,
        first_nonfinite: int,
        has_nonzero: bool,
    ) -> None:
        """Takes the figures of later elements, whose places count from `origin`."""
        self._add_norms(shared, golden_squares, test_squares, product)
        self.n_diff += n_diff
        self.n_outside += n_outside
        self.other_signs += other_signs
        self.gap_squares += gap_squares
        if max_abs > self.max_abs:
            self.max_abs, self.worst = max_abs, origin + worst
        self.max_rel = max(self.max_rel, max_rel)
        if self.first_nonfinite < 0 <= first_nonfinite:
            self.first_nonfinite = origin + first_nonfinite
        self.has_nonzero |= has_nonzero

    def _add_in_c(
        self, golden: Array, golden_type: int, test: Array, test_type: int, chunk_size: int
    ) -> None:
        """Up to the first chunk that the C loop leaves to NumPy."""
        sides = np.ascontiguousarray(golden), golden_type, np.ascontiguousarray(test), test_type
        ours, theirs, gap, lines, taken = native.loop.compare(
            *sides, chunk_size, self.seen, self.rows.for_c, self._terms, self.max_abs, self.max_rel
        )
        for side, bits, values, (figures, used, is_whole) in (
            (self.golden, self.bits[0], golden, ours),
            (self.test, self.bits[1], test, theirs),
        ):
            side.take(*figures)
            self.whole &= is_whole
            if values.itemsize == 4:
                bits.take(values, used, is_whole)
        self.take(self.seen, *gap)
        self.rows.lines += lines
        self.seen += taken

    def _add_in_numpy(self, golden: Array, test: Array) -> None:
        self.bits[0].add(golden)
        self.bits[1].add(test)
        golden, test = to_fp32(golden), to_fp32(test)
        self.whole = self.whole and _is_whole(golden) and _is_whole(test)
        wide_golden = widen(golden)
        golden_part = self.golden.add(golden, wide_golden)
        if self.scale == 1 and self.golden.factor == self.test.factor and _same_bits(golden, test):
            self.test.merge(golden_part)
            self._add_norms(golden_part.finite, golden_part.squares, golden_part.squares, golden_part.squares)
            self.has_nonzero |= golden_part.zero < golden_part.finite
        else:
            wide_test = widen(test)
            test_part = self.test.add(test, wide_test)
            if self.scale != 1:
                wide_test = wide_test / self.scale
            if self._is_ordinary(golden, test, golden_part, test_part):
                self._add_ordinary(golden, test, wide_golden, wide_test, golden_part, test_part)
            elif golden_part.finite == test_part.finite == golden.size:
                self._add_finite(golden, test, wide_golden, wide_test, golden_part, test_part)
            else:
                self._add_nonfinite(wide_golden, wide_test)
        self.seen += golden.size

    def _add_norms(self, count: int, golden: float, test: float, product: float) -> None:
        self.shared += count
        self.golden_squares += golden
        self.test_squares += test
        self.product += product

    def _is_ordinary(
        self, golden: Array, test: Array, golden_part: TensorSums, test_part: TensorSums
    ) -> bool:
        """Nearly every chunk: finite fp32, under the default budgets."""
        return (
            golden.dtype == test.dtype == np.float32
            and golden_part.finite == test_part.finite == golden.size
            and self.scale == 1
            and self.tolerance is None
            and golden_part.magnitude + test_part.magnitude < _FP32_SAFE
        )

    def _add_ordinary(
        self,
        golden: Array,
        test: Array,
        wide_golden: Array,
        wide_test: Array,
        golden_part: TensorSums,
        test_part: TensorSums,
    ) -> None:
        """`_add_finite` with less memory traffic: extremes are found in fp32, then taken in float64."""
        self.n_diff += int(np.count_nonzero(golden != test))
        self.other_signs += int(np.count_nonzero((golden > 0) != (test > 0)))
        self._add_norms(
            golden.size, golden_part.squares, test_part.squares, float(np.dot(wide_golden, wide_test))
        )
        wide_gap = np.subtract(wide_test, wide_golden, out=wide_test)
        self.rows.add(self.seen, wide_golden, wide_gap, golden_part.magnitude)
        self.gap_squares += squares(wide_gap)
        gap = test - golden
        worst = int(np.abs(gap, out=gap).argmax())
        if (largest := abs(float(wide_gap[worst]))) > self.max_abs:
            self.max_abs, self.worst = largest, self.seen + worst
        if golden_part.zero < golden.size:
            self.has_nonzero = True
            relative = np.abs(np.divide(gap, golden, out=gap), out=gap)
            if golden_part.zero:
                relative = np.where(golden == 0, np.float32(-1), relative)
            worst = int(relative.argmax())
            rivals = np.flatnonzero(np.isinf(relative)) if np.isinf(relative[worst]) else worst
            self.max_rel = max(self.max_rel, float(np.abs(wide_gap[rivals] / wide_golden[rivals]).max()))

    def _add_nonfinite(self, golden: Array, test: Array) -> None:
        left_out = ~(np.isfinite(golden) & np.isfinite(test))
        unequal = left_out & (golden != test) & ~(np.isnan(golden) & np.isnan(test))
        if count := int(np.count_nonzero(unequal)):
            self.n_diff += count
            if self.first_nonfinite < 0:
                self.first_nonfinite = self.seen + int(unequal.argmax())
        golden, test = np.where(left_out, 0, golden), np.where(left_out, 0, test)
        unscaled = test * self.scale
        parts = (
            TensorSums(self.golden.factor).add(golden, golden),
            TensorSums(self.test.factor).add(unscaled, unscaled),
        )
        self._add_finite(golden, test, golden, test, *parts)
        self.shared -= int(np.count_nonzero(left_out))

    def _add_finite(
        self,
        raw_golden: Array,
        raw_test: Array,
        golden: Array,
        test: Array,
        golden_part: TensorSums,
        test_part: TensorSums,
    ) -> None:
        kinds = [raw.dtype.kind in "iub" and self.scale == 1 for raw in (raw_golden, raw_test)]
        integers = all(kinds)
        gap = _integer_gap(raw_golden, raw_test) if integers else np.abs(test - golden)
        if sum(kinds) == 1 and max(golden_part.magnitude, test_part.magnitude) >= _WHOLE_IN_FP64:
            gap = np.abs(raw_test.astype(np.clongdouble) - raw_golden).astype(np.float64)
        self.n_diff += int(np.count_nonzero(gap != 0))
        worst = int(gap.argmax())
        largest = int(gap[worst]) if integers else float(gap[worst])
        if largest > self.max_abs:
            self.max_abs, self.worst = largest, self.seen + worst
        gap = widen(gap)
        if self.tolerance is not None:
            allowed = self.tolerance.atol + self.tolerance.rtol * np.abs(golden)
            self.n_outside += int(np.count_nonzero(gap > allowed))
        self.other_signs += int(np.count_nonzero((golden.real > 0) != (test.real > 0)))

        rescaled = self.golden.factor != 1 or self.test.factor != 1
        if not integers:
            factor = self.golden.factor
            ours, theirs = (golden * factor, test * factor) if factor != 1 else (golden, test)
            self.rows.add(self.seen, ours, theirs - ours, golden_part.magnitude * factor)
        relative = np.abs(gap / golden)
        if rescaled:  # the gap itself may have overflowed
            relative = np.where(np.isinf(gap), np.abs(test / golden - 1), relative)
        if golden_part.zero:
            relative[golden == 0] = 0
        self.max_rel = max(self.max_rel, float(relative.max()))
        self.has_nonzero |= golden_part.zero < golden.size
        if rescaled:
            gap = test * self.gap_factor - golden * self.gap_factor
            golden, test = golden * self.golden.factor, test * self.test.factor
        self.gap_squares += squares(gap)
        product = float(np.vdot(golden, test).real)
        self._add_norms(golden.size, golden_part.squares, test_part.squares / self.scale**2, product)

    @property
    def gap_factor(self) -> float:
        return min(self.golden.factor, self.test.factor)

    @property
    def rel_l2(self) -> float:
        """NaN where golden is all zero."""
        if not self.golden_squares:
            return math.nan
        ratio = math.sqrt(self.gap_squares) / math.sqrt(self.golden_squares)
        if self.golden.factor == self.gap_factor:
            return ratio
        # By exponents, since the quotient of the two factors can overflow where the result does not.
        return float(np.ldexp(ratio, math.frexp(self.golden.factor)[1] - math.frexp(self.gap_factor)[1]))

    @property
    def cosine(self) -> float:
        norms = math.sqrt(self.golden_squares) * math.sqrt(self.test_squares)
        return max(-1.0, min(1.0, self.product / norms)) if norms else math.nan


def _same_bits(golden: Array, test: Array) -> bool:
    if golden.dtype != test.dtype or golden[:16].tobytes() != test[:16].tobytes():
        return False
    bits = f"u{golden.itemsize}"
    return golden.itemsize <= 8 and bool((golden.view(bits) == test.view(bits)).all())


def _is_whole(chunk: Array) -> bool:
    """Nearly every float tensor shows a fraction in its first elements."""
    return chunk.dtype.kind in "iub" or all((np.rint(part) == part).all() for part in (chunk[:16], chunk))


def _integer_gap(golden: Array, test: Array) -> Array:
    """Exact, where a subtraction would wrap around and a float would round."""
    common = np.result_type(golden, test)
    if common.kind == "f":  # uint64 against a signed type
        gap: Array = np.abs(golden.astype(object) - test.astype(object))
        return gap
    high: Array = np.maximum(golden, test).astype(np.uint64)
    low: Array = np.minimum(golden, test).astype(np.uint64)
    return high - low
