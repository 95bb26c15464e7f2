"""Measures a call's dumped outputs against its replay, and works out the error that each may have."""

import math
from collections.abc import Iterator

import numpy as np

from probe_tui.core.judge.allowance import LIMIT
from probe_tui.core.judge.precision import PRECISIONS, eps_of
from probe_tui.core.measure.masks import FINITE_MASK, mask_level
from probe_tui.core.measure.values import Figures, measure, unreadable
from probe_tui.core.options import Tolerance
from probe_tui.core.replay.allow_list import Family, stem
from probe_tui.core.replay.operands import load
from probe_tui.core.replay.prepare import HALVES, Prepared, Unreplayable
from probe_tui.core.table.columns import Evidence, State
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import FLOATS, is_float
from probe_tui.parsers.model.lazy import Array, MemoryArray

_BUDGETS = {
    # One rounding is half an eps. Healthy calls reach 0.5.
    "float16": PRECISIONS["fp16"].eps,
    "bfloat16": PRECISIONS["bf16"].eps,
    # These accumulate in their own dtype, in any order.
    "float32": LIMIT * PRECISIONS["fp32"].many_calls,
    "float64": LIMIT * PRECISIONS["fp64"].many_calls,
}
_COMPOSITE_ROUNDINGS = 3
_PRODUCT_ROUNDINGS = 1.5  # a bias may be added to the rounded product
# The gap between the smallest values. Accelerators flush the subnormals of all but fp16 to zero.
_UNDERFLOW = {name: FLOATS[name].smallest_normal for name in _BUDGETS} | {
    "float16": FLOATS["float16"].smallest
}
# The loss of a confident prediction is the logarithm of a sum that was rounded beside 1.
_LOGARITHMS = ("log_softmax", "cross_entropy")
_JUDGING = ("measured_error", "measured_drift", "worst_index", "nonfinite_differs")


def plain_budget(call: Prepared, dtype: str) -> float:
    roundings = {Family.COMPOSITE: _COMPOSITE_ROUNDINGS, Family.PRODUCT: _PRODUCT_ROUNDINGS}
    return _BUDGETS.get(dtype, 0.0) * (roundings.get(call.family, 1) if dtype in HALVES else 1)


def unchecked(reason: str) -> Figures:
    return {"state": State.MEASURED, "best_evidence": Evidence.NONE, "not_replayed": reason}


def check(call: Prepared, tolerance: Tolerance | None) -> list[Figures]:
    """The columns of each output's row."""
    from probe_tui.core.replay.execute import execute

    try:
        with np.errstate(all="ignore"):
            return [_check_output(call, at, result, tolerance) for at, result in enumerate(execute(call))]
    except Unreplayable as error:
        return [unchecked(str(error))] * len(call.outputs)
    except DumpError as error:
        return [unreadable(str(error))] * len(call.outputs)


def _check_output(call: Prepared, at: int, result: Array, tolerance: Tolerance | None) -> Figures:
    dtype, dumped = call.outputs[at].dtype, load(call.outputs[at])
    figures = measure(MemoryArray(result), MemoryArray(dumped), tolerance)
    if figures["state"] != State.MEASURED:
        return figures
    if dtype not in _BUDGETS:
        if (
            figures["n_diff"]
            and call.family == Family.SELECTING
            and _tied(load(call.inputs[0]), result, dumped)
        ):
            return unchecked("its indices differ only among equal values")
        return figures | {"replay_budget": 0.0}
    # A mask's size would hide any error in the other elements.
    dumped = dumped.astype(np.float64)
    padding = _padded_queries(call) & np.isfinite(dumped)
    masked = (result <= mask_level(dtype)) & (dumped <= mask_level(dtype)) | padding
    if masked.any():
        rest = _measure_unmasked(result, dumped, masked)
        figures |= {name: rest[name] for name in _JUDGING}
    allowed, remarks = plain_budget(call, dtype), []
    if padding.any():
        remarks.append("queries that are masked entirely are left out")
    if call.autocast:
        remarks.append(f"inputs rounded to {call.autocast} first, as by autocast")
    if figures["measured_error"] > allowed:
        for extra, cause in _allowances(call, at, result, masked):
            if extra > allowed / 10:
                remarks.append(f"the budget allows for {cause}")
            allowed += extra
    # A result of zeros makes any error infinite, and an infinite budget would pass it.
    allowed = allowed if math.isfinite(allowed) else plain_budget(call, dtype)
    if figures["measured_error"] > allowed and _only_underflows(result, dumped, dtype):
        return unchecked(f"its result is too small for {dtype}")
    return figures | {"replay_budget": allowed, "remark": "; ".join(remarks)}


def _padded_queries(call: Prepared) -> Array:
    """Where a finite mask covers every key, it swallows the scores in fp32 but not in float64."""
    if (mask := call.attention_mask) is None or not is_float(mask.dtype) or not mask.shape:
        return np.zeros((), bool)
    highest = load(mask).astype(np.float64).max(axis=-1, keepdims=True, initial=-np.inf)
    padded: Array = np.isfinite(highest) & (highest <= FINITE_MASK)
    return padded


def _measure_unmasked(result: Array, other: Array, masked: Array) -> Figures:
    golden, test = (MemoryArray(np.where(masked, 0, side.astype(np.float64))) for side in (result, other))
    return measure(golden, test)


def _only_underflows(result: Array, dumped: Array, dtype: str) -> bool:
    return bool((np.abs(result - dumped) <= _UNDERFLOW[dtype]).all())


def _allowances(call: Prepared, at: int, result: Array, masked: Array) -> Iterator[tuple[float, str]]:
    """What a healthy kernel can add to one rounding, on these very inputs."""
    from probe_tui.core.replay.execute import execute

    dtype = call.outputs[at].dtype
    values = result[np.isfinite(result) & ~masked]
    if values.any():
        size = float(np.sqrt(np.mean(np.square(values))))
        yield _UNDERFLOW[dtype] / size, "underflow"
        if stem(call.op) in _LOGARITHMS:
            yield _COMPOSITE_ROUNDINGS * eps_of(dtype) / size, "a logarithm near 1"
    if call.family in (Family.SUMMING, Family.PRODUCT, Family.COMPOSITE):
        # Rounding while accumulating does what slightly different inputs would.
        jitter = _BUDGETS["float64" if dtype == "float64" else "float32"]
        if dtype in HALVES and stem(call.op) in ("add", "sub", "rsub") and _has_narrow_addend(call):
            jitter = _BUDGETS[dtype] / 2
        response = _measure_unmasked(result, execute(call, jitter)[at], masked)["measured_error"]
        yield response, "terms that cancel"


def _has_narrow_addend(call: Prepared) -> bool:
    """A Python number, or a wider tensor, may be rounded to the output's dtype before it is added."""
    return [tensor.dtype for tensor in call.inputs] != [call.outputs[0].dtype] * 2 or "alpha" in call.kwargs


def _tied(values: Array, ours: Array, theirs: Array) -> bool:
    """Whether both sets of indices pick equal values, along some axis or from the axes after it."""
    for axis in range(values.ndim):
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        for source, shape in ((values, (*before, -1, *after)), (values.reshape(*before, -1), (*before, -1))):
            try:
                picks = [np.take_along_axis(source, side.reshape(shape), axis) for side in (ours, theirs)]
            except (ValueError, IndexError):
                continue
            if np.array_equal(picks[0].astype(np.float64), picks[1].astype(np.float64), equal_nan=True):
                return True
    return False
