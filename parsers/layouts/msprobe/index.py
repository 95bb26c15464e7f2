"""Reads dump.json, and parses only once what stands in it many times.

A tensor is written for the call that makes it and for each that takes it. Without their tensors, most
entries have the very text of many others. Such a text is a form.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.msprobe.tensors import Entries, TensorColumns
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.text import parse_json, read_json, read_pieces

# As msprobe indents them. No JSON string holds a line break, so none of these can start inside one.
_DATA, _BETWEEN, _END = b'\n "data": {', b'},\n  "', b"}\n }\n}"
_NAME = re.compile(rb'\},\n  "([^"]*)": ')
_TENSOR = re.compile(rb'(\{\n +"type": "[^"]*",\n +"dtype": "[^"]*",\n +"shape"[^}]*\}?)')
_GAP = b"\0"  # where a tensor stood; JSON has no such byte
_PLACE = "place in its form"
_STAND_IN = b'{"type": "", "shape": [], "%s": %%d}' % _PLACE.encode()
_PIECE_BYTES = 1 << 18  # stays in the CPU's cache
_LONGEST_ENTRY = 1 << 24


class Irregular(Exception):
    """The text is not laid out as msprobe does it, or is damaged. Only parsing it whole can tell which."""


class Index:
    """From a text that was parsed whole, so that each entry is a form of its own."""

    def __init__(self, path: Path) -> None:
        self.header = read_json(path)
        if not isinstance(self.header, dict) or not isinstance(self.header.get("data"), dict):
            raise DumpError("not an msprobe dump: it has no `data` object")
        data = self.header.pop("data")
        self.names: tuple[str, ...] = tuple(data)
        self.forms: list[Any] = list(data.values())
        self.form: Array = np.arange(len(data))  # by entry
        self.tensors = TensorColumns()

    def note_tensors(self, found: Entries) -> None:
        """Give it those that were found in the forms, a few hundred at a time."""
        self.tensors.extend(found)

    def tensor_rows(self, entry: Array, noted: Array) -> Array:
        """The row in `tensors` for each tensor of each entry. `noted` counts among those that were noted."""
        return noted


class FoldedIndex(Index):
    """Its forms hold stand-ins for the tensors. Raises Irregular."""

    def __init__(self, path: Path) -> None:
        self.tensors, self._places = TensorColumns(), array("i")
        tensors, forms = _Numbered(), _Numbered()
        names: list[str] = []
        try:
            pieces = read_pieces(path, _PIECE_BYTES)
            head, found, rest = next(pieces, b"").partition(_DATA)
            _require(found)
            self.header = parse_json(head + _DATA + b"}}")
            for text in _whole_entries(b"}," + rest, pieces):
                parts = _TENSOR.split(text)
                self.tensors.extend(parse_json(b"[%s]" % b",".join(tensors.add(parts[1::2]))))
                parts = _NAME.split(_GAP.join(parts[::2]))
                _require(not parts[0])
                names += parse_json(b'["%s"]' % b'",\n"'.join(parts[1::2]))
                forms.add(parts[2::2])
            self.forms = list(map(_parse_form, forms.texts))
        except DumpError:
            raise Irregular from None
        self.names, self.form, self._rows = tuple(names), np.array(forms.numbers), np.array(tensors.numbers)
        sizes = np.array([text.count(_GAP) for text in forms.texts])[self.form]
        _require(len(set(names)) == len(names) == len(self.form) and sizes.sum() == len(self._rows))
        self._starts = np.cumsum(sizes) - sizes

    def note_tensors(self, found: Entries) -> None:
        _require(all(_PLACE in tensor for tensor in found))
        self._places.fromlist([tensor[_PLACE] for tensor in found])

    def tensor_rows(self, entry: Array, noted: Array) -> Array:
        _require(len(noted) == len(self._rows))  # or a stand-in lies where no tensor is looked for
        rows: Array = self._rows[self._starts[entry] + np.array(self._places)[noted]]
        return rows


class _Numbered:
    """A sequence of texts, in which equal ones have one number."""

    def __init__(self) -> None:
        self.texts: dict[bytes, int] = defaultdict(count().__next__)
        self.numbers = array("i")

    def add(self, texts: list[bytes]) -> list[bytes]:
        """Gives those that are new."""
        known = len(self.texts)
        self.numbers.fromlist(list(map(self.texts.__getitem__, texts)))
        return list(islice(reversed(self.texts), len(self.texts) - known))[::-1]


def _whole_entries(rest: bytes, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Cuts between entries. An entry's closing brace stays with the name that follows it."""
    for piece in pieces:
        if (cut := rest.rfind(_BETWEEN)) > 0:
            yield rest[:cut]
            rest = rest[cut:]
        _require(len(rest) < _LONGEST_ENTRY)
        rest += piece
    rest = rest.rstrip(b" \n")
    _require(rest.endswith(_END))
    yield rest.removesuffix(_END)


def _parse_form(text: bytes) -> Any:
    *before, last = text.split(_GAP)
    filled = b"".join(chain.from_iterable((part, _STAND_IN % at) for at, part in enumerate(before)))
    match parse_json(b"[[%s%s}]]" % (filled, last)):  # as deep as it stood, since depth has a limit
        case [[form]]:
            return form
    raise Irregular


def _require(holds: object) -> None:
    if not holds:
        raise Irregular
