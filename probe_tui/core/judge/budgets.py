"""How much relative error each row may have, and why."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.calls import ROUNDS_TO_BF16, ROUNDS_TO_FP16
from probe_tui.parsers.model.dtypes import FLOATS, is_float
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


class Level(NamedTuple):
    eps: float
    stored: float  # the budget of a tensor that may merely have been rounded to this type
    computed: float  # the budget of one that a chain of operations made in it


_FP16_EPS, _BF16_EPS = FLOATS["float16"].eps, FLOATS["bfloat16"].eps
# From fine to coarse.
LEVELS = {
    "exact": Level(0.0, 0.0, 0.0),
    # Thousands of roundings, but far below anything that passed through fp32.
    "fp64": Level(FLOATS["float64"].eps, 1e-12, 1e-12),
    # Another order of summation, as on other hardware, moves results by tens of eps.
    "fp32": Level(FLOATS["float32"].eps, 2e-5, 2e-5),
    # Two roundings when stored. Healthy GPT-2 in 16 bits reaches 8.2 eps at one element.
    "fp16": Level(_FP16_EPS, 2 * _FP16_EPS, 12 * _FP16_EPS),
    "bf16": Level(_BF16_EPS, 2 * _BF16_EPS, 12 * _BF16_EPS),
    # One step of the format: twelve would pass anything.
    "fp8": Level(2.0**-3, 2.0**-3, 2.0**-3),
    "fp8_e5m2": Level(2.0**-2, 2.0**-2, 2.0**-2),
    # The dump names no dtype. Statistics of healthy bf16 gradients reach 4.1%.
    "unnamed": Level(_BF16_EPS, 0.06, 0.06),
}
_CODE = {name: code for code, name in enumerate(LEVELS)}
_LEVEL_OF_DTYPE = {
    "": "unnamed",
    "float64": "fp64",
    "complex128": "fp64",
    "float128": "fp64",
    "float32": "fp32",
    "complex64": "fp32",
    "float": "fp32",  # a Python number, often an fp32 widened
    "float16": "fp16",
    "complex32": "fp16",
    "bfloat16": "bf16",
}
_LEVEL_OF_PRECISION = {"tf32": "fp16"}  # the same ten bits of mantissa


def level_code(dtype: str) -> int:
    if dtype in _LEVEL_OF_DTYPE:
        return _CODE[_LEVEL_OF_DTYPE[dtype]]
    if is_float(dtype):
        return _CODE["fp8" if "e4m3" in dtype else "fp8_e5m2"]
    return _CODE["exact"]


def eps_of(dtype: str) -> float:
    return list(LEVELS.values())[level_code(dtype)].eps


def spreading_level(dtype: str) -> int:
    """The level that an output of this dtype hands on to whatever is computed after it."""
    code = level_code(dtype)
    return code if code <= _CODE["bf16"] else 0


def default_budgets(table: Measurements, precision: str | None) -> tuple[Array, Array]:
    """Each row's budget, and the eps of the precision that it was computed in."""
    golden, test = (side.dtype.map(level_code, np.int8) for side in (table.golden, table.test))
    unnamed = _CODE["unnamed"]
    own = np.maximum(np.where(golden == unnamed, test, golden), np.where(test == unnamed, golden, test))
    in_trace = table.call >= 0
    is_argument = table.scalar & (table.role != Role.OUTPUT) & in_trace
    rounded = (own > 0) & ~is_argument
    # No op has touched the weights with which a run starts.
    in_trace &= (table.role != Role.PARAMETER) | (table.step > 0)
    level = np.where(rounded & in_trace, np.maximum(own, _inherited_levels(table, own)), own)
    if precision is not None:
        given = _CODE[_LEVEL_OF_PRECISION.get(precision, precision)]
        in_trace |= (own <= given) | (own == unnamed)  # what is stored coarser than that was only rounded
        level = np.where(rounded, np.where(own == unnamed, given, np.maximum(level, given)), level)
    eps, stored, computed = np.array(list(LEVELS.values())).T
    return np.where(in_trace, computed[level], stored[level]), eps[level]


def replay_budgets(table: Measurements, precision: str | None) -> Array:
    """A replayed call inherits nothing. A precision says that its kernel may round more than its dtype."""
    allowed: Array = np.nan_to_num(table.replay_budget)
    if precision is None:
        return allowed
    level = LEVELS[_LEVEL_OF_PRECISION.get(precision, precision)]
    return np.where(allowed > 0, np.maximum(allowed, level.stored), 0.0)


def _inherited_levels(table: Measurements, own: Array) -> Array:
    """The coarsest type of any output so far: an fp32 op inherits the error of a bf16 one before it."""
    spreads = (table.role == Role.OUTPUT) & (own <= _CODE["bf16"])
    made = np.maximum(np.where(spreads, own, 0), table.hidden_level).astype(np.int64)
    for trait, name in ((ROUNDS_TO_FP16, "fp16"), (ROUNDS_TO_BF16, "bf16")):
        hidden = spreads & (table.traits & trait > 0)
        made[hidden] = np.maximum(made[hidden], _CODE[name])
    offset = table.block.astype(np.int64) * len(LEVELS)  # so that the running maximum restarts
    so_far: Array = np.maximum.accumulate(made + offset) - offset
    for code in (_CODE["fp16"], _CODE["bf16"]):  # through the weights, it reaches all later steps
        if (at_level := made == code).any():
            so_far = np.where(table.step > table.step[at_level].min(), np.maximum(so_far, code), so_far)
    return so_far
