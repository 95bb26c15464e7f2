"""What the digits of numbers in a text tell of their dtype, and of how they were rounded."""

import re
from itertools import islice

import numpy as np

from probe_tui.parsers.model.dtypes import FLOATS, numpy_dtype
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.rounding import Rounding

_FLOAT = re.compile(r"([0-9]+)(?:[.,]([0-9]*))?(?:[eEdD]([-+]?[0-9]{1,3}))?")
_SAMPLE = 256
_FP32_DIGITS, _FP64_DIGITS = 9, 17  # that tell any two numbers of the type apart
_TESTABLE_DIGITS = 14  # beyond these, float64's own rounding looks like a last digit
_SLACK = 2.0**-50
_MOST_DECIMALS = 300
_SEVERAL_DECIMALS = 3
_PIECE = 1 << 18
_TELLING_VALUES, _TELLING_STEPS = 16, 4  # so many values, each of which fits a type by chance once in 4 times


def as_written(values: Array, sample: str) -> tuple[Array, Rounding | None]:
    """Parsed numbers in the dtype that they probably had. `sample` is some of their text, between spaces."""
    if values.dtype.kind != "f":
        return values, None
    flat = values.reshape(-1)
    pieces = [flat[start : start + _PIECE] for start in range(0, len(flat), _PIECE)]
    rounding = _of_text(sample)
    with np.errstate(all="ignore"):
        for piece in pieces:
            rounding = _at_least(rounding, piece[np.isfinite(piece) & (piece != 0)])
        if all(_may_be_fp32(piece, rounding) for piece in pieces):
            # Kept in fp32, as a script would have before it printed them. The judge sees the unused bits.
            narrow = (name for name in ("bfloat16", "float16") if _were(name, pieces, rounding))
            values = _cast(values, next(narrow, "float32")).astype(np.float32, copy=False)
    return values, None if min(rounding) > _TESTABLE_DIGITS else rounding


def is_too_coarse(values: Array, rounding: Rounding) -> bool:
    """Whether only the last of several decimals is used, as when `%f` prints small gradients."""
    if rounding.decimals < _SEVERAL_DECIMALS or rounding.digits > 1 or not values.size:
        return False
    return bool(np.abs(values).max() < 10.0 ** (1 - rounding.decimals))


def _of_text(sample: str) -> Rounding:
    """Only the text shows zeros at a number's end."""
    decimals, digits = -_MOST_DECIMALS, 1
    for found in islice(_FLOAT.finditer(sample), _SAMPLE):
        whole, fraction, exponent = found.groups("")
        decimals = max(decimals, len(fraction) - int(exponent or 0))
        digits = max(digits, len((whole + fraction).lstrip("0")))
    return Rounding(min(max(decimals, 0), _MOST_DECIMALS), min(digits, _FP64_DIGITS))


def _at_least(rounding: Rounding, values: Array) -> Rounding:
    """Takes on more digits until every value can be written with them."""
    decimals, digits = rounding
    rest = values
    while decimals < _MOST_DECIMALS and len(rest := rest[_has_fraction(rest * 10.0**decimals)]):
        decimals += 1
    if digits <= _TESTABLE_DIGITS:
        rest = values / 10.0 ** np.floor(np.log10(np.abs(values)))
        while digits <= _TESTABLE_DIGITS and len(rest := rest[_has_fraction(rest * 10.0 ** (digits - 1))]):
            digits += 1
    return Rounding(decimals, digits)


def _has_fraction(values: Array) -> Array:
    found: Array = np.abs(values - np.rint(values)) > _SLACK * np.abs(values)
    return found


def _cast(values: Array, dtype: str) -> Array:
    """A mask of the type's lowest number may have been rounded to just beyond it."""
    largest = FLOATS[dtype].largest
    return np.where(np.isinf(values), values, np.clip(values, -largest, largest)).astype(numpy_dtype(dtype))


def _fit(values: Array, dtype: str, rounding: Rounding, share: float = _SLACK) -> bool:
    """Whether each is a number of that type, as far as its digits show, give or take a share of it."""
    gaps = np.abs(_cast(values, dtype).astype(np.float64) - values)
    return not gaps.any() or not (gaps > rounding.steps(values) / 2 + share * np.abs(values)).any()


def _may_be_fp32(values: Array, rounding: Rounding) -> bool:
    if rounding.digits > _FP32_DIGITS or (values == np.rint(values)).all():  # an id must keep its last digit
        return _fit(values, "float32", rounding)
    # The shortest text that gives an fp32 back is further from it than its longest neighbour suggests.
    return _fit(values, "float32", rounding, FLOATS["float32"].eps)


def _were(dtype: str, pieces: list[Array], rounding: Rounding) -> bool:
    """Whether they were computed in a 16-bit type. Numbers with few digits fit any type."""
    if not all(_fit(piece, dtype, rounding, FLOATS["float32"].eps) for piece in pieces):
        return False
    telling: set[float] = set()
    for piece in pieces:
        is_fine = _TELLING_STEPS * rounding.steps(piece) < FLOATS[dtype].eps / 2 * np.abs(piece)
        telling.update(piece[is_fine & (piece != np.rint(piece))][:_SAMPLE].tolist())
    return len(telling) >= _TELLING_VALUES
