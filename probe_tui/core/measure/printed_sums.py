"""Adds the sum of a whole tensor to what its few printed cells tell. Only the sum covers the others."""

import math

from probe_tui.core.measure.values import Figures
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import SIDES, State
from probe_tui.parsers.model.lazy import ArrayRef
from probe_tui.parsers.model.slots import Stats

# Corner cells are no rows, and these figures count what printing did to them.
_OF_ROWS = ("median_error", "slope", "worst_row_error", "worst_row", "line_error")
_CHANCE = 4  # one sum can be this much further off than the elements are
_PLAIN_GAP = 0.001


def with_sums(
    figures: Figures,
    arrays: tuple[ArrayRef | None, ArrayRef | None],
    stated: tuple[Stats | None, Stats | None],
    tolerance: Tolerance | None,
    scale: float,
) -> Figures:
    """`stated` has the mean of each printed side. That of a whole array is among the `figures`."""
    figures = {name: value for name, value in figures.items() if name not in _OF_ROWS}
    if figures["state"] != State.MEASURED:
        return figures
    means, sizes, knows_all = [], [], True
    for side, array, stats in zip(SIDES, arrays, stated, strict=True):
        if array is None:
            continue
        mean, count = figures.get(f"{side}_mean", math.nan), figures["numel"]
        if array.printed:
            mean, count = stats.mean if stats else math.nan, count * figures["coverage"]
            figures[f"{side}_nonfinite"] |= stats.nonfinite if stats else 0
            knows_all &= stats is not None
        means.append(mean)
        sizes.append(figures.get(f"{side}_norm", math.nan) / math.sqrt(max(count, 1)))
    if len(means) < 2 or not arrays[0]:
        return figures
    if knows_all and bool(figures["golden_nonfinite"]) != bool(figures["test_nonfinite"]):
        return figures | {"nonfinite_differs": True}
    gap, size = abs(means[1] / scale - means[0]), max(sizes[0], sizes[1] / scale)
    if not (0 < gap < math.inf and size > 0):
        return figures
    # Errors cancel along a row, but each token may repeat those of the one before.
    shape = arrays[0].resolve().shape
    width = figures["numel"] / next((length for length in shape[:-1] if length > 1), 1)
    error = gap / max(_CHANCE * size / math.sqrt(width), _CHANCE * abs(means[0]))
    if tolerance is not None and error > tolerance.rtol and gap > tolerance.atol:
        figures["n_outside"] = max(figures["n_outside"], 1)
    if error > max(_CHANCE * figures["measured_error"], _PLAIN_GAP):
        figures["remark"] = "the sums differ, through cells that were not printed"
    return figures | {name: max(error, figures[name]) for name in ("measured_error", "measured_drift")}
