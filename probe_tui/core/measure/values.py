"""One pass over a pair of arrays gives every figure of a row."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from probe_tui.core.measure.accumulation import Accumulation
from probe_tui.core.measure.difference import Difference
from probe_tui.core.measure.inputs import Input, Unreadable
from probe_tui.core.measure.rounding import explained_by_digits
from probe_tui.core.measure.rows import RowErrors
from probe_tui.core.measure.sums import TensorSums
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.parsers.model.lazy import Array, ArrayRef, Shape

Figures = dict[str, Any]

CHUNK = 1 << 16  # large beside the overhead of a NumPy call, yet its temporaries stay in the cache
_HEADER_COLUMNS = {side: (f"{side}_shape", f"{side}_dtype") for side in SIDES}


@cache
def format_shape(shape: Shape | None) -> str:
    return "" if shape is None else format_index(shape)


def format_index(index: tuple[Any, ...]) -> str:
    return f"[{','.join(map(str, index))}]"


def measure(
    golden: ArrayRef | None,
    test: ArrayRef | None,
    tolerance: Tolerance | None = None,
    scale: float = 1.0,
    chunk: int = CHUNK,
    places: tuple[str, ...] = SIDES,
) -> Figures:
    """The columns of one row. `places` say where each side lies, should one be unreadable."""
    try:
        inputs = [Input(side, ref) for side, ref in (("golden", golden), ("test", test)) if ref is not None]
        figures: Figures = {"state": State.MEASURED, "numel": inputs[0].array.size}
        for one in inputs:
            shape, dtype = _HEADER_COLUMNS[one.side]
            figures[shape], figures[dtype] = format_shape(one.array.shape), one.dtype
        with np.errstate(all="ignore"):
            if len(inputs) == 2 and inputs[0].array.shape == inputs[1].array.shape:
                return figures | _compare(inputs[0], inputs[1], tolerance, scale, chunk)
            for one in inputs:
                figures |= _describe(one, chunk)
        return figures | {"state": State.SHAPE if len(inputs) == 2 else State.MEASURED}
    except Unreadable as error:
        side, cause = error.args
        return unreadable(f"{places[SIDES.index(side)]}: {cause}")


def unreadable(reason: str) -> Figures:
    return {"state": State.UNREADABLE, "best_evidence": Evidence.NONE, "remark": reason}


def _describe(one: Input, chunk: int, factor: float = 1.0) -> Figures:
    side = TensorSums(factor)
    for values in one.chunks(chunk):  # text is read too, to find damage
        if not one.is_text:
            side.add(values)
    if side.safe_factor() != factor:
        return _describe(one, chunk, side.safe_factor())
    return {} if one.is_text else side.figures(one.side)


def _compare(golden: Input, test: Input, tolerance: Tolerance | None, scale: float, chunk: int) -> Figures:
    if golden.is_text or test.is_text:
        return _compare_text(zip(golden.chunks(chunk), test.chunks(chunk), strict=True), golden.array.shape)
    sums, judged = Accumulation(golden, test, tolerance, scale, chunk).all_and_judged()
    worst = judged.first_nonfinite if judged.first_nonfinite >= 0 else judged.worst
    drift, error = _errors(judged)
    return {
        **sums.golden.figures("golden"),
        **sums.test.figures("test"),
        "n_diff": sums.n_diff,
        "max_abs": sums.max_abs if sums.shared else math.nan,
        "worst_index": _locate(worst, golden.array.shape),
        "max_rel": sums.max_rel if sums.has_nonzero else math.nan,
        "rel_l2": sums.rel_l2,
        "cosine": sums.cosine,
        "similarity": 1 - sums.other_signs / sums.shared if sums.shared else math.nan,
        "coverage": 1.0,
        "whole": sums.whole,
        "nonfinite_differs": judged.first_nonfinite >= 0,
        "n_outside": judged.n_outside,
        "measured_drift": drift,
        "measured_error": error,
        "golden_holds": sums.bits[0].narrow_type,
        "test_holds": sums.bits[1].narrow_type,
        **(judged.rows.figures() if error else {}),
        **explained_by_digits(golden.array, test.array, sums, judged),
    }


def row_errors(golden: ArrayRef, test: ArrayRef, scale: float) -> RowErrors | None:
    """Of two arrays of numbers that have one shape. None if one cannot be read."""
    try:
        with np.errstate(all="ignore"):
            sides = Input("golden", golden), Input("test", test)
            return Accumulation(*sides, None, scale, CHUNK).all_and_judged()[1].rows
    except Unreadable:
        return None


def _errors(sums: Difference) -> tuple[float, float]:
    """The relative L2 error, and the larger of it and the worst element's error."""
    if not sums.max_abs:
        return 0.0, 0.0
    if not sums.golden_squares:
        return math.inf, math.inf
    rows = sums.rows
    drift = max(sums.rel_l2, rows.overall) if rows.beside_fillers else sums.rel_l2
    return drift, max(drift, sums.max_abs / sums.golden.magnitude, rows.beside_fillers)


def _locate(flat: int, shape: Shape) -> str:
    if flat < 0:
        return ""
    index = ""
    for length in reversed(shape):  # several times faster than NumPy's unravel_index
        flat, at = divmod(flat, length)
        index = f",{at}{index}"
    return f"[{index[1:]}]"


def _compare_text(pairs: Iterator[tuple[Array, Array]], shape: Shape) -> Figures:
    def encoded(chunk: Array) -> list[Any]:
        return [
            item.encode(errors="surrogatepass") if isinstance(item, str) else item for item in chunk.tolist()
        ]

    seen, n_diff, first = 0, 0, -1
    for golden, test in pairs:
        unequal = [a != b for a, b in zip(encoded(golden), encoded(test), strict=True)]
        if first < 0 and any(unequal):
            first = seen + unequal.index(True)
        seen, n_diff = seen + len(unequal), n_diff + sum(unequal)
    error = math.inf if n_diff else 0.0
    figures = {
        "n_diff": n_diff,
        "n_outside": n_diff,
        "coverage": 1.0,
        "measured_drift": error,
        "measured_error": error,
    }
    return figures | {"worst_index": _locate(first, shape)}
