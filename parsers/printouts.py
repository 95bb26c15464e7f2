"""Reads one tensor as torch or NumPy prints it: `tensor([[0.1, ..., 0.2]], device='cuda:0')`, `[1. 2.]`."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.containers.limits import MAX_AXES, MAX_EXPANDED_BYTES
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import canonical_name, is_float, is_integer
from probe_tui.parsers.model.lazy import Array, PrintedArray, Shape

NUMBER = r"(?:[-+]?(?:[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|nan|inf)|True|False)"
DOTS = "..."

_HEAD = re.compile(r"\s*(?:Parameter containing:\s*)?(?:((?:tf\.)?[Tt]ensor|[Aa]rray)\(\s*)?")
_SCALAR = re.compile(rf"{NUMBER}(?=\s*(?:[,)]|$))")
_BODY = re.compile(r"\[[-+0-9.,\[\]\seanifTruFls]*\]")
_ROW = re.compile(r"\[([^\[\]]*)\]")
_SHAPE = re.compile(r"\b(?:size|shape)=[(\[]([0-9, ]{0,700})[)\]]")
_DTYPE = re.compile(r"\bdtype=([\w.]{1,40})")
_NO_REAL_VALUES = re.compile(r"[0-9.fn]j\b|\(\.\.\.,")
_DECIMALS = re.compile(r"\.([0-9]+)")
_FULL_PRECISION = 8  # NumPy's default number of decimals
_TELLING_VALUES = 12


class NoRealValues(DumpError):
    """The text is sound, but holds complex numbers, or none at all as on the meta device."""


class Printout(NamedTuple):
    array: PrintedArray
    dtype: str  # `float` or `int` where the text does not tell how wide

    @property
    def shape(self) -> Shape | None:
        return None if self.array.open_axes else self.array.shape

    def with_shape(self, shape: Shape) -> "Printout":
        """A shape that was printed beside it. One that does not fit is that of another tensor."""
        fits = self.array.fits(shape) and math.prod(shape) <= MAX_EXPANDED_BYTES
        return self._replace(array=self.array.with_shape(shape)) if fits else self


def read_printout(text: str) -> Printout:
    """The whole text of one tensor, with or without its line breaks. Raises DumpError."""
    head = _HEAD.match(text)
    assert head is not None
    wrapper, body = head[1] or "", _BODY.match(text, head.end()) or _SCALAR.match(text, head.end())
    suffix = text[body.end() :].strip() if body else ""
    if body is None or not (suffix.endswith(")") and suffix[0] in ",)" if wrapper else not suffix):
        if _NO_REAL_VALUES.search(text):
            raise NoRealValues("its printout holds no real numbers")
        raise DumpError("its printout is garbled or cut short")
    axes, words = _cells(body[0])
    values, kind = _values(words, body[0])
    named = _DTYPE.search(suffix)
    dtype = canonical_name(named[1]) if named else ""
    if not (is_float(dtype) or is_integer(dtype)):  # a quantised tensor prints what its codes stand for
        dtype = _default_dtype(wrapper, kind, body[0], values)
    rounding = _rounding(body[0], values, wrapper == "tensor") if kind == "float" else np.zeros(len(values))
    printout = Printout(_placed(axes, values, rounding), dtype)
    if stated := _SHAPE.search(suffix):
        shape = read_shape(stated[1])
        if not words and 0 in shape and math.prod(filter(None, shape)) <= MAX_EXPANDED_BYTES:
            return printout._replace(array=PrintedArray(shape[:MAX_AXES], np.zeros(0, np.int64), values))
        return printout.with_shape(shape)
    return printout


def read_shape(text: str) -> Shape:
    """The lengths in a text such as `torch.Size([1, 8])`."""
    return tuple(map(int, re.findall(r"[0-9]{1,18}", text)))


class _Axis(NamedTuple):
    length: int  # with the dots as one
    has_dots: bool


def _cells(body: str) -> tuple[list[_Axis], list[str]]:
    """The axes, and the cells in C order. Each round takes off the innermost brackets."""
    axes: list[_Axis] = []
    words = [body]
    while body.startswith("["):
        parts = _ROW.split(body)
        rows = [row.replace(",", " ").split() for row in parts[1::2]]
        if not rows or len(axes) == MAX_AXES:
            raise DumpError("its brackets do not match, or nest too deeply")
        length, middle = len(rows[0]), len(rows[0]) // 2
        has_dots = length > 2 and length % 2 == 1 and rows[0][middle] == DOTS
        if any(len(row) != length or (has_dots and row.pop(middle) != DOTS) for row in rows):
            raise DumpError("its rows have different lengths, so a line is lost or belongs to another")
        if not axes:
            words = [word for row in rows for word in row]
        elif any(word != "#" for row in rows for word in row):
            raise DumpError("its brackets do not match")
        axes.insert(0, _Axis(length, has_dots))
        body = " # ".join(parts[::2]).strip()
    if axes and body != "#":
        raise DumpError("its brackets do not match")
    return axes, words


def _values(words: list[str], body: str) -> tuple[Array, str]:
    if words and all(word in ("True", "False") for word in words):
        return np.array([word == "True" for word in words], np.float64), "bool"
    try:
        values = np.array(list(map(float, words)), np.float64)
    except ValueError:
        raise DumpError("one of its cells is no number") from None
    is_whole = words and not any(mark in body.replace(DOTS, "") for mark in ".en")
    return values, "int" if is_whole else "float"


def _default_dtype(wrapper: str, kind: str, body: str, values: Array) -> str:
    """Each library leaves out the name of its own default."""
    if kind == "bool":
        return kind
    if wrapper in ("tensor", "array"):
        return "int64" if kind == "int" else "float32" if wrapper == "tensor" else "float64"
    return "float16" if kind == "float" and _is_float16(body, values) else kind


def _is_float16(body: str, values: Array) -> bool:
    """NumPy prints the fewest digits that single out each number, which in float16 are very few."""
    sample = np.unique(values[:256])
    sample = sample[np.abs(sample) <= np.finfo(np.float16).max]
    lengths = set(map(len, _DECIMALS.findall(body[:8000])))
    if len(sample) < _TELLING_VALUES or max(lengths, default=0) < 4:
        return False
    return all(float(str(np.float16(value))) == value for value in sample.tolist())


def _rounding(body: str, values: Array, keeps_zeros: bool) -> Array:
    """Half of the last digit. Only torch keeps the zeros at the end, which show where that is."""
    is_finite = np.isfinite(values)
    decimals = max(map(len, _DECIMALS.findall(body)), default=0)
    # `[0.5 0.25]` is exact. Two decimals are the printer's limit only if many values stop there.
    is_limit = keeps_zeros or decimals > 2 or (decimals == 2 and len(np.unique(values)) >= _TELLING_VALUES)
    if not decimals:
        return np.zeros(len(values))
    half = 0.5 * 10.0 ** -min(decimals if is_limit else _FULL_PRECISION, 300)
    if body.count("e") < is_finite.sum():
        return np.where(is_finite, half, 0.0)
    with np.errstate(all="ignore"):
        return np.where(is_finite, half * 10.0 ** np.floor(np.log10(np.abs(values)) + 1e-12), 0.0)


def _placed(axes: list[_Axis], values: Array, rounding: Array) -> PrintedArray:
    shape = tuple(axis.length for axis in axes)
    if math.prod(shape) > MAX_EXPANDED_BYTES:
        raise DumpError("its shape is larger than any real tensor's")
    open_axes = tuple(at for at, axis in enumerate(axes) if axis.has_dots)
    places, resolution = _places(tuple(axes)), float(rounding.max(initial=0))
    return PrintedArray(shape, places, values, resolution, resolutions=rounding, open_axes=open_axes)


@lru_cache(maxsize=16)  # most tensors of a log are printed alike
def _places(axes: tuple[_Axis, ...]) -> Array:
    places = np.zeros(1, np.int64)
    for length, has_dots in axes:
        along = np.delete(np.arange(length), [length // 2] if has_dots else [])
        places = (places[:, None] * length + along).reshape(-1)
    return places
