"""The entries of the tree that stand for a tensor or a plain value."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers import StoredArray
from probe_tui.parsers.containers.limits import MAX_EXPANDED_BYTES, MAX_NESTING, checked_sizes
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import check_relative
from probe_tui.parsers.model.dtypes import FLOATS, canonical_name, name_of
from probe_tui.parsers.model.lazy import PrintedArray, Totals
from probe_tui.parsers.model.slots import Scalar, Slot, Stats, nonfinite_bits
from probe_tui.parsers.printouts import NoRealValues, read_printout, read_shape

_FIGURES = ("min", "max", "mean", "std")
_SIZE = "torch.Size("
_FIVE_DIGITS = 5e-5  # how far printing moves a figure at most, as a share of it
_FIGURE = re.compile(r"tensor\(([-+0-9.e]{1,30}|-?inf|nan)[,)]")
_WHOLE, _FRACTION = re.compile(r"-?[0-9]{1,18}"), re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?|inf)")


class StoredFile(str):
    """The name of a tensor's file, which the tree does not describe."""

    __slots__ = ()


def is_tensor(value: Any) -> bool:
    """Either mark will do, so that a garbled entry is reported. A call can have a keyword `dtype` too."""
    if not isinstance(value, dict):
        return isinstance(value, StoredFile)
    has_dtype = _starts(value.get("dtype"), "torch.") and isinstance(value.get("value"), list | str)
    return has_dtype or _starts(value.get("shape"), _SIZE)


def _starts(text: Any, start: str) -> bool:
    return isinstance(text, str) and text.startswith(start)


def leaves(value: Any, key: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The key and the entry of whatever holds no further values."""
    if depth < MAX_NESTING and isinstance(value, dict | list) and not is_tensor(value):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{key}.{name}", depth + 1)
    else:
        yield key, value


def file_of(entry: Any) -> str | None:
    """With `use_repr=False`."""
    value = entry.get("value") if isinstance(entry, dict) else entry
    return value.removeprefix("./") if is_tensor(entry) and isinstance(value, str) else None


def plain_value(text: Any) -> Scalar | None:
    """From its `repr`. None for an object such as a cache, whose text says nothing about the run."""
    if not isinstance(text, str):
        return None
    if text in ("True", "False"):
        return text == "True"
    if _WHOLE.fullmatch(text):
        return int(text)
    if _FRACTION.fullmatch(text):
        return float(text)
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else None


def fill_tensor(slot: Slot, entry: Any, folder: Path, is_overwritten: bool) -> None:
    """`is_overwritten` if a later call of the module wrote to the same file."""
    try:
        totals = None if isinstance(entry, StoredFile) else _describe(slot, entry)
        if (file := file_of(entry)) and not is_overwritten:
            slot.source, slot.stats, slot.expected_error = file, None, 0.0
            _load(slot, folder / check_relative(file))
        elif not file and "value" in entry:
            array = _printed(slot, entry["value"])
            slot.array = replace(array, totals=totals) if len(array.places) < array.size else array
            slot.expected_error /= 2  # its figures count only against a side without values
    except NoRealValues as error:
        slot.excuse = str(error)
    except (DumpError, OSError) as error:
        slot.problem = file_problem(error)


def _describe(slot: Slot, entry: dict[str, Any]) -> Totals | None:
    if not _starts(entry.get("shape"), _SIZE):
        raise DumpError("its shape is missing or garbled")
    shape = checked_sizes(read_shape(entry["shape"]), "shape")
    if math.prod(filter(None, shape)) > MAX_EXPANDED_BYTES:
        raise DumpError("its shape is larger than any real tensor's")
    slot.shape, slot.dtype = shape, canonical_name(str(entry.get("dtype", "")))
    if slot.dtype not in FLOATS or not any(name in entry for name in _FIGURES):
        return None
    low, high, mean, std = (_figure(entry, name) for name in _FIGURES)
    size, nonfinite = math.prod(shape), nonfinite_bits(low, high)
    # The sample's deviation, which a single element does not have.
    norm = math.hypot(std * math.sqrt(size - 1), mean * math.sqrt(size)) if size > 1 else abs(mean)
    slot.stats, slot.expected_error = Stats(low, high, mean, norm, nonfinite), 2 * _FIVE_DIGITS
    # The mean and the deviation were rounded to the tensor's dtype before they were printed.
    limits = FLOATS[slot.dtype]
    summed, least = _FIVE_DIGITS + limits.eps / 2, limits.smallest
    rounding = (
        abs(low) * _FIVE_DIGITS,
        abs(high) * _FIVE_DIGITS,
        abs(mean) * summed + least,
        norm * summed + least * math.sqrt(size),
    )
    return Totals(low, high, mean, norm, nonfinite, rounding)


def _figure(entry: dict[str, Any], name: str) -> float:
    found = _FIGURE.match(str(entry.get(name)))
    try:
        return float(found[1] if found else "")
    except ValueError:
        raise DumpError(f"its {name} is missing or garbled") from None


def _load(slot: Slot, path: Path) -> None:
    array = StoredArray(str(path)).resolve()
    found = name_of(array.dtype), list(array.shape)
    if slot.shape is not None and found != (slot.dtype, list(slot.shape)):
        raise DumpError(f"it holds {found[0]} {found[1]}, but the tree lists {slot.dtype} {list(slot.shape)}")
    slot.array, slot.shape, slot.dtype = array, array.shape, found[0]


def _printed(slot: Slot, lines: Any) -> PrintedArray:
    if not isinstance(lines, list):
        raise DumpError("its value is neither a printout nor a file")
    printout = read_printout(" ".join(map(str, lines))).with_shape(slot.shape or ())
    if printout.shape != slot.shape:
        raise DumpError(f"its printout does not have the shape {list(slot.shape or ())}")
    return printout.array
