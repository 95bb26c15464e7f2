"""Measures arguments and other plain values, which come with the metadata."""

import json
import math
import sys

from probe_tui.core.measure.arrays import Figures
from probe_tui.core.measure.masks import is_mask_value
from probe_tui.core.options import Tolerance
from probe_tui.parsers.model.slots import Scalar, Slot, nonfinite_bits

_MAX_SHOWN_CHARS = 200


def scalar_dtype(value: Scalar) -> str:
    return type(value).__name__


def scalar_text(value: Scalar) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str) and " " in value else str(value)
    return (text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "…") or '""'


def measure_scalars(golden: Slot | None, test: Slot | None, tolerance: Tolerance | None) -> Figures:
    a, b = (None if record is None else record.scalar for record in (golden, test))
    figures = _side("golden", a) | _side("test", b)
    if a is None or b is None:
        return figures
    if a == b or (a != a and b != b):
        return (
            figures
            | {"n_diff": 0, "n_outside": 0, "error": 0.0, "drift": 0.0, "coverage": 1.0}
            | ({"max_abs": 0} if _is_number(a) else {})
        )
    figures |= {"n_diff": 1, "n_outside": 1, "error": math.inf, "drift": math.inf, "coverage": 1.0}
    if not (_is_number(a) and _is_number(b)):
        return figures
    assert not isinstance(a, str) and not isinstance(b, str)
    if isinstance(a, float) and isinstance(b, float) and is_mask_value(a) and is_mask_value(b):
        return figures | {"n_outside": 0, "error": 0.0, "drift": 0.0, "remark": "each side's own mask value"}
    if not (math.isfinite(a) and math.isfinite(b)):
        return figures | {"nonfinite_differs": True}
    gap = abs(b - a)
    figures["max_abs"] = gap if _is_number(gap) else math.inf
    if a:
        figures |= dict.fromkeys(("max_rel", "rel_l2", "error", "drift"), figures["max_abs"] / abs(a))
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
