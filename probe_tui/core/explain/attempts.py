"""Tries each kind on a pair of arrays, the most specific first. A large pair is judged on parts of it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice, permutations

import numpy as np

from probe_tui.core.explain import elementwise, moves
from probe_tui.core.explain.case import Case, Explanation
from probe_tui.core.explain.screening import Patch, may_have_moved
from probe_tui.core.table.columns import Kind
from probe_tui.core.views.operations import permute
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, LazyArray, Shape, Window, shape_of, whole

SAMPLE_ELEMENTS = 1 << 18
_BOX_EDGE = 128
_PATCH_EDGE = 6
_STRETCHES = 6  # of a large tensor, besides the one around its worst element


def explain_arrays(
    golden: LazyArray, test: LazyArray, case: Case, worst: tuple[int, ...], gap_norm: float
) -> Explanation | None:
    """`gap_norm` is the L2 norm of the whole difference."""
    if (
        any(array.dtype.kind in "USOTc" for array in (golden, test))
        or not golden.size
        or golden.size != test.size
    ):
        return None
    case = replace(case, keys=golden.row_keys)
    with np.errstate(all="ignore"):
        pair = _Pair(golden, test, case, worst or (0,) * len(golden.shape))
        return next(filter(None, pair.attempts(gap_norm)), None)


def _box(shape: Shape, centre: tuple[int, ...], first_axis: int | None = None) -> Window:
    """Up to `SAMPLE_ELEMENTS` around an element, in whole lines along `first_axis` and the last axes."""
    lengths = [1] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda axis: (axis != first_axis, -axis)):
        lengths[axis] = max(1, min(shape[axis], SAMPLE_ELEMENTS // math.prod(lengths)))
    return _around(shape, centre, lengths)


def _around(shape: Shape, centre: tuple[int, ...], lengths: list[int]) -> Window:
    starts = (max(0, min(c - n // 2, full - n)) for c, n, full in zip(centre, lengths, shape, strict=True))
    return tuple(slice(start, start + n) for start, n in zip(starts, lengths, strict=True))


class _Pair:
    def __init__(self, golden: LazyArray, test: LazyArray, case: Case, worst: tuple[int, ...]) -> None:
        self.golden, self.test, self.case, self.worst = golden, test, case, worst
        self.shape = golden.shape
        self.is_small = golden.size <= SAMPLE_ELEMENTS
        spots = np.linspace(0, golden.size - 1, _STRETCHES).astype(np.int64)
        self.centres = (
            [worst]
            if self.is_small
            else [worst, *(tuple(map(int, np.unravel_index(s, self.shape))) for s in spots)]
        )
        self._read_before: dict[str, tuple[Array, Array]] = {}

    def read(self, window: Window) -> tuple[Array, Array]:
        if (key := str(window)) not in self._read_before:
            golden, test = widen(self.golden.window(window)), widen(self.test.window(window))
            self._read_before[key] = golden, test if self.case.scale == 1 else test / self.case.scale
        return self._read_before[key]

    def attempts(self, gap_norm: float) -> Iterator[Explanation | None]:
        case = self.case
        if self.shape != self.test.shape:
            yield self._transposed()
            yield self._reshaped()
            return
        first = _box(self.shape, self.worst)
        patch = self._patch(first)
        offsets, factors = patch.may_share_offset(), patch.may_share_factor()
        if elementwise.may_overflow(case):
            yield self._sampled(elementwise.overflow(*self._sample, case))
        if case.test_has_zeros:
            yield self._sampled(elementwise.underflow(*self._sample, case))
            if not self._sample[1].any():
                yield self._sampled(Explanation(Kind.NONE, "test is all zero"))
        # Any other kind would fit one element by chance.
        if self.is_small and np.count_nonzero(np.not_equal(*self.read(first))) == 1:
            yield moves.localised(*self.read(first), case, (0,) * len(self.shape), self.shape)
        for attempt, is_possible in (
            (elementwise.scale, all(factors)),
            (elementwise.offset, all(offsets)),
            (elementwise.clipped, patch.may_be_clipped()),
        ):
            if is_possible:
                yield self._sampled(attempt(*self._sample, case))
        yield self._transposed()
        moved = [
            (axis, lines)
            for axis, length in enumerate(self.shape)
            if 1 < length <= SAMPLE_ELEMENTS
            and may_have_moved(*(lines := self.read(_box(self.shape, self.worst, axis))), case, axis)
        ]
        for move in (moves.shifted, moves.permuted):
            for axis, lines in moved:
                yield self._sampled(move(*lines, case, axis))
        if self.is_small:
            yield moves.reordered(*self.read(first), case)
        for window in self._windows_holding(gap_norm):
            yield moves.localised(*self.read(window), case, tuple(part.start for part in window), self.shape)
        # An axis of length 1 shares everything, so it says nothing.
        if any(
            length > 1 and any(shared)
            for length, *shared in zip(shape_of(first), offsets, factors, strict=True)
        ):
            yield self._sampled(elementwise.per_line(*self.read(first), case))

    @cached_property
    def _sample(self) -> tuple[Array, Array]:
        """The boxes around all centres, each once. They keep their axes, since `fits` also judges by row."""
        boxes = {str(box): self.read(box) for box in (_box(self.shape, centre) for centre in self.centres)}
        golden, test = (np.concatenate([np.atleast_1d(it[side]) for it in boxes.values()]) for side in (0, 1))
        return golden, test

    def _patch(self, box: Window) -> Patch:
        """The elements around the worst one."""
        lengths = shape_of(box)
        centre = tuple(at - part.start for at, part in zip(self.worst, box, strict=True))
        around = _around(lengths, centre, [min(length, _PATCH_EDGE) for length in lengths])
        golden, test = self.read(box)
        return Patch(golden[around], test[around], self.case)

    def _sampled(self, found: Explanation | None) -> Explanation | None:
        return found if found is None or self.is_small else found._replace(note=f"{found.note}, in a sample")

    def _windows_holding(self, gap_norm: float) -> Iterator[Window]:
        """Those that hold all of the difference that is beyond rounding."""
        if self.is_small:
            yield whole(self.shape)
            return
        boxes = (_box(self.shape, self.worst, axis) for axis in range(len(self.shape)))
        for window in {str(box): box for box in boxes}.values():
            gap = np.subtract(*self.read(window))
            norm = np.linalg.norm(gap)
            if (norm if np.isfinite(norm) else np.linalg.norm(gap[np.isfinite(gap)])) >= 0.99 * gap_norm > 0:
                yield window

    def _transposed(self) -> Explanation | None:
        axes = len(self.shape)
        swaps = [
            tuple(j if k == i else i if k == j else k for k in range(axes))
            for i, j in combinations(range(axes), 2)
        ]
        for order in dict.fromkeys([*swaps, *islice(permutations(range(axes)), 1, 24)]):
            long_axes = [axis for axis in order if self.shape[axis] > 1]
            if tuple(self.shape[axis] for axis in order) != self.test.shape or long_axes == sorted(long_axes):
                continue
            edge = [
                n if self.is_small else min(n, _BOX_EDGE, round(SAMPLE_ELEMENTS ** (1 / axes)))
                for n in self.shape
            ]
            if all(
                self._fits_transposed(_around(self.shape, centre, edge), order) for centre in self.centres
            ):
                words = "transposed" if axes == 2 else f"with its axes in the order {list(order)}"
                return self._sampled(Explanation(Kind.TRANSPOSED, f"test is golden {words}"))
        return None

    def _fits_transposed(self, window: Window, order: tuple[int, ...]) -> bool:
        moved = tuple(window[axis] for axis in order)
        expected = permute(self.golden, order).resolve().window(moved)
        return self.case.fits(widen(expected), widen(self.test.window(moved)) / self.case.scale)

    def _reshaped(self) -> Explanation | None:
        golden, test = (widen(next(array.chunks(SAMPLE_ELEMENTS))) for array in (self.golden, self.test))
        words = f"the same values in another shape, {list(self.shape)} → {list(self.test.shape)}"
        return (
            self._sampled(Explanation(Kind.NONE, words))
            if self.case.fits(golden, test / self.case.scale)
            else None
        )
