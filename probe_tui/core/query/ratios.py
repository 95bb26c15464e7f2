"""test / golden for the four statistics, and the marks that highlight a row of the ratio view."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from probe_tui.core.table.table import Side, Table
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_INF, HAS_NAN

RATIO_BAND = 0.05
FLUSHED_SHARE = 0.05  # of golden's non-zero elements; rounding alone flips a ReLU here and there
_INT32_MAX = 2**31 - 1
_FP16 = FLOATS["float16"]
_WIDER_THAN_FP16 = ("bfloat16", "float32", "float64")


class Mark(NamedTuple):
    words: str
    columns: tuple[str, ...]  # those that it highlights


# One run is stored as golden, but its marks do not say so.
_MARKS = {
    "max ratio": Mark("max ratio off", ("ratio_max",)),
    "min ratio": Mark("min ratio off", ("ratio_min",)),
    "mean ratio": Mark("mean ratio off", ("ratio_mean",)),
    "norm ratio": Mark("norm ratio off", ("ratio_norm",)),
    "test nan": Mark("NaN", ("test_nan",)),
    "test inf": Mark("Inf", ("test_inf",)),
    "golden nan": Mark("NaN in golden", ("golden_nan",)),
    "golden inf": Mark("Inf in golden", ("golden_inf",)),
    "lone nan": Mark("NaN", ("golden_nan",)),
    "lone inf": Mark("Inf", ("golden_inf",)),
    "max range": Mark("max beyond the test dtype's range", ("golden_max", "test_max", "test_dtype")),
    "min range": Mark("min beyond the test dtype's range", ("golden_min", "test_min", "test_dtype")),
    "max fp16": Mark("max would overflow fp16", ("golden_max",)),
    "min fp16": Mark("min would overflow fp16", ("golden_min",)),
    "flushed": Mark("gradient flushed to zero", ("test_zero",)),
    "flushed fp16": Mark("gradient would flush to zero in fp16", ("golden_max", "golden_min")),
    "numel": Mark("numel beyond int32", ("numel",)),
}
_BITS = {name: 1 << place for place, name in enumerate(_MARKS)}
MARKS = {_BITS[name]: mark for name, mark in _MARKS.items()}

Rows = Array | slice
_Findings = Iterator[tuple[str, Array]]


def ratio(table: Table, statistic: str, rows: Rows) -> Array:
    """Infinite where only golden is 0, and empty where both are."""
    with np.errstate(all="ignore"):
        quotient: Array = getattr(table.test, statistic)[rows] / getattr(table.golden, statistic)[rows]
    return quotient


def marks(table: Table, rows: Rows) -> Array:
    """The bits of `MARKS` for each row."""
    bits = np.where(table.numel[rows] > _INT32_MAX, _BITS["numel"], 0).astype(np.uint32)
    checks = (_predicted_faults,) if len(table.sides) == 1 else (_ratios_off, _beyond_range, _flushed)
    with np.errstate(all="ignore"):
        for check in (_nonfinite, *checks):
            for name, holds in check(table, rows):
                bits[holds] |= _BITS[name]
    return bits


def _dtypes(side: Side, rows: Rows) -> Coded[str]:
    return Coded(side.dtype.codes[rows], side.dtype.values)


def _nonfinite(table: Table, rows: Rows) -> _Findings:
    """An intended infinity, as in a mask, is not marked."""
    for side in table.sides:
        name = side.label or "lone"
        bits = np.where(side.has_unexpected_nonfinite[rows], side.nonfinite[rows], 0)
        yield f"{name} nan", bits & HAS_NAN > 0
        yield f"{name} inf", bits & HAS_INF > 0


def _ratios_off(table: Table, rows: Rows) -> _Findings:
    scale = table.scale[rows]
    # The ratio of two values near zero is noise: the gap must also be beyond the tensor's rounding.
    # Behind a fault the budget grows with the inputs' error, and would excuse any ratio.
    share = table.budget[rows]
    if not table.setup.tolerance:
        share = np.where(table.failing[rows], table.rounding[rows], np.maximum(share, table.rounding[rows]))
    rounding = np.nan_to_num(share * table.golden.magnitude(rows), posinf=0)
    overflows = table.test.has_unexpected_nonfinite[rows]
    for statistic in ("max", "min", "mean", "norm"):
        golden = getattr(table.golden, statistic)[rows]
        gap = np.abs(getattr(table.test, statistic)[rows] / scale - golden)
        floor = 0 if statistic == "norm" else rounding
        is_off = (gap > RATIO_BAND * np.abs(golden)) & (gap > floor)
        yield f"{statistic} ratio", is_off & ~table.excused[rows] & (np.isfinite(gap) | overflows)


def _beyond_range(table: Table, rows: Rows) -> _Findings:
    """What the test tensor should hold, but cannot."""
    limit = _dtypes(table.test, rows).map(
        lambda dtype: FLOATS[dtype].overflows_from if dtype in FLOATS else np.inf, float
    )
    for statistic in ("max", "min"):
        yield f"{statistic} range", _exceeds(table, statistic, rows, limit)


def _exceeds(table: Table, statistic: str, rows: Rows, limit: Array | float) -> Array:
    expected = np.abs(getattr(table.golden, statistic)[rows]) * table.scale[rows]
    exceeds: Array = np.isfinite(expected) & (expected >= limit)
    return exceeds


def _flushed(table: Table, rows: Rows) -> _Findings:
    golden_zeros = table.golden.zero[rows]
    lost = table.test.zero[rows] - golden_zeros
    many = (lost > 1) & (lost > FLUSHED_SHARE * (table.numel[rows] - golden_zeros))
    # Where a dump counts no zeros, its extremes still show a gradient that is all gone.
    wiped = (table.test.magnitude(rows) == 0) & (table.golden.magnitude(rows) > 0)
    yield "flushed", table.gradient[rows] & (many | wiped) & (table.test.nonfinite[rows] == 0)


def _predicted_faults(table: Table, rows: Rows) -> _Findings:
    if (
        "float16" in table.golden.dtype.values
    ):  # what such a run keeps wider, a scaled loss for one, may be large
        return
    wide = _dtypes(table.golden, rows).map(_WIDER_THAN_FP16.__contains__)
    for statistic in ("max", "min"):
        yield f"{statistic} fp16", wide & _exceeds(table, statistic, rows, _FP16.overflows_from)
    size = table.golden.magnitude(rows) * table.scale[rows]
    yield "flushed fp16", wide & table.gradient[rows] & (size > 0) & (size <= _FP16.smallest / 2)


@cache
def describe_marks(bits: int) -> str:
    return "; ".join(mark.words for bit, mark in MARKS.items() if bits & bit)


@cache
def marked_columns(bits: int) -> frozenset[str]:
    return frozenset(column for bit, mark in MARKS.items() if bits & bit for column in mark.columns)


def abnormal_ops(table: Table) -> list[str]:
    """The op types that have a marked row, in the order in which their first one comes."""
    codes = table.op.codes[table.in_order(marks(table, slice(None)) > 0)]
    firsts = np.sort(np.unique(codes, return_index=True)[1])
    return [table.op.values[code] for code in codes[firsts].tolist() if code]
