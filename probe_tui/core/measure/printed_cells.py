"""Measures tensors of which a log printed only some cells, and perhaps the sums of whole rows."""

import json
import math

import numpy as np

from probe_tui.core.measure.printed_digits import beyond_rounding, narrow_type, totals_figures
from probe_tui.core.measure.values import Figures, format_index, format_shape, measure
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.parsers.model.lazy import Array, MemoryArray, PrintedArray
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, HAS_POSITIVE_INF


def measure_printed(
    golden: PrintedArray | None, test: PrintedArray | None, tolerance: Tolerance | None, scale: float = 1.0
) -> Figures:
    arrays = {side: array for side, array in zip(SIDES, (golden, test), strict=True) if array is not None}
    first = next(iter(arrays.values()))
    if golden is not None and test is not None and golden.shape == test.shape:
        figures = _compare(golden, test, tolerance, scale)
    else:
        figures = {"coverage": len(first.places) / max(first.size, 1)}
        for side, array in arrays.items():
            cells = MemoryArray(array.values)
            figures |= measure(cells, None) if side == "golden" else measure(None, cells)
        figures["state"] = State.SHAPE if len(arrays) == 2 else State.MEASURED
        figures["best_evidence"] = Evidence.SAMPLE if len(first.places) + len(first.sums) else Evidence.NONE
    for side, array in arrays.items():
        del figures[f"{side}_dtype"]  # the log's own word stands; the cells are always float64
        figures[f"{side}_shape"] = format_shape(array.shape)
        figures[f"{side}_nonfinite"] = figures[f"{side}_nonfinite"] or _hidden_nonfinite(array)
        if totals := array.totals:
            figures |= {f"{side}_{name}": getattr(totals, name) for name in ("min", "max", "mean", "norm")}
            figures[f"{side}_nonfinite"] |= totals.nonfinite
    figures["numel"] = first.size
    return _without_shapes(figures, arrays) if any(it.open_axes for it in arrays.values()) else figures


def _without_shapes(figures: Figures, arrays: dict[str, PrintedArray]) -> Figures:
    """Dots hide how long an axis is, so only the remark can tell what is known of it."""
    shown = [
        format_index(tuple("…" if axis in array.open_axes else n for axis, n in enumerate(array.shape)))
        for array in arrays.values()
    ]
    remark = (
        f"shape {shown[0]} → {shown[-1]}" if figures["state"] == State.SHAPE else f"printed as {shown[0]}"
    )
    hidden = {f"{side}_shape": "" for side, array in arrays.items() if array.open_axes}
    unknown = {"coverage": math.nan, "numel": math.nan}
    return figures | hidden | unknown | {"remark": "; ".join(filter(None, (figures.get("remark"), remark)))}


def _hidden_nonfinite(array: PrintedArray) -> int:
    kinds = ((np.isnan, HAS_NAN), (np.isposinf, HAS_POSITIVE_INF), (np.isneginf, HAS_NEGATIVE_INF))
    return sum(bit for test, bit in kinds if test(array.sums).any())


def _compare(golden: PrintedArray, test: PrintedArray, tolerance: Tolerance | None, scale: float) -> Figures:
    places, left, right = np.intersect1d(golden.places, test.places, assume_unique=True, return_indices=True)
    figures = measure(MemoryArray(golden.values[left]), MemoryArray(test.values[right]), tolerance, scale)
    coverage = len(places) / max(golden.size, 1)
    figures |= {"coverage": coverage, "best_evidence": Evidence.VALUES if coverage == 1 else Evidence.SAMPLE}
    figures["whole"] = False  # printing may have dropped the fractions
    # Dots say what they leave out, so only a log without them can have lost cells unseen.
    is_half = 0 < 2 * len(places) <= max(len(golden.places), len(test.places))
    figures["half_printed"] = is_half and golden.resolutions is None and test.resolutions is None
    if figures["worst_index"]:
        place = places[json.loads(figures["worst_index"])[0]]
        figures["worst_index"] = format_index(golden.index_of(place))
    # What printing alone explains is no error.
    if golden.resolutions is not None or test.resolutions is not None:
        figures |= _by_digits(golden, test, (left, right), tolerance, scale)
    elif figures["max_abs"] > 0:
        unexplained = max(0.0, 1 - (golden.resolution + test.resolution) / figures["max_abs"])
        figures |= {
            name: figures[name] * unexplained if unexplained else 0.0
            for name in ("measured_error", "measured_drift")
        }
    if not len(places):
        figures |= dict.fromkeys(("n_diff", "measured_error", "measured_drift"), math.nan) | {
            "best_evidence": Evidence.STATISTICS
        }

    if golden.totals and test.totals:
        figures |= totals_figures(golden.totals, test.totals, figures, golden.size, tolerance, scale)
    sum_error = _row_sum_error(golden, test, scale)
    if math.isnan(sum_error):
        unjudged = {"best_evidence": Evidence.NONE, "remark": "the logs print no cell in common"}
        return figures if len(places) else figures | unjudged
    if not sum_error <= figures["measured_error"]:
        if sum_error > 4 * figures["measured_error"] and sum_error > 0.01:
            figures["remark"] = "the row sums differ, in columns that were not printed"
        figures |= {"measured_error": sum_error, "measured_drift": sum_error}
    if tolerance is not None:  # each element of a row may be off by atol
        slack = tolerance.atol * golden.shape[-1]
        figures["n_outside"] += _row_sum_error(golden, test, scale, slack) > tolerance.rtol
    return figures


def _by_digits(
    golden: PrintedArray,
    test: PrintedArray,
    shared: tuple[Array, Array],
    tolerance: Tolerance | None,
    scale: float,
) -> Figures:
    left, right = shared
    slack = golden.slack[left] + test.slack[right] / scale
    figures = beyond_rounding(golden.values[left], test.values[right] / scale, slack, tolerance)
    for side, array in zip(SIDES, (golden, test), strict=True):
        if array.resolutions is not None:
            figures[f"{side}_holds"] = narrow_type(array.values, array.resolutions)
    # Rounded digits do not show the whole error, even if no cell is left out.
    return figures | ({"best_evidence": Evidence.SAMPLE} if slack.any() else {})


def _row_sum_error(golden: PrintedArray, test: PrintedArray, scale: float, slack: float = 0.0) -> float:
    """Rounding moves a sum by a share of the row's norm, however near zero the sum itself is."""
    _, left, right = np.intersect1d(golden.sum_rows, test.sum_rows, assume_unique=True, return_indices=True)
    if not len(left):
        return math.nan
    with np.errstate(all="ignore"):
        sums = golden.sums[left], test.sums[right] / scale
        if (np.isfinite(sums[0]) != np.isfinite(sums[1])).any():
            return math.inf
        norms = np.sqrt(golden.square_sums[left]), np.sqrt(test.square_sums[right]) / scale  # NaN if unknown
        gaps = np.fmax(np.abs(sums[1] - sums[0]), np.abs(norms[1] - norms[0]))
        gap = np.fmax.reduce(gaps[np.isfinite(sums[0])], initial=0.0)
        gap = max(0.0, gap - slack)
        sizes = np.fmax(np.where(np.isnan(norms[0]), norms[1], norms[0]), np.abs(sums[0]))
        return float(gap / np.max(sizes[np.isfinite(sizes)], initial=0.0)) if gap else 0.0
