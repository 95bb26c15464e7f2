"""Measures arguments and other plain values, which come with the metadata."""

import json
import math
import sys

import numpy as np

from probe_tui.core.measure.masks import is_mask_value
from probe_tui.core.measure.values import Figures
from probe_tui.core.options import Tolerance
from probe_tui.core.table.batch import Update, updates_from
from probe_tui.core.table.schema import MEASURE
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Scalar, nonfinite_bits

_MAX_SHOWN_CHARS = 200


def scalar_dtype(value: Scalar) -> str:
    return type(value).__name__


def scalar_text(value: Scalar) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str) and " " in value else str(value)
    return (text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "…") or '""'


def measure_all_scalars(
    rows: Array, golden: Coded[Scalar | None], test: Coded[Scalar | None], tolerance: Tolerance | None
) -> list[Update]:
    """The same few values recur in every layer, so each pair of them is measured once."""
    rows_of: dict[tuple[Scalar | None, Scalar | None, type, type], list[int]] = {}
    for row, a, b in zip(rows.tolist(), golden.take(rows).tolist(), test.take(rows).tolist(), strict=True):
        rows_of.setdefault((a, b, type(a), type(b)), []).append(row)
    groups = list(rows_of.values())
    distinct = {at: measure_scalars(a, b, tolerance) for at, (a, b, _, _) in enumerate(rows_of)}
    updates = []
    for update in updates_from(MEASURE, distinct):
        repeats = np.repeat(np.arange(len(update.rows)), [len(groups[at]) for at in update.rows])
        updates.append(Update([row for at in update.rows for row in groups[at]], update.batch.take(repeats)))
    return updates


def measure_scalars(a: Scalar | None, b: Scalar | None, tolerance: Tolerance | None) -> Figures:
    """`a` is golden's, and `b` the test's."""
    figures = _side("golden", a) | _side("test", b)
    if a is None or b is None:
        return figures
    if a == b or (a != a and b != b):
        return (
            figures
            | {"n_diff": 0, "n_outside": 0, "measured_error": 0.0, "measured_drift": 0.0, "coverage": 1.0}
            | ({"max_abs": 0} if _is_number(a) else {})
        )
    figures |= {
        "n_diff": 1,
        "n_outside": 1,
        "measured_error": math.inf,
        "measured_drift": math.inf,
        "coverage": 1.0,
    }
    if not (_is_number(a) and _is_number(b)):
        return figures
    assert not isinstance(a, str) and not isinstance(b, str)
    if isinstance(a, float) and isinstance(b, float) and is_mask_value(a) and is_mask_value(b):
        return figures | {
            "n_outside": 0,
            "measured_error": 0.0,
            "measured_drift": 0.0,
            "remark": "each side's own mask value",
        }
    if not (math.isfinite(a) and math.isfinite(b)):
        return figures | {"nonfinite_differs": True}
    gap = abs(b - a)
    figures["max_abs"] = gap if _is_number(gap) else math.inf
    if a:
        figures |= dict.fromkeys(
            ("max_rel", "rel_l2", "measured_error", "measured_drift"), figures["max_abs"] / abs(a)
        )
    if tolerance is not None:
        figures["n_outside"] = int(gap > tolerance.atol + tolerance.rtol * abs(a))
    return figures


def _is_number(value: Scalar | None) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) <= sys.float_info.max)


def _side(side: str, value: Scalar | None) -> Figures:
    if value is None:
        return {}
    figures: Figures = {f"{side}_dtype": scalar_dtype(value), f"{side}_text": scalar_text(value)}
    if _is_number(value) and not isinstance(value, str):
        figures |= dict.fromkeys((f"{side}_min", f"{side}_max", f"{side}_mean"), value + 0)
        figures[f"{side}_nonfinite"] = nonfinite_bits(value, value)
    return figures
