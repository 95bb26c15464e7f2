"""What each row was computed in, and the error that rounding alone gives there."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.table.columns import Evidence
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.calls import HOUSEKEEPING, PARAMETER_GRADIENTS, ROUNDS_TO_BF16, ROUNDS_TO_FP16
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.dtypes import FLOATS, is_float
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


class Precision(NamedTuple):
    """An input's error counts as at least this much, even where the runs are equal."""

    eps: float
    one_call: float
    many_calls: float  # where the dump hides how many ops made a tensor


def _sixteen_bits(dtype: str) -> Precision:
    eps = FLOATS[dtype].eps
    return Precision(eps, eps / 4, 2 * eps)  # one rounding moves a row by 0.21 eps


# From fine to coarse. fp32 and fp64 also sum in their own type, where another order costs tens of eps.
PRECISIONS = {
    "exact": Precision(0.0, 0.0, 0.0),
    "fp64": Precision(FLOATS["float64"].eps, 2.5e-13, 2.5e-13),
    "fp32": Precision(FLOATS["float32"].eps, 5e-6, 5e-6),
    "fp16": _sixteen_bits("float16"),
    "bf16": _sixteen_bits("bfloat16"),
    # Only stored in these: more than one step of the format would pass anything.
    "fp8": Precision(2.0**-3, 2.0**-6, 2.0**-5),
    "fp8_e5m2": Precision(2.0**-2, 2.0**-5, 2.0**-4),
}
EPS, ONE_CALL, MANY_CALLS = np.array(list(PRECISIONS.values())).T
CODES = {name: code for code, name in enumerate(PRECISIONS)}
CODES["tf32"] = CODES["fp16"]  # the same ten bits of mantissa
_OF_DTYPE = {
    **dict.fromkeys(("float64", "complex128", "float128"), "fp64"),
    **dict.fromkeys(("float32", "complex64", "float"), "fp32"),  # a Python number is often an fp32 widened
    **dict.fromkeys(("float16", "complex32"), "fp16"),
    "bfloat16": "bf16",
}


def precision_code(dtype: str) -> int:
    if dtype in _OF_DTYPE or not is_float(dtype):
        return CODES[_OF_DTYPE.get(dtype, "exact")]
    return CODES["fp8" if "e4m3" in dtype else "fp8_e5m2"]


def eps_of(dtype: str) -> float:
    return list(PRECISIONS.values())[precision_code(dtype)].eps


def spreading_code(dtype: str) -> int:
    """The precision that a result of this dtype hands on to what is computed from it."""
    return code if (code := precision_code(dtype)) <= CODES["bf16"] else 0


def own_precisions(table: Measurements, given: str | None) -> Array:
    """For each row, the code of the coarsest type that its own values or `--precision` tell of."""
    own = np.maximum(*(side.dtype.map(precision_code, np.int8) for side in (table.golden, table.test)))
    unnamed = ~table.golden.dtype.is_set & ~table.test.dtype.is_set
    own[unnamed] = CODES[given or "bf16"]
    # An fp32 run can load 16-bit weights. They, and the embeddings from them, tell nothing of its sums.
    is_computed = (table.n_diff > 0) & (table.role != Role.PARAMETER)
    is_computed &= ~table.gradient | (table.call < 0)  # a gradient whose terms cancel has few bits by itself
    # Printed cells differ from any array by their digits alone.
    is_computed &= (table.best_evidence != Evidence.SAMPLE) | (table.measured_error > ONE_CALL[CODES["fp32"]])
    for side in table.sides:
        own = np.maximum(own, side.holds.map(precision_code, np.int8) * is_computed)
    if given is not None:
        own[is_rounded(table, own) & (own < CODES[given])] = CODES[given]
    codes: Array = own
    return codes


def is_rounded(table: Measurements, own: Array) -> Array:
    """Floats, other than the arguments of a call, which a run does not compute."""
    rounded: Array = (own > 0) & ~(table.scalar & (table.role != Role.OUTPUT) & (table.call >= 0))
    return rounded


def call_precisions(table: Measurements, own: Array) -> Array:
    """An output was computed in the coarsest type of its call's tensors, or in that of autocast."""
    spreading = np.where(is_rounded(table, own) & (own <= CODES["bf16"]), own, 0)
    calls = max(int(column.max(initial=0)) for column in (table.call, table.forward))
    by_call = np.zeros(calls + 2, np.int8)  # the last is for rows without a call
    np.maximum.at(by_call, table.call, spreading * (table.role != Role.OUTPUT) * (table.call >= 0))
    codes: Array = np.maximum(by_call[table.call], table.hidden_level)
    for trait, name in ((ROUNDS_TO_FP16, "fp16"), (ROUNDS_TO_BF16, "bf16")):
        codes[(table.traits & trait > 0) & (codes < CODES[name])] = CODES[name]
    # Under autocast, a weight's gradient is computed like its module's result, and only stored in fp32.
    is_output = table.role == Role.OUTPUT
    if (of_weights := (table.traits & PARAMETER_GRADIENTS > 0) & (table.forward >= 0)).any():
        np.maximum.at(by_call, table.call, np.maximum(codes, spreading) * is_output * (table.call >= 0))
        _share_among_tied(table, by_call)
        codes[of_weights] = np.maximum(codes[of_weights], by_call[table.forward[of_weights]])
    return np.where(is_output & (own > 0), np.maximum(codes, own), own)


def _share_among_tied(table: Measurements, by_call: Array) -> None:
    """An embedding's gradient also holds that of the head which has the same weight."""
    golden = table.golden
    rows = np.flatnonzero((table.role == Role.PARAMETER) & (table.call >= 0) & (golden.min < golden.max))
    keys = digest(rows, table.block, table.numel, golden.min, golden.max, golden.mean, golden.norm)
    weight = np.unique(keys, return_inverse=True)[1]
    coarsest = np.zeros(len(rows), np.int8)
    np.maximum.at(coarsest, weight, by_call[table.call[rows]])
    np.maximum.at(by_call, table.call[rows], coarsest[weight])


def precisions_so_far(table: Measurements, of_call: Array, shows_inputs: Array, is_made: Array) -> Array:
    """The coarsest type of the trace up to each row, for rows whose own inputs the dump hides."""
    rounded = is_rounded(table, of_call) & is_made
    # Where inputs are shown, a cast counts through the calls that take its result, if any does.
    counts = rounded & ~(shows_inputs & (table.traits & HOUSEKEEPING > 0))
    made = np.maximum(np.where(counts & (of_call <= CODES["bf16"]), of_call, 0), table.hidden_level)
    offset = table.block.astype(np.int64) * len(PRECISIONS)  # so that the running maximum restarts
    so_far = np.maximum.accumulate(made + offset) - offset
    for code in (CODES["fp16"], CODES["bf16"]):  # through the weights, it reaches all later steps
        if (at_level := made == code).any():
            so_far = np.where(table.step > table.step[at_level].min(), np.maximum(so_far, code), so_far)
    return np.where(rounded, np.maximum(so_far, of_call), of_call).astype(np.int8)
