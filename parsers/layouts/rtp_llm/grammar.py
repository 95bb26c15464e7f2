"""What the dialects share: numbers, line prefixes, and the marks by which a log is recognised."""

import re

from probe_tui.parsers.model.lazy import Shape

INDEX = r"[0-9]{1,18}"
FLOAT = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|inf)"
NAME = r".{1,300}?"
ELLIPSIS = "......"
SUMS = re.compile(rf"sum1 = ({FLOAT}), square sum2 = ({FLOAT})")

_FLOAT = re.compile(FLOAT)
_INDEX = re.compile(INDEX)
_CELL = re.compile(rf"\s*(?:\.{{6}}\s*)?[a-z] = ({INDEX}),? value = ({FLOAT})(?!\S)")

# What loggers, torchrun, mpirun, srun, Ray and container runtimes put before a line.
_PREFIX = re.compile(
    r"""(?:\s{0,40}(?:
        \[(?!BufferSample\])[^\]\n]{0,300}\](?:<\w+>)?:?
      | \([^()\n]{0,100}pid=[^()\n]{1,100}\)
      | [0-9]{1,6}:(?=\s|$)
      | (?:[0-9]{4}-[0-9]{2}-[0-9]{2}[T\ ])?[0-9]{2}:[0-9]{2}:[0-9]{2}\S{0,30}
      | [\w.-]{1,100}\ {1,40}\|
      | std(?:out|err)\ F\b
      | (?:TRACE|DEBUG|INFO)(?::|(?=\s))
    )){0,20}""",
    re.VERBOSE,
)
_ENGINE_RANK = re.compile(r"\[RANK ([0-9]{1,6})\]")
_LAUNCHER_RANK = re.compile(r"(?:\[(?:rank|default|[0-9]+,)|^\s*)([0-9]{1,6})(?:\]|:(?:\s|$))")

# Each starts with fixed text, which keeps a search through megabytes quick.
_MARKS = tuple(
    re.compile(pattern)
    for pattern in (
        r"layer_id: -?[0-9]+ [^\n]{1,300}\[[0-9]+(?: [0-9]+){2,5}\]",
        r"Buffer [^\n]{1,300}: shape \[[0-9 ]*\]",
        r"\[RANK [0-9]+\][^\n]{0,600}(?:Buffer|Tensor) [^\n]{1,300} : ",
        r"\[BufferSample\] [^\n]{1,300}\(Shape: ",
        r"\[FT\] [^\n]{1,300}size: [0-9]+, abs mean: ",
        rf"\[[0-9]+ [0-9]+ [0-9]+\]\s{{1,20}}(?:[^\n]{{0,200}}b_[0-9]+ s_|[0-9]+ )[0-9]+ {FLOAT}\s",
    )
)


class BadLine(Exception):
    """A line that belongs to a tensor, but cannot be read."""


def first_tensor_line(text: str) -> str | None:
    """The start of a line that only these printers write."""
    for mark in _MARKS:
        if found := mark.search(text):
            return text[text.rfind("\n", 0, found.start()) + 1 : found.end()]
    return None


def split_prefix(line: str) -> tuple[int | None, str]:
    """The rank that a line's prefix names, if any, and the rest of the line."""
    prefix = _PREFIX.match(line)
    end = prefix.end() if prefix else 0
    rank = _ENGINE_RANK.search(line, 0, 1000) or _LAUNCHER_RANK.search(line, 0, end)
    return int(rank[1]) if rank else None, line[end:].strip()


def integers(text: str) -> Shape:
    return tuple(map(int, _INDEX.findall(text)))


def is_number(word: str) -> bool:
    return _FLOAT.fullmatch(word) is not None


def floats(text: str) -> list[float]:
    words = text.split()
    if not all(map(_FLOAT.fullmatch, words)):
        raise BadLine
    return list(map(float, words))


def numbered_cells(text: str) -> tuple[list[int], list[float]]:
    """The columns and values of `k = 0, value = 1.5 ...... k = 63, value = 2`."""
    columns, values, end = [], [], 0
    while cell := _CELL.match(text, end):
        columns.append(int(cell[1]))
        values.append(float(cell[2]))
        end = cell.end()
    if text[end:].strip() not in ("", ELLIPSIS):
        raise BadLine
    return columns, values
