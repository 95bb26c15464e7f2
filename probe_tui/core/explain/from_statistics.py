"""The kinds that recorded statistics alone can show."""

import numpy as np

from probe_tui.core.explain.case import Case, Explanation, offset_by
from probe_tui.core.explain.elementwise import RANGES, with_limit
from probe_tui.core.phrases import number
from probe_tui.core.table.columns import Kind
from probe_tui.core.table.table import Table


def explain_statistics(table: Table, row: int, case: Case) -> Explanation | None:
    golden, test = (
        np.array([s.min[row], s.max[row], s.mean[row], s.norm[row]]) for s in (table.golden, table.test)
    )
    test = test / case.scale
    _, tiny, largest = RANGES.get(case.test_dtype, RANGES["float16"])
    if table.test.nonfinite[row]:
        if np.isfinite(case.magnitude) and case.magnitude * case.scale > largest and np.isinf(test[:2]).any():
            name = case.test_dtype if case.test_dtype in RANGES else "float16"
            return Explanation(
                Kind.OVERFLOW,
                f"values up to {number(case.magnitude * case.scale)} overflowed {with_limit(name)}",
            )
        return None
    if not (np.isfinite(golden[:2]).all() and np.isfinite(test[:2]).all()) or table.similarity[row] < 0.99:
        return None
    if not test[:2].any():
        if case.magnitude * case.scale < tiny:
            return Explanation(
                Kind.UNDERFLOW, f"all values, up to {number(case.magnitude)}, underflowed to zero"
            )
        return Explanation(Kind.NONE, "test is all zero")
    if not case.error > case.budget:  # only the checksums differ
        return None
    with np.errstate(all="ignore"):
        return _scale(golden, test, case) or _offset(golden, test, case)


def _scale(golden: np.ndarray, test: np.ndarray, case: Case) -> Explanation | None:
    factor = float(np.abs(test[:2]).max() / case.magnitude)
    gaps = np.abs(test / factor - golden) / [case.magnitude, case.magnitude, case.magnitude, golden[3]]
    # A few figures agree by chance more easily than a whole tensor does.
    if not np.isfinite(factor) or (gaps > min(case.rounding, abs(factor - 1) / 20)).any():
        return None
    telling = np.unique(np.abs(golden[np.abs(golden) > case.magnitude / 20])).size
    return case.scaled(factor) if telling > 2 or case.named_factor(factor) else None


def _offset(golden: np.ndarray, test: np.ndarray, case: Case) -> Explanation | None:
    shifts = test[:3] - golden[:3]
    alike = np.ptp(shifts) <= min(case.budget * case.magnitude, abs(shifts[2]) / 20)
    return offset_by(float(shifts[2])) if alike and shifts[2] and golden[0] < golden[1] else None
