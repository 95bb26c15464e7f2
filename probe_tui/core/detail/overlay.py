"""A row's two arrays, laid over each other."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probe_tui.core.measure.rows import Grid
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.core.views.operations import permute, reshape
from probe_tui.parsers.errors import DumpError, ProbeError, describe
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import SLAB_ELEMENTS, Array, LazyArray, Shape, Window, shape_of, whole

# How an element compares, from best to worst.
UNKNOWN, EQUAL, WITHIN, BEYOND, NONFINITE = range(5)
_TYPICAL_PEAK = 4  # the largest element of an ordinary row, over its root mean square
_SAFE_DECADES = 100
_EXACT_INTEGERS = 2.0**53  # from here on, a float64 skips some


@dataclass(frozen=True)
class Patch:
    """The same window of both sides. Each `has_` tells where that side has an element."""

    golden: Array
    test: Array
    has_golden: Array
    has_test: Array
    difference: Array  # test - golden; NaN where that has no meaning
    level: Array

    @property
    def relative(self) -> Array:
        if not is_numeric(self.golden):
            return self.difference
        with np.errstate(all="ignore"):
            quotient: Array = np.where(self.difference == 0, 0, self.difference / np.abs(widen(self.golden)))
        return quotient


def is_numeric(values: Array | LazyArray) -> bool:
    return values.dtype.kind not in "USOT"


@dataclass(frozen=True)
class OpenPair:
    golden: LazyArray | None
    test: LazyArray | None
    problems: tuple[str, ...]
    scale: float
    allowed: Tolerance  # what one element may be off by
    signs: bool = False  # the arrays only say which elements are above zero
    how: str = ""  # the sides' own shapes, where they differ, and what was done about it
    unit: float = 1.0  # what to divide by, so that a square stays within float64

    @property
    def is_lone(self) -> bool:
        return self.golden is None or self.test is None

    @property
    def is_printed(self) -> bool:
        return any(array and array.printed for array in (self.golden, self.test))

    @property
    def has_numbers(self) -> bool:
        """Whether the size of an element, or of an error, means anything."""
        sides = [array for array in (self.golden, self.test) if array is not None]
        return self.has_values and not self.signs and all(map(is_numeric, sides))

    @property
    def shape(self) -> Shape:
        """Large enough for both sides, should their shapes differ."""
        shapes = [array.shape for array in (self.golden, self.test) if array is not None]
        axes = max(map(len, shapes), default=0)
        return tuple(map(max, zip(*((1,) * (axes - len(s)) + s for s in shapes), strict=True)))

    @property
    def has_values(self) -> bool:
        return (self.golden is not None or self.test is not None) and 0 not in self.shape

    @property
    def row_keys(self) -> Array | None:
        """What labels the first axis of a keyed table."""
        array = self.golden or self.test
        return None if array is None else array.row_keys

    @property
    def is_keyed(self) -> bool:
        return self.row_keys is not None

    @cached_property
    def key_digits(self) -> int:
        keys = self.row_keys
        return 0 if keys is None else max(len(str(end)) for end in (keys.min(initial=0), keys.max(initial=0)))

    def describe_index(self, index: tuple[int, ...]) -> str:
        """Such as `[1, 4, 9]`, or `[key 2105, 6]`."""
        parts = list(map(str, index))
        if self.row_keys is not None and index[0] < len(self.row_keys):
            parts[0] = f"key {self.row_keys[index[0]]}"
        return f"[{', '.join(parts)}]"

    def key_to_index(self, text: str) -> str:
        """In a keyed table, the first number that the user types is a key."""
        key, comma, rest = text.partition(",")
        if self.row_keys is None or not re.fullmatch(r"\s*-?[0-9]{1,19}\s*", key):
            return text
        if not len(rows := np.flatnonzero(self.row_keys == int(key))):
            raise ProbeError(f"key {int(key)} is not among the keys that were compared")
        return f"{rows[0]}{comma}{rest}" if comma or len(self.shape) == 1 else f"{rows[0]}:"

    def read(self, window: Window) -> Patch:
        (golden, has_golden), (test, has_test) = _read(self.golden, window), _read(self.test, window)
        shared = has_golden & has_test
        if self.scale == 1 and golden.dtype == test.dtype and shared.all() and np.array_equal(golden, test):
            same = np.full(golden.shape, EQUAL, np.uint8)  # most of a large pair, so worth a short cut
            return Patch(golden, test, has_golden, has_test, np.zeros(golden.shape), same)
        with np.errstate(all="ignore"):
            difference, level = self._compare(golden, test)
            if self.golden is None or self.test is None:
                alone = test if self.golden is None else golden
                nonfinite = ~np.isfinite(widen(alone)) if is_numeric(alone) else False
                level, shared = (
                    np.where(nonfinite & (has_golden | has_test), NONFINITE, UNKNOWN),
                    np.asarray(True),
                )
        difference = np.where(has_golden & has_test, difference, np.nan)
        return Patch(golden, test, has_golden, has_test, difference, np.where(shared, level, UNKNOWN))

    def _compare(self, golden: Array, test: Array) -> tuple[Array, Array]:
        if self.signs or not (is_numeric(golden) and is_numeric(test)):
            equal = golden.astype(object) == test.astype(object)
            return np.full(golden.shape, np.nan), np.where(equal, EQUAL, BEYOND)
        a, b = widen(golden), widen(test) / self.scale if self.scale != 1 else widen(test)
        equal = (a == b) | (np.isnan(a) & np.isnan(b))
        difference = np.where(equal, 0, b - a)
        if golden.dtype.kind in "iu" and test.dtype.kind in "iu" and self.scale == 1:
            rounded = (golden != test) & (np.maximum(np.abs(a), np.abs(b)) >= _EXACT_INTEGERS)
            difference[rounded] = test[rounded].astype(object) - golden[rounded].astype(object)
            equal = equal & ~rounded
        level = np.where(
            np.abs(difference) > self.allowed.atol + self.allowed.rtol * np.abs(a), BEYOND, WITHIN
        )
        level = np.where(np.isfinite(a) & np.isfinite(b), level, NONFINITE)
        return difference, np.where(equal, EQUAL, level)


def _read(array: LazyArray | None, window: Window) -> tuple[Array, Array]:
    extent = shape_of(window)
    if array is None:
        return np.zeros(extent), np.zeros(extent, bool)
    if len(window) > len(array.shape):
        array = reshape(array, (1,) * (len(window) - len(array.shape)) + array.shape).resolve()
    inside = tuple(slice(min(w.start, n), min(w.stop, n)) for w, n in zip(window, array.shape, strict=True))
    found = shape_of(inside)
    if found == extent:
        return array.window(inside).reshape(extent), array.known(inside).reshape(extent)
    values, known = np.zeros(extent, array.dtype), np.zeros(extent, bool)
    if 0 not in found:
        values[whole(found)], known[whole(found)] = array.window(inside), array.known(inside)
    return values, known


def _laid_over(golden: LazyArray, test: LazyArray) -> tuple[LazyArray, str]:
    """A test of another shape, as it best meets golden, and some words on that."""
    theirs = "×".join(map(str, test.shape)) or "a scalar"
    if golden.size != test.size or golden.row_keys is not None:
        return test, f"test is {theirs}"
    if sorted(golden.shape) == sorted(test.shape):
        axes = np.argsort(test.shape, kind="stable")[np.argsort(np.argsort(golden.shape, kind="stable"))]
        return permute(test, tuple(axes.tolist())).resolve(), f"test is {theirs}, shown transposed"
    return reshape(test, golden.shape).resolve(), f"test is {theirs}, shown reshaped"


def _is_overshadowed(table: Table, row: int) -> bool:
    """Whether it fails for rows that are small beside its largest element, such as a sink token."""
    is_hidden = table.max_abs[row] <= float(table.budget[row]) * float(table.golden.magnitude(row))
    return bool(table.failing[row] and is_hidden and table.worst_row[row] >= 0)


def place_to_open(table: Table, row: int, pair: OpenPair) -> tuple[int, ...]:
    """The element with the largest gap, or the worst of the worst row where that gap is only rounding."""
    if not _is_overshadowed(table, row) or table.numel[row] != math.prod(pair.shape):
        index = zip(json.loads(table.worst_index[row] or "[]"), pair.shape, strict=False)
        return tuple(at + length * (at < 0) for at, length in index)  # an axis may count from its end
    grid = Grid.of(pair.shape)
    flat = grid.start_of(int(table.worst_row[row]))
    if math.prod(grid) == table.numel[row] and grid.groups * grid.features <= SLAB_ELEMENTS:
        sample, position = divmod(int(table.worst_row[row]), grid.positions)
        window = (slice(sample, sample + 1), slice(0, grid.groups), slice(position, position + 1))
        golden, test = (side and reshape(side, tuple(grid)).resolve() for side in (pair.golden, pair.test))
        gaps = replace(pair, golden=golden, test=test).read((*window, slice(0, grid.features))).difference
        group, feature = divmod(int(np.nan_to_num(np.abs(gaps)).argmax()), grid.features)
        flat += group * grid.positions * grid.features + feature
    return tuple(map(int, np.unravel_index(flat, pair.shape)))


def open_pair(table: Table, row: int, tolerance: Tolerance | None) -> OpenPair:
    """A side that cannot be opened is left out, with the reason."""
    arrays: list[LazyArray | None] = []
    problems = []
    refs = table.arrays(row)
    for side, ref in ((table.golden, refs.golden), (table.test, refs.test)):
        try:
            arrays.append(None if ref is None else ref.resolve())
        except (OSError, DumpError) as error:
            arrays.append(None)
            problems.append(f"{side.name} {side.source(row)}: {describe(error)}")
    (golden, test), how = arrays, ""
    if golden is not None and test is not None and golden.shape != test.shape:
        test, how = _laid_over(golden, test)
    magnitude = float(table.golden.magnitude(row))
    unit = magnitude if 0 < magnitude < math.inf and abs(math.log10(magnitude)) > _SAFE_DECADES else 1.0
    allowed, scale = _allowed(table, row, tolerance), float(table.scale[row])
    return OpenPair(golden, test, tuple(problems), scale, allowed, refs.holds_signs, how, unit)


def rounding_of(table: Table, row: int) -> float:
    """The relative error that is of no interest. Behind a fault, a row's budget is far more than that."""
    budget = float(table.budget[row])
    return budget if table.verdict[row] == Verdict.CLOSE else float(np.fmin(budget, table.rounding[row]))


def _allowed(table: Table, row: int, given: Tolerance | None) -> Tolerance:
    """What one element may be off by."""
    if given is not None:
        return Tolerance() if table.budget[row] == 0 else given  # no tolerance applies to integers
    share = rounding_of(table, row)
    if _is_overshadowed(table, row):
        return Tolerance(share, share * _TYPICAL_PEAK * float(table.typical_size[row]))
    allowed = share * float(table.golden.magnitude(row))
    if table.verdict[row] == Verdict.CLOSE:  # its budget may be that of another figure than the worst element
        allowed = float(np.fmax(allowed, table.max_abs[row]))
    return Tolerance(atol=allowed if math.isfinite(allowed) else 0.0)
