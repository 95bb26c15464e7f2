"""What figures still tell after they were rounded to a few digits."""

import numpy as np

from probe_tui.core.measure.masks import is_mask_value, largest_unmasked, mask_level
from probe_tui.core.measure.values import Figures, measure
from probe_tui.core.options import Tolerance
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array, MemoryArray, Totals
from probe_tui.parsers.model.slots import HAS_NEGATIVE_INF

_JUDGED = ("measured_error", "measured_drift", "n_outside", "nonfinite_differs")
_OF_ROWS = ("median_error", "slope", "worst_row_error", "worst_row", "typical_size", "line_error")
_BINARY_SLACK = 1.001  # a decimal step is not exact as a float
_TELLING_VALUES, _TELLING_BITS = 16, 30  # other values lie so near a type's numbers once in 2**30 tensors
_PLAIN_GAP = 0.001  # rounding in fp32 stays far below this


def beyond_rounding(golden: Array, test: Array, slack: Array, tolerance: Tolerance | None) -> Figures:
    """The figures that are judged, after each of the test's cells has moved `slack` towards golden's."""
    masked = _are_masks(golden) & _are_masks(test)
    with np.errstate(all="ignore"):
        gap = test - golden
        rest = np.sign(gap) * np.maximum(np.abs(gap) - _BINARY_SLACK * slack, 0)
        test = np.where(np.isfinite(gap), golden + rest, test)
    if (np.abs(golden[~masked]) <= largest_unmasked("float16")).all():  # each dtype has its own mask
        golden, test = np.where(masked, 0, golden), np.where(masked, 0, test)
    figures = measure(MemoryArray(golden), MemoryArray(test), tolerance)
    figures.pop("worst_row", None)  # the cells were measured as one row
    return {name: figures[name] for name in _JUDGED} | {name: figures.get(name, np.nan) for name in _OF_ROWS}


def _are_masks(values: Array) -> Array:
    lowest = np.unique(values[values <= mask_level("float16")]).tolist()
    return np.isin(values, list(filter(is_mask_value, lowest)))


def narrow_type(values: Array, rounding: Array) -> str:
    """The 16-bit type whose numbers these are, as after `x.float()`. Empty if the digits cannot tell."""
    values, first = np.unique(values, return_index=True)
    is_telling = (np.abs(values) >= FLOATS["float16"].smallest_normal) & (np.rint(values) != values)
    is_telling &= np.isfinite(values)
    values = values[is_telling]
    slack = _BINARY_SLACK * rounding[first][is_telling] + np.abs(values) * FLOATS["float32"].eps
    for name in ("bfloat16", "float16") if len(values) >= _TELLING_VALUES else ():
        step = np.ldexp(FLOATS[name].eps, np.frexp(values)[1] - 1)
        steps = np.rint(values / step)
        bits = np.log2(np.maximum(step / (2 * slack), 1))
        uses_last_bit = ((steps % 2 == 1) & (bits > 0)).any()
        if (np.abs(steps * step - values) <= slack).all() and bits.sum() >= _TELLING_BITS and uses_last_bit:
            return name
    return ""


def totals_figures(
    golden: Totals, test: Totals, cells: Figures, size: int, tolerance: Tolerance | None, scale: float
) -> Figures:
    """What the figures of the whole tensors add to those of their `cells`."""
    is_masked = any(is_mask_value(side.min) for side in (golden, test))
    figures: Figures = {}
    if (golden.nonfinite ^ test.nonfinite) & ~(HAS_NEGATIVE_INF * is_masked):
        figures["nonfinite_differs"] = True
    if is_masked or golden.nonfinite or test.nonfinite:
        return figures
    ours, theirs = np.array(golden[:4]), np.array(test[:4]) / scale
    slack = np.array(golden.rounding) + np.array(test.rounding) / scale
    sizes = np.array([np.abs(ours[:2]).max()] * 3 + [ours[3]])
    with np.errstate(all="ignore"):
        gaps = np.abs(theirs - ours) - _BINARY_SLACK * slack
        gaps = np.where(np.isfinite(gaps) & (gaps > 0), gaps, 0)
        error = float(np.where(gaps > 0, gaps / sizes, 0).max())
    if tolerance is not None:
        allowed = tolerance.atol * np.sqrt([1, 1, 1, size]) + tolerance.rtol * sizes
        figures["n_outside"] = max(cells["n_outside"], int((gaps > allowed).any()))
    if error > max(4 * cells["measured_error"], _PLAIN_GAP):
        figures["remark"] = "its statistics differ, through cells that were not printed"
    return figures | {name: max(error, cells[name]) for name in ("measured_error", "measured_drift")}
