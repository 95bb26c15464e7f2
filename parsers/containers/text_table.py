"""A table of numbers in a text file, as `np.savetxt`, pandas, a spreadsheet or `fprintf` writes it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.containers.text_dialect import (
    Dialect,
    cells_of,
    holds_cells,
    is_integer,
    no_number,
    plain_number,
)
from probe_tui.parsers.containers.text_digits import as_written
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.rounding import Rounding
from probe_tui.parsers.text import read_lines

MAX_VALUES = 1 << 27  # they are held in memory, 1 GB as float64
INDEX, LINE_LENGTHS = "@index", "@line_lengths"  # what is kept beside the array, so that it is compared too

_BATCH_CHARS = 1 << 18
_SAMPLE_CHARS = 1 << 13
_NO_INTEGER = re.compile(r"[.eEnNiI]")
_Lines = list[tuple[int, str]]


class _Rows(NamedTuple):
    values: Array  # flat
    lengths: Array


def read_table(path: str, dialect: Dialect) -> dict[str, tuple[Array, Rounding | None]]:
    """The array under the key "". Raises DumpError with the line of a cell that is no number."""
    batches, sample, count = list[_Rows](), "", 0
    for lines in _batches(path, dialect):
        sample = sample or _as_spaced(lines, dialect.separator)
        batches.append(_parse_quickly(lines, dialect.separator) or _parse_by_cell(lines, dialect.separator))
        if (count := count + len(batches[-1].values)) > MAX_VALUES:
            raise DumpError(f"more than {MAX_VALUES:,} numbers as text; save them with np.save")
    if not batches:
        raise DumpError("it holds no numbers")
    values, lengths = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    del batches
    if (lengths != lengths[0]).any():
        return {"": as_written(values, sample), LINE_LENGTHS: (lengths, None)}
    table, beside = values.reshape(len(lengths), -1), {}
    if table.shape[1] > 1 and (dialect.has_index or dialect.may_count):
        first = table[:, 0]
        counts = first[0] in (0, 1) and bool((np.diff(first) == 1).all())
        if dialect.has_index and not counts:
            beside[INDEX] = as_written(first.copy(), "")
        if dialect.has_index or counts:
            table = np.ascontiguousarray(table[:, 1:])
    return {"": as_written(table.reshape(-1) if 1 in table.shape else table, sample), **beside}


def _batches(path: str, dialect: Dialect) -> Iterator[_Lines]:
    lines: _Lines = []
    chars = 0
    for number, line in enumerate(read_lines(path), 1):
        if number > dialect.skipped and holds_cells(line):
            lines.append((number, dialect.trimmed(line) if dialect.spare_separators else line))
            if (chars := chars + len(line)) > _BATCH_CHARS:
                yield lines
                lines, chars = [], 0
    if lines:
        yield lines


def _as_spaced(lines: _Lines, separator: str | None) -> str:
    text = "".join(line[:_SAMPLE_CHARS] + " " for _, line in lines[:256])[:_SAMPLE_CHARS]
    # The last number may be cut before its exponent.
    return text.replace(separator or " ", " ").rpartition(" ")[0]


def _parse_quickly(lines: _Lines, separator: str | None) -> _Rows | None:
    """None unless all lines are equally long, and all cells plain numbers."""
    texts = [line for _, line in lines]
    if separator != ",":
        texts = [text.replace(",", ".") for text in texts]
    dtype = np.float64 if any(map(_NO_INTEGER.search, texts)) else np.int64
    with suppress(ValueError, OverflowError):
        table = np.loadtxt(texts, dtype, comments=None, delimiter=separator, ndmin=2)
        return _Rows(table.reshape(-1), np.full(len(table), table.shape[1]))
    return None


def _parse_by_cell(lines: _Lines, separator: str | None) -> _Rows:
    numbers, lengths = list[str](), []
    for number, line in lines:
        cells = cells_of(line, separator)
        for cell in cells:
            if (text := plain_number(cell)) is None:
                raise DumpError(no_number(number, cell))
            numbers.append(text)
        lengths.append(len(cells))
    try:
        values = np.array(numbers, np.int64 if all(map(is_integer, numbers)) else np.float64)
    except (OverflowError, ValueError):
        raise DumpError(f"an integer from line {lines[0][0]:,} on does not fit int64") from None
    return _Rows(values, np.array(lengths))
