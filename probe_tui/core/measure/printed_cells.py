"""Measures tensors of which a log printed only some cells, and perhaps the sums of whole rows."""

import json
import math

import numpy as np

from probe_tui.core.measure.values import Figures, format_index, format_shape, measure
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.parsers.model.lazy import MemoryArray, PrintedArray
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
    return figures | {"numel": first.size}


def _hidden_nonfinite(array: PrintedArray) -> int:
    kinds = ((np.isnan, HAS_NAN), (np.isposinf, HAS_POSITIVE_INF), (np.isneginf, HAS_NEGATIVE_INF))
    return sum(bit for test, bit in kinds if test(array.sums).any())


def _compare(golden: PrintedArray, test: PrintedArray, tolerance: Tolerance | None, scale: float) -> Figures:
    places, left, right = np.intersect1d(golden.places, test.places, assume_unique=True, return_indices=True)
    figures = measure(MemoryArray(golden.values[left]), MemoryArray(test.values[right]), tolerance, scale)
    coverage = len(places) / max(golden.size, 1)
    figures |= {"coverage": coverage, "best_evidence": Evidence.VALUES if coverage == 1 else Evidence.SAMPLE}
    figures["whole"] = False  # printing may have dropped the fractions
    figures["half_printed"] = 0 < 2 * len(places) <= max(len(golden.places), len(test.places))
    if figures["worst_index"]:
        place = places[json.loads(figures["worst_index"])[0]]
        figures["worst_index"] = format_index(np.unravel_index(place, golden.shape))
    if figures["max_abs"] > 0:  # what printing alone explains is no error
        unexplained = max(0.0, 1 - (golden.resolution + test.resolution) / figures["max_abs"])
        figures |= {
            name: figures[name] * unexplained if unexplained else 0.0
            for name in ("measured_error", "measured_drift")
        }
    if not len(places):
        figures |= dict.fromkeys(("n_diff", "measured_error", "measured_drift"), math.nan) | {
            "best_evidence": Evidence.STATISTICS
        }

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
