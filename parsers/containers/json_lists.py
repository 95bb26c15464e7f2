"""JSON with lists of numbers, as `json.dump(x.tolist())` writes it, alone or in dicts."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import jiter
import numpy as np

from probe_tui.parsers.containers.limits import MAX_AXES, MAX_ENTRIES, MAX_NESTING
from probe_tui.parsers.containers.members import join_key
from probe_tui.parsers.containers.run_logs import is_run_log, is_timing
from probe_tui.parsers.containers.text_digits import as_written
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.rounding import Rounding
from probe_tui.parsers.text import MAX_LINE_CHARS, read_head, read_json, read_lines

_NUMBERS = {int, float, bool, type(None)}  # JavaScript writes NaN as null
_NUMBERS_PER_SETTING = 2  # a file of settings has a short list here and there
_LONGEST_WORD = 256  # each text of an array takes the room of the longest
_SAMPLE = 64

Leaf = tuple[Array, Rounding | None] | float | str  # an array, a result such as a loss, or a setting


def holds_lists(head: str) -> bool:
    """Whether the start of a text is JSON that consists mostly of lists of numbers."""
    if _is_lines(head):
        head = "[" + ",".join(filter(str.strip, head.split("\n")))
    try:
        leaves = list(_leaves(_parse_start(head)))
    except (ValueError, DumpError):
        return False
    lists = [(path, it) for path, it in leaves if isinstance(it, np.ndarray) and it.dtype.kind != "U"]
    if is_run_log(path[-1] for path, _ in lists if path):
        return False
    return sum(it.size for _, it in lists) > _NUMBERS_PER_SETTING * (len(leaves) - len(lists))


def _is_lines(head: str) -> bool:
    first, _, rest = head.strip().partition("\n")
    with suppress(ValueError):
        return bool(rest) and _parse(first) is not None
    return False


def _parse(text: str, may_be_cut: bool = False) -> Any:
    return jiter.from_json(text.encode(), allow_inf_nan=True, partial_mode=may_be_cut)


def _parse_start(head: str) -> Any:
    """The partial mode alone would also take a log that starts with `[1]`."""
    try:
        return _parse(head)
    except ValueError as error:
        if not str(error).startswith("EOF"):
            raise
    return _parse(head, may_be_cut=True)


def syntax_error(head: str) -> str:
    """Of the start of a text, unless that is JSON as far as it goes."""
    try:
        _parse_start(head.strip().partition("\n")[0] if _is_lines(head) else head)
    except ValueError as error:
        return str(error)
    return ""


def _records(path: str) -> Iterator[Any]:
    for number, line in enumerate(read_lines(path), 1):
        try:
            yield from [_parse(line)] if line.strip() else ()
        except ValueError as error:
            raise DumpError(f"line {number:,} is no JSON ({str(error).partition(' at line')[0]})") from None


def read_lists(path: str) -> Iterator[tuple[str, Leaf]]:
    """JSON lines are the items of one list."""
    content = list(_records(path)) if _is_lines(read_head(path, MAX_LINE_CHARS)) else read_json(path)
    for keys, value in _leaves(content):
        key = join_key(*keys)
        if keys and is_timing(keys[-1]):
            yield key, json.dumps(value.tolist() if isinstance(value, np.ndarray) else value)
        elif isinstance(value, np.ndarray):
            array, rounding = as_written(value, " ".join(map(repr, value.flat[:_SAMPLE].tolist())))
            # JSON writes all the digits that a number needs. So zeros are short without having been rounded.
            yield key, (array, None if rounding and not (array != array.flat[:1]).any() else rounding)
        elif isinstance(value, float | str) or (isinstance(value, int) and any(map(str.isdigit, keys))):
            yield key, value
        else:  # an integer outside any list is mostly a size or a seed
            yield key, json.dumps(value)


def _leaves(content: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    pending: list[tuple[tuple[str, ...], Any]] = [((), content)]
    count = 0
    while pending:
        keys, value = pending.pop()
        if len(keys) > MAX_NESTING:
            raise DumpError("JSON nested too deeply")
        if (count := count + 1) > MAX_ENTRIES:
            raise DumpError(f"more than {MAX_ENTRIES:,} entries")
        if isinstance(value, list):
            array = _as_array(value)
            if array is None:
                value = _columns(value) or {str(at): item for at, item in enumerate(value)}
            else:
                value = array
        if isinstance(value, dict):
            pending += [((*keys, key), item) for key, item in reversed(value.items())]
        else:
            yield keys, value


def _as_array(items: list[Any]) -> Array | None:
    """None if the lists are ragged, or hold other things than numbers or words."""
    shape = [len(items)]
    while (kinds := set(map(type, items))) == {list}:
        if len(lengths := set(map(len, items))) > 1 or len(shape) == MAX_AXES:
            return None
        shape += lengths
        items = list(chain.from_iterable(items))
    if kinds == {str} and max(map(len, items)) <= _LONGEST_WORD:
        return np.array(items).reshape(shape)
    if not kinds <= _NUMBERS:
        return None
    dtype = np.bool_ if kinds == {bool} else np.int64 if kinds <= {int, bool} else np.float64
    try:
        return np.array(items, dtype).reshape(shape)
    except OverflowError:
        return None


def _columns(records: list[Any]) -> dict[str, list[Any]]:
    """A list for each key, if all records have the same keys and only plain values."""
    first = records[0]
    if len(records) < 2 or not all(isinstance(it, dict) and it.keys() == first.keys() for it in records):
        return {}
    columns = {key: [record[key] for record in records] for key in first}
    return {} if any(not {list, dict}.isdisjoint(map(type, it)) for it in columns.values()) else columns
