"""Files that no mark gives away: tables of numbers, JSON lists, and bare elements.

They are no `Container`, since a log or a file of settings may look like one. Only the plain layout asks.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.containers import appearance, headerless
from probe_tui.parsers.containers.json_lists import Leaf, holds_lists, read_lists
from probe_tui.parsers.containers.members import distinct
from probe_tui.parsers.containers.text_dialect import Dialect, find_dialect, first_misfit
from probe_tui.parsers.containers.text_digits import is_too_coarse
from probe_tui.parsers.containers.text_table import read_table
from probe_tui.parsers.errors import DumpError, TransientError
from probe_tui.parsers.files import open_binary, require_regular
from probe_tui.parsers.model.lazy import Array, ArrayRef, Shape, Window
from probe_tui.parsers.model.loose import TextArray
from probe_tui.parsers.model.rounding import Rounding
from probe_tui.parsers.text import read_head

_TABLE_HEAD_CHARS, _JSON_HEAD_CHARS = 1 << 15, 1 << 17
_WIDE_HEAD_CHARS, _ROW_CHARS = 1 << 22, 1 << 10
_CUT_CELL = re.compile(r"[^\s,;|]{0,99}\Z")
_KEPT = 3  # files, as they were parsed: golden, the test and a noise run
_recent: dict[tuple[str, int], dict[str, Leaf]] = {}


class Item(NamedTuple):
    key: str
    array: ArrayRef | None = None
    scalar: float | None = None
    attribute: bool = False


class HomeMade(NamedTuple):
    items: list[Item]
    settings: dict[str, str]
    notices: list[str]


@dataclass
class ParsedArray(TextArray):
    """Holds no values, since it travels between processes. Each of them parses the file once more."""

    path: str
    modified: int
    dialect: Dialect | None  # None for JSON
    key: str
    shape: Shape
    dtype: np.dtype[Any]
    rounding: Rounding | None

    def window(self, index: Window) -> Array:
        leaves = _recent.get((self.path, self.modified)) or _parse(self.path, self.modified, self.dialect)
        leaf = leaves.get(self.key)
        if not isinstance(leaf, tuple) or (leaf[0].shape, leaf[0].dtype) != (self.shape, self.dtype):
            raise TransientError("the file has changed since it was listed")
        return leaf[0][index]


def reader_of(path: str) -> Callable[[], HomeMade] | None:
    """From the file's start and its ending. None if it is none of these."""
    if path.lower().endswith(headerless.ENDINGS):
        with open_binary(path) as stream:
            start = stream.read(appearance.HEAD_BYTES)
        if appearance.marked_look(start):
            return None
        if not appearance.is_text(start):
            return lambda: HomeMade(
                [Item("", headerless.HeaderlessFile(path, require_regular(path)))], {}, []
            )
    head = read_head(path, _TABLE_HEAD_CHARS)
    if head.lstrip().startswith(("[", "{")):
        return partial(_read_text, path, None) if holds_lists(read_head(path, _JSON_HEAD_CHARS)) else None
    if len(head) == _TABLE_HEAD_CHARS and "\n" not in head[:-_ROW_CHARS]:  # a heading for each token
        head = read_head(path, _WIDE_HEAD_CHARS)
        head = head[: head.find("\n") + 1 + _TABLE_HEAD_CHARS]
    if len(head) >= _TABLE_HEAD_CHARS:
        head = head.rpartition("\n")[0] if head.count("\n") > 2 else _without_cut_cell(head)
    dialect = find_dialect(head, is_csv=".csv" in path[-7:].lower())
    return dialect and partial(_read_text, path, dialect)


def why_not_read(path: str) -> str:
    """Of a text that is nearly a table of numbers. Otherwise nothing."""
    return first_misfit(read_head(path, _TABLE_HEAD_CHARS))


def _without_cut_cell(head: str) -> str:
    return head[:-100] + _CUT_CELL.sub("", head[-100:], 1).rstrip(",;|\t ")


def _read_text(path: str, dialect: Dialect | None) -> HomeMade:
    modified = os.stat(path).st_mtime_ns  # noqa: PTH116
    found = HomeMade([], {}, [dialect.doubt] if dialect and dialect.doubt else [])
    for key, leaf in _parse(path, modified, dialect).items():
        if isinstance(leaf, str):
            found.settings[key] = leaf
        elif not isinstance(leaf, tuple):
            found.items.append(Item(key, scalar=leaf))
        else:
            array = ParsedArray(path, modified, dialect, key, leaf[0].shape, leaf[0].dtype, leaf[1])
            found.items.append(Item(key, array, attribute=bool(dialect and key)))
            if leaf[1] and is_too_coarse(leaf[0], leaf[1]):
                what = f"the values of {key}" if key else "its values"
                found.notices.append(f"{what} hardly show in {leaf[1].decimals} decimals; write them with %e")
    if not found.items:
        raise DumpError("it holds no numbers")
    return found


def _parse(path: str, modified: int, dialect: Dialect | None) -> dict[str, Leaf]:
    taken: Counter[str] = Counter()
    found = read_table(path, dialect).items() if dialect else read_lists(path)
    leaves: dict[str, Leaf] = {distinct(key, taken): leaf for key, leaf in found}
    for leaf in leaves.values():
        if isinstance(leaf, tuple):
            leaf[0].flags.writeable = False  # `Row.load()` hands it out
    _recent.pop((path, modified), None)
    _recent[path, modified] = leaves
    for old in list(_recent)[:-_KEPT]:
        _recent.pop(old, None)
    return leaves
