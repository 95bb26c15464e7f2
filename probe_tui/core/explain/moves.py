"""Kinds that move elements, or touch only some: shifted, permuted and localised."""

import numpy as np

from probe_tui.core.explain.case import Case, Explanation, axis_name
from probe_tui.core.measure.values import format_index
from probe_tui.core.phrases import counted, format_numbers
from probe_tui.core.table.columns import Kind
from probe_tui.parsers.model.lazy import Array

_FEATURES = 64  # of a line, by which it is recognised elsewhere
_NEAREST_UP_TO = 1024  # lines matched each against each; more are matched by sorting
_LISTED = 6


def _lines(array: Array, axis: int) -> Array:
    """One row for each index of an axis, thinned to a few of its elements."""
    lines = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    thinned: Array = np.nan_to_num(lines[:, :: max(1, lines.shape[1] // _FEATURES)], posinf=0, neginf=0)
    return thinned


def shifted(golden: Array, test: Array, case: Case, axis: int) -> Explanation | None:
    length = golden.shape[axis]
    if length < 3:
        return None
    ours, theirs = (
        np.fft.rfft(lines - lines.mean(), axis=0) for lines in (_lines(golden, axis), _lines(test, axis))
    )
    likeness = np.fft.irfft((theirs * ours.conj()).sum(1), length)
    best = int(likeness[1:].argmax()) + 1
    for by in dict.fromkeys((best if 2 * best <= length else best - length, 1, -1)):
        rolled = np.roll(golden, by, axis)
        words = f"test is golden shifted by {by} along axis {axis}"
        if case.fits(rolled, test):
            return Explanation(Kind.SHIFTED, f"{words}, wrapping around")
        kept = np.arange(by, length) if by > 0 else np.arange(length + by)
        overlap = rolled.take(kept, axis)
        moved = not case.fits(golden.take(kept, axis), test.take(kept, axis))
        if (
            2 * len(kept) > length
            and overlap.size > 2
            and moved
            and case.fits(overlap, test.take(kept, axis))
        ):
            return Explanation(Kind.SHIFTED, words)
    return None


def permuted(golden: Array, test: Array, case: Case, axis: int) -> Explanation | None:
    length = golden.shape[axis]
    if length < 2 or golden.size == length:
        return None
    ours, theirs = _lines(golden, axis), _lines(test, axis)
    weights = np.random.default_rng(0).normal(size=ours.shape[1])
    origin = np.empty(length, np.int64)
    origin[np.argsort(theirs @ weights, kind="stable")] = np.argsort(ours @ weights, kind="stable")
    attempts = [origin]
    if length <= _NEAREST_UP_TO:  # rounding can upset the sorting
        attempts.append(((ours * ours).sum(1) - 2 * theirs @ ours.T).argmin(1))
    for origin in attempts:
        if len(np.unique(origin)) == length and case.fits(golden.take(origin, axis), test):
            moved, name = np.flatnonzero(origin != np.arange(length)), axis_name(axis, golden.ndim)
            if len(moved) == 2:
                return Explanation(Kind.PERMUTED, f"{name}s {moved[0]} and {moved[1]} are swapped")
            return Explanation(
                Kind.PERMUTED, f"the same {name}s in another order ({len(moved):,} of {length:,} moved)"
            )
    return None


def reordered(golden: Array, test: Array, case: Case) -> Explanation | None:
    """Sorted values must be equal, not close: any two samples of one distribution are close."""
    if golden.size > 1 and all(
        np.array_equal(of(golden, None), of(test, None), equal_nan=True) for of in (np.max, np.sort)
    ):
        return Explanation(Kind.PERMUTED, "the same values in another order")
    return None


def localised(
    golden: Array, test: Array, case: Case, corner: tuple[int, ...], shape: tuple[int, ...]
) -> Explanation | None:
    """`golden` and `test` are the part of a tensor of `shape` that starts at `corner`."""
    gap, same = np.abs(test - golden), (golden == test) | (np.isnan(golden) & np.isnan(test))
    bad = ~same & ~(gap <= case.rounding * case.magnitude)
    count, size = int(np.count_nonzero(bad)), int(np.prod(shape))
    if not count or 2 * count > size or size < 2:
        return None
    region, words, axes = bad, "", range(bad.ndim)
    indices = [np.flatnonzero(bad.any(tuple(other for other in axes if other != axis))) for axis in axes]
    narrow = [axis for axis, held in enumerate(indices) if _is_narrow(held, shape[axis])]
    if count == 1:
        words = f"only element {format_index(tuple(np.concatenate(indices) + corner))} differs"
    elif narrow and 4 * count >= np.prod([len(held) for held in indices], dtype=float):
        region = np.zeros(bad.shape, bool)
        region[
            np.ix_(
                *(held if axis in narrow else np.arange(bad.shape[axis]) for axis, held in enumerate(indices))
            )
        ] = True
        parts = [_name_lines(indices[axis] + corner[axis], axis, len(shape), case.keys) for axis in narrow]
        words = f"only {' of '.join(reversed(parts))} differ{'s' * (len(indices[narrow[-1]]) == 1)}"
    elif 20 * count <= size:
        words = f"only {counted(count, 'scattered element')} differ"
    if not words:
        return None
    # The tail of mere noise also leaves few elements beyond the budget, but the others lie just below it.
    rest = gap[~region & ~same]
    clear = not len(rest) or 10 * rest.max() <= np.nan_to_num(gap[bad], nan=np.inf).mean()
    return Explanation(Kind.LOCALISED, words) if clear and case.fits(golden[~region], test[~region]) else None


def _is_narrow(indices: Array, length: int) -> bool:
    contiguous = indices[-1] - indices[0] < len(indices)
    return bool(length > 1 and (2 if contiguous else 4) * len(indices) <= length)


def _name_lines(indices: Array, axis: int, axes: int, keys: Array | None) -> str:
    if keys is not None and axis == 0:
        return counted(len(indices), "key")
    name, listed = axis_name(axis, axes), format_numbers(indices.tolist())
    return (
        counted(len(indices), name)
        if listed.count(",") >= _LISTED
        else f"{name}{'s' * (len(indices) > 1)} {listed}"
    )
