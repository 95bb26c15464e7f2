"""The C extension, built from native/. Arrays must be contiguous. Types are 0 to 2: fp32, bf16 and fp16."""

from typing import TypeAlias

from probe_tui.parsers.model.lazy import Array

# The grid, the rows that share a sum, and the four arrays of a RowErrors, which `compare` adds to.
Rows: TypeAlias = tuple[tuple[int, int, int, int], int, Array, Array, Array, Array]
# The scale; whether there is a tolerance, its atol and rtol; the least filler and the filler ratio.
Terms: TypeAlias = tuple[float, bool, float, float, float, float]
# The arguments of TensorSums.take, the bits that any element has set, and whether none has a fraction.
Side: TypeAlias = tuple[tuple[float, float, float, float, int, int, int, int, int], int, bool]
# The arguments of Difference.take, after the first.
Gap: TypeAlias = tuple[int, int, int, int, float, float, float, float, float, float, int, int, bool]

INTERFACE: int

def choose(baseline: bool, /) -> str:
    """Uses the CPU's best vector instructions, or those that every CPU has. Returns their name."""

def describe(chunk: Array, type: int, /) -> Side: ...
def compare(
    golden: Array,
    golden_type: int,
    test: Array,
    test_type: int,
    chunk_size: int,
    start: int,
    rows: Rows,
    terms: Terms,
    max_abs: float,
    max_rel: float,
    /,
) -> tuple[Side, Side, Gap, int, int]:
    """Takes the maxima so far. Stops before a chunk in which golden may have fillers.

    The result ends with the number of lines that it added to the rows, and of elements that it took.
    """

def row_figures(
    rows: Rows, lines: int, row_floor: float, line_floor: float, block: int, /
) -> dict[str, float] | None:
    """None if golden is all zero, or a sum is beyond float64."""
