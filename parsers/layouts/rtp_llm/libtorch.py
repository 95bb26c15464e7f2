"""libtorch's own print of a whole tensor: slices, blocks of columns, a common factor, then the shape."""

import math
import re

import numpy as np

from probe_tui.parsers.containers.limits import MAX_AXES
from probe_tui.parsers.layouts.rtp_llm.grammar import FLOAT, BadLine, floats, is_number
from probe_tui.parsers.model.lazy import PrintedArray, Shape

FOOTER = re.compile(r"\[ (?:CPU|CUDA|HIP)(\w{1,30})Type\{([0-9,]*)\} \]")
_SLICE = re.compile(r"\([0-9,]+\.,\.\) =")
# No space or newline need follow the last column's number: `Columns 1 to 100.01 *` has a factor of 0.01.
_COLUMNS = re.compile(r"Columns [0-9]{1,9} to [0-9]{1,9}?(?=(?:0\.0*1|1e[-+][0-9]+|10+) \*$|[^0-9.]|$)")
_FACTOR = re.compile(rf"({FLOAT}) \*")
_HALF_LAST_DIGIT = 5e-5


def is_body(text: str) -> bool:
    words = text.split(maxsplit=1)
    return not words or is_number(words[0]) or bool(_SLICE.match(text) or _COLUMNS.match(text))


def parse(lines: list[str], shape: Shape) -> PrintedArray:
    slices: list[list[list[float]]] = [[]]
    row, factor, resolution = 0, 1.0, 0.0
    for text in lines:
        if heading := _SLICE.match(text):
            slices.append([])
            text, row, factor = text[heading.end() :].strip(), 0, 1.0
        if heading := _COLUMNS.match(text):
            text, row = text[heading.end() :].strip(), 0
        if found := _FACTOR.fullmatch(text):
            factor = float(found[1])
        elif text:
            if row == len(slices[-1]):
                slices[-1].append([])
            values = floats(text)
            slices[-1][row] += [value * factor for value in values]
            resolution = max(resolution, factor * _rounding(text, values))
            row += 1
    rows = [row for matrix in slices for row in matrix]
    width = shape[-1] if len(shape) > 1 else 1
    if len(shape) > MAX_AXES or len(rows) * width != math.prod(shape) or any(len(r) != width for r in rows):
        raise BadLine
    cells = np.array(rows, np.float64).reshape(-1)
    return PrintedArray(shape, np.arange(len(cells), dtype=np.int64), cells, resolution)


def _rounding(text: str, values: list[float]) -> float:
    """Four decimals are printed, with or without an exponent, unless all values are whole."""
    if "e" in text:
        return _HALF_LAST_DIGIT * max(map(abs, filter(math.isfinite, values)), default=0.0)
    return _HALF_LAST_DIGIT if "." in text else 0.0
