"""The error that recorded statistics reveal, for all rows of a block at once."""

from collections.abc import Callable

import numpy as np

from probe_tui.core.measure.masks import largest_unmasked, mask_floor
from probe_tui.core.options import Tolerance
from probe_tui.core.table.batch import Batch
from probe_tui.core.table.columns import SIDES
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NEGATIVE_INF


def statistics_errors(batch: Batch, tolerance: Tolerance | None) -> dict[str, Array]:
    """Gaps are held against the tensor's magnitude: the ratio of two means near zero says nothing."""
    scale = batch.get("scale")
    masked = np.logical_and.reduce(
        [batch.get(f"{side}_min") <= _by_dtype(batch, side, mask_floor) for side in SIDES]
    )

    def recorded(name: str) -> tuple[Array, Array]:
        # A norm or mean computed in 16 bits can overflow although every element is finite.
        golden, test = batch.get(f"golden_{name}"), batch.get(f"test_{name}") / scale
        usable = np.isfinite(golden) & np.isfinite(test) & (~masked if name != "max" else True)
        return np.where(usable, golden, np.nan), np.where(usable, test, np.nan)

    with np.errstate(all="ignore"):
        low, high, mean, norm = map(recorded, ("min", "max", "mean", "norm"))
        magnitude = np.fmax(np.abs(low[0]), np.abs(high[0]))
        gap = np.fmax.reduce([np.abs(test - golden) for golden, test in (low, high, mean)])
        norm_gap = np.abs(norm[1] - norm[0])
        error = np.fmax(
            np.where(gap == 0, 0, gap / magnitude), np.where(norm_gap == 0, 0, norm_gap / norm[0])
        )
        nonfinite = [batch.get(f"{side}_nonfinite") for side in SIDES]
        # One side may mask with -inf and the other with its lowest number. That excuses no +inf.
        largest = np.minimum(*(_by_dtype(batch, side, largest_unmasked) for side in SIDES))
        excused = masked & ~(np.fmax(*high) > largest)
        differs = (nonfinite[0] ^ nonfinite[1]) & ~np.where(excused, HAS_NEGATIVE_INF, 0) != 0
        for count in ("nan", "inf"):
            differs |= np.abs(batch.get(f"golden_{count}") - batch.get(f"test_{count}")) > 0
        columns = {"error": error, "drift": error, "nonfinite_differs": differs}
        if tolerance is not None:
            norm_slack = tolerance.atol * np.sqrt(np.fmax(batch.get("numel"), 1))
            outside = gap > tolerance.atol + tolerance.rtol * magnitude
            columns["n_outside"] = outside | (norm_gap > norm_slack + tolerance.rtol * norm[0])
    return columns


def _by_dtype(batch: Batch, side: str, figure: Callable[[str], float]) -> Array:
    name = f"{side}_dtype"
    figures: Array = np.array(list(map(figure, batch.words.get(name, [""]))))[batch.get(name)]
    return figures
