"""Tells from its first lines whether a text is a table of numbers, and how it is laid out."""

import csv
import re
from itertools import islice
from typing import NamedTuple

from probe_tui.parsers.containers.run_logs import is_run_log, is_timing

_MOST_TITLES = 5  # lines above the first numbers, apart from comments and empty ones
_LINES, _CELLS = 100, 64  # that are looked at
_LEAST_NUMERIC = 0.9  # of the lines. A log has numbers here and there
_LEAST_ROWS = 3  # before a pattern in them says anything
_COMMENT = ("#", "%", "//", "sep=", "```")
_EMPTY_ROW = " \t\r\n\xa0,;|\x1a"
_INTEGER = re.compile(r"[-+]?[0-9]+")
_NUMBER = re.compile(
    r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)", re.IGNORECASE
)
_FORTRAN_EXPONENT = re.compile(r"(?<=[0-9.])d(?=[-+]?[0-9])")
_SPELLINGS = {
    **dict.fromkeys(("", "na", "n/a", "<na>", "null", "none", "#n/a", "#num!", "#div/0!"), "nan"),
    **dict.fromkeys(("nan(ind)", "-nan(ind)", "1.#qnan", "-1.#ind"), "nan"),  # Microsoft's C library
    "1.#inf": "inf",
    "-1.#inf": "-inf",
    "true": "1",
    "false": "0",
}
_SPACED_COMMA_NUMBERS = re.compile(r"[0-9] +[-+]?[0-9]")
_COMMA_NUMBER = re.compile(r"[-+]?[0-9]+(?:,[0-9]+(?:e[-+]?[0-9]+)?)?|[-+]?inf|nan", re.IGNORECASE)
_ONLY_A_FRACTION = re.compile(r"^-0,|,0[0-9]|,[0-9]+e", re.IGNORECASE)  # no pair of integers looks so
_NUMBER_LIKE = re.compile(r"[-+($]*[0-9][-+0-9.,ej%)\s]*")
_INDEX_NAMES = ("", "index", "idx", "unnamed: 0")


class Dialect(NamedTuple):
    separator: str | None  # None for any white space
    skipped: int  # the number of the last line above the first row
    has_index: bool  # the heading calls the first column an index
    may_count: bool  # the first column is an index if it counts the rows
    spare_separators: int  # at the end of every line
    doubt: str  # another way to read it

    def trimmed(self, line: str) -> str:
        for _ in range(self.spare_separators):
            line = line.rstrip(" \n").removesuffix(self.separator or "")
        return line


def holds_cells(line: str) -> bool:
    text = line.strip(_EMPTY_ROW)
    return bool(text.strip()) and (
        not text.startswith(_COMMENT) or text.lower().startswith(("#n/a", "#num!", "#div/"))
    )


def cells_of(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in line.split()]
    line = line.rstrip("\n")
    if '"' in line:
        try:
            return [
                cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            ]
        except csv.Error:
            return [line]
    return [cell.strip() for cell in line.split(separator)]


def plain_number(cell: str) -> str | None:
    """The cell as Python spells it, if it is a number."""
    text = cell.lower().replace("−", "-").replace(",", ".")
    text = _FORTRAN_EXPONENT.sub("e", _SPELLINGS.get(text, text))
    return text if _NUMBER.fullmatch(text) else None


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def find_dialect(head: str, is_csv: bool) -> Dialect | None:
    """None for any other text, and for a table of steps or timings."""
    numbered = ((at, line) for at, line in enumerate(head.split("\n"), 1) if holds_cells(line))
    lines = list(islice(numbered, _LINES))
    start = next((at for at, (_, line) in enumerate(lines[: _MOST_TITLES + 1]) if _is_row(line)), None)
    if start is None:
        return None
    separator = _separator_of([line for _, line in lines[start:]])
    width = len(cells_of(lines[start][1], separator))
    while start and _is_spoilt_row(cells_of(lines[start - 1][1], separator), width):
        start -= 1
    texts = [line for _, line in lines[start:]]
    names = cells_of(lines[start - 1][1], separator) if start else []
    if separator == "," and len(names) != 2 and _is_one_column(texts):
        separator = None
    whole_rows = [cells_of(text, separator) for text in texts]
    rows = [row[:_CELLS] for row in whole_rows]
    others = sum(not all(map(plain_number, row)) for row in rows)
    if others > max((1 - _LEAST_NUMERIC) * len(rows), len(rows) > _LEAST_ROWS):
        return None
    if start > len(rows):  # prose that ends in a number
        return None
    if any(_names_a_log(line) for _, line in lines[:start]):
        return None
    if not names and _is_default_heading(rows, is_csv):
        names, rows, start = rows[0], rows[1:], start + 1
    has_index = len(names) > 1 and names[0].lower() in _INDEX_NAMES and len(rows[0]) > 1
    may_count = len(rows) >= _LEAST_ROWS and all(is_integer(row[0]) for row in rows) and _has_floats(rows)
    # Under a heading, an empty last cell is a NaN of pandas.
    spare = min(_empty_at_end(cells) for cells in (*whole_rows, *[names] * (len(names) > 1)))
    doubt = ""
    if separator == "," and not names and all(map(_may_be_a_fraction, rows)):
        doubt = f"{texts[0].strip()[:40]} is read as two integers; if it is one number, write it with a point"
    return Dialect(separator, lines[start][0] - 1, has_index, may_count, spare, doubt)


def _empty_at_end(cells: list[str]) -> int:
    return next((count for count, cell in enumerate(reversed(cells)) if cell), 0)


def first_misfit(head: str) -> str:
    """Of what is nearly a table of numbers, the cell that stands in the way. Otherwise nothing."""
    numbered = ((at, line) for at, line in enumerate(head.split("\n")[:-1], 1) if holds_cells(line))
    lines = list(islice(numbered, _LINES))
    if len(lines) < 2 or _names_a_log(lines[0][1]):
        return ""
    separator = _separator_of([lines[-1][1]])
    rows = [(at, cells_of(line, separator)[:_CELLS]) for at, line in lines[1:]]
    cells = [(at, cell) for at, row in rows for cell in row]
    if 2 * sum(bool(_NUMBER_LIKE.fullmatch(cell)) for _, cell in cells) < len(cells) + (separator is None):
        return ""
    return next((no_number(at, cell) for at, cell in cells if not plain_number(cell)), "")


def no_number(line: int, cell: str) -> str:
    return f"line {line:,} has {cell[:40]!r}, which is no plain number"


def _is_row(line: str) -> bool:
    """pandas heads its index with nothing, and its columns with their numbers."""
    cells = cells_of(line, _separator_of([line]))[:_CELLS]
    return all(map(plain_number, cells)) and not (len(cells) > 1 and cells[0] == "" and _counts(cells[1:]))


def _is_spoilt_row(cells: list[str], width: int) -> bool:
    """Taken for a heading, its numbers would never be compared."""
    numbers = sum(bool(cell and plain_number(cell)) for cell in cells[:_CELLS])
    return len(cells) == width and 2 * numbers >= min(width, _CELLS) and not _counts(cells[1:])


def _separator_of(lines: list[str]) -> str | None:
    first = lines[0].strip(" ")
    for separator in ";|":
        if separator in first:
            return separator
    if "\t" in first:  # unless tabs only line the numbers up
        is_padding = "\t\t" in first and len({len(line.split()) for line in lines}) == 1
        is_padding |= first.startswith("\t") and all(line.startswith("\t") for line in lines[1:] or ["-"])
        if not (is_padding or ",\t" in first or _SPACED_COMMA_NUMBERS.search(first)):
            return "\t"
    has_comma = any("," in line for line in lines[: 1 if '"' in first or len(first.split()) > 1 else None])
    return "," if has_comma and not _SPACED_COMMA_NUMBERS.search(first) else None


def _is_one_column(lines: list[str]) -> bool:
    """Of numbers with a decimal comma."""
    texts = [line.strip() for line in lines]
    return all(map(_COMMA_NUMBER.fullmatch, texts)) and any(map(_ONLY_A_FRACTION.search, texts))


def _may_be_a_fraction(row: list[str]) -> bool:
    return len(row) == 2 and is_integer(row[0]) and row[1].isdigit()


def _names_a_log(line: str) -> bool:
    names = [name for name in re.split(r"[,;|\t]" if re.search(r"[,;|\t]", line) else " ", line) if name]
    return is_run_log(names[:_CELLS]) or any(map(is_timing, names[:_CELLS]))


def _counts(cells: list[str]) -> bool:
    return cells == list(map(str, range(len(cells))))


def _has_floats(rows: list[list[str]]) -> bool:
    return not all(is_integer(cell) for row in rows for cell in row if cell)


def _is_default_heading(rows: list[list[str]], is_csv: bool) -> bool:
    """The `0,1,2` of pandas, which writes a float as `0.0`. Elsewhere, `%g` writes it as `0`."""
    first, *others = rows
    is_alone = not any(is_integer(cell) for row in others for cell in row)
    return (
        bool(others)
        and _counts(first)
        and ((len(first) > 2 and _has_floats(others)) or (is_csv and is_alone))
    )
