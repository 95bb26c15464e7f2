"""Measures the printed cells of a log against the same cells of a whole array."""

import numpy as np

from probe_tui.core.measure.printed_cells import measure_printed
from probe_tui.core.measure.values import Figures, format_shape, measure
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import Evidence, State
from probe_tui.parsers.model.lazy import ArrayRef, LazyArray, PrintedArray, Totals


def measure_excerpt(
    golden: ArrayRef, test: ArrayRef, tolerance: Tolerance | None, scale: float, places: tuple[str, ...]
) -> Figures:
    """One side is printed, and the other whole. `places` name the two files."""
    printed = golden.printed or test.printed
    assert printed is not None
    side, whole = ("test", test) if golden.printed else ("golden", golden)
    # Reading all of it shows damage, and a NaN outside the printed cells.
    alone = measure(None if golden.printed else golden, None if test.printed else test, places=places)
    if alone["state"] == State.UNREADABLE:
        return alone
    own = {name: value for name, value in alone.items() if name.startswith(f"{side}_")}
    array = whole.resolve()
    if array.dtype.kind in "cUSO":
        remark = "printed cells are compared only with real numbers"
        return own | {"state": State.MEASURED, "best_evidence": Evidence.NONE, "remark": remark}
    excerpt = _same_cells(array, printed)
    if printed.totals and f"{side}_min" in own:
        excerpt.totals = Totals(*(own[f"{side}_{name}"] for name in Totals._fields[:-1]))
    figures = measure_printed(golden.printed or excerpt, test.printed or excerpt, tolerance, scale)
    return figures | own | {f"{side}_shape": format_shape(array.shape)}


def _same_cells(array: LazyArray, printed: PrintedArray) -> PrintedArray:
    places = printed.places if array.shape == printed.shape else printed.places[:0]
    return PrintedArray(array.shape, places, array.pick(places).astype(np.float64))
