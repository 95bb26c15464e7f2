"""Kinds that change each element by itself: overflow, underflow, clipping, scale and offset."""

import numpy as np

from probe_tui.core.explain.case import Case, Explanation, offset_by
from probe_tui.core.phrases import counted, number
from probe_tui.core.table.columns import Kind
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array

# The types that a tensor may have overflowed. bf16 counts as fp32, whose range it all but shares.
RANGES = {name: FLOATS[name] for name in ("float8_e4m3fn", "float8_e5m2", "float16")} | {
    "float32": FLOATS["float32"]._replace(largest=3.38e38)
}
_LEAST_LINES = 4  # fewer rows than this have a factor or an offset of their own by chance


def _types_passed_through(case: Case) -> list[str]:
    """A tensor stored wide may still have been computed in fp16."""
    return (
        [case.test_dtype]
        if case.test_dtype in RANGES and case.test_dtype != "float32"
        else ["float16", "float32"]
    )


def with_limit(dtype: str) -> str:
    return f"{dtype}, which ends at {RANGES[dtype].largest:,.5g}"


def may_overflow(case: Case) -> bool:
    least = min(RANGES[dtype].largest for dtype in _types_passed_through(case)) / case.scale
    return not case.magnitude < least * (1 - case.budget)


def overflow(golden: Array, test: Array, case: Case) -> Explanation | None:
    for dtype in _types_passed_through(case):
        limit = RANGES[dtype].largest / case.scale
        beyond = np.isfinite(golden) & (np.abs(golden) >= limit * (1 - case.budget))
        lost = beyond & (~np.isfinite(test) | (np.abs(test) == limit) & (np.abs(golden) > limit))
        if lost.any() and case.fits(golden[~lost], test[~lost]):
            largest = number(float(np.abs(golden[lost]).max() * case.scale))
            return Explanation(
                Kind.OVERFLOW,
                f"{counted(int(lost.sum()), 'value')} up to {largest} overflowed {with_limit(dtype)}",
            )
    return None


def underflow(golden: Array, test: Array, case: Case) -> Explanation | None:
    zeroed = (test == 0) & (golden != 0)
    if not zeroed.any():
        return None
    for dtype in reversed(_types_passed_through(case)):
        tiny = np.abs(golden) < RANGES[dtype].smallest_normal / case.scale
        lost = tiny & zeroed
        step = RANGES[dtype].smallest_normal / case.scale * (2.0**-10 if dtype == "float16" else 2.0**-2)
        coarse = tiny & (np.abs(test - golden) <= step)  # subnormals have few digits
        survivors = np.abs(golden[test != 0]).min(initial=np.inf)
        if (
            lost.any()
            and np.abs(golden[lost]).max() <= 1.01 * survivors
            and case.fits(golden[~(lost | coarse)], test[~(lost | coarse)])
        ):
            largest = number(float(np.abs(golden[lost]).max() * case.scale))
            return Explanation(
                Kind.UNDERFLOW,
                f"{counted(int(lost.sum()), 'value')} up to {largest} underflowed to zero, as in {dtype}",
            )
    return None


def clipped(golden: Array, test: Array, case: Case) -> Explanation | None:
    low, high = test.min(), test.max()
    slack = case.budget * max(abs(low), abs(high))
    below, above = int((golden < low - slack).sum()), int((golden > high + slack).sum())
    inside = int(((test > low) & (test < high)).sum())
    if below + above < 2 or not inside or not case.fits(np.clip(golden, low, high), test):
        return None
    bounds = [
        f"{word} {bound:.4g}"
        for count, word, bound in ((below, "below at", low), (above, "above at", high))
        if count
    ]
    return Explanation(
        Kind.CLIPPED, f"test is golden clipped {' and '.join(bounds)} ({counted(below + above, 'value')})"
    )


def scale(golden: Array, test: Array, case: Case) -> Explanation | None:
    finite = np.isfinite(golden) & np.isfinite(test)
    unit = golden[finite] / np.abs(golden[finite]).max(initial=0)
    factor = float(np.dot(unit, test[finite]) / np.dot(unit, golden[finite]))
    if not (np.isfinite(factor) and factor and f"{factor:.6g}" != "1" and case.fits(golden * factor, test)):
        return None
    # Any one number is a multiple of any other.
    varied = np.unique(unit[unit != 0][:1024]).size > 1
    return case.scaled(factor) if varied or case.named_factor(factor) else None


def offset(golden: Array, test: Array, case: Case) -> Explanation | None:
    finite = np.isfinite(golden) & np.isfinite(test)
    if finite.sum() < 2:
        return None
    shift = float((test[finite] - golden[finite]).mean())
    return offset_by(shift) if shift and case.fits(golden, test - shift) else None


def per_line(golden: Array, test: Array, case: Case) -> Explanation | None:
    """An offset for each channel, as from a bias; a factor for each channel or row, as from a norm."""
    if golden.ndim < 2 or not np.isfinite(golden + test).all():
        return None
    last = golden.ndim - 1
    for axis in (last, *range(last)):
        others = tuple(other for other in range(golden.ndim) if other != axis)
        if golden.shape[axis] > 1 and golden.size // golden.shape[axis] >= _LEAST_LINES:
            shifts = (test - golden).mean(others, keepdims=True)
            if case.fits(golden, test - shifts):
                span = f"{number(float(shifts.min()))} to {number(float(shifts.max()))}"
                return Explanation(
                    Kind.OFFSET, f"test = golden + an offset for each index of axis {axis} ({span})"
                )
    for summed, words in ((tuple(range(last)), "each index of the last axis"), ((last,), "each row")):
        factors = (golden * test).sum(summed, keepdims=True) / (golden * golden).sum(summed, keepdims=True)
        enough = (np.count_nonzero(golden, summed) >= _LEAST_LINES).mean() > 0.5
        if enough and case.fits(golden * np.nan_to_num(factors), test):
            span = f"{np.nanmin(factors):.4g} to {np.nanmax(factors):.4g}"
            return Explanation(Kind.SCALE, f"test = golden × a factor for {words} ({span})")
    return None
