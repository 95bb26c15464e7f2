"""TensorBoard's event files. Records of one layout are decoded together, since there can be millions."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import jiter
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from probe_tui.parsers.containers.crc32c import extend, masked, masked_by_row
from probe_tui.parsers.containers.protobuf import field_spans, read_varint
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary
from probe_tui.parsers.layouts.curves.logged import MAX_STEP, Logged
from probe_tui.parsers.model.lazy import Array

_HEADER, _CHECKSUM = 12, 4  # bytes before and after a record's data
_CHUNK_BYTES = 1 << 21
_MAX_SHORT = 512  # bytes; a longer record holds an image or a histogram
_MAX_LAYOUTS = 256  # tried on the records of one length in a chunk
# Field numbers of Event, Summary.Value and TensorProto.
_WALL_TIME, _STEP, _SUMMARY, _SESSION_LOG = 1, 2, 5, 7
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT, _FLOATS, _DOUBLES, _STRINGS = 1, 4, 5, 6, 8
_START = b"\x08\x01"  # the status of a session log
_FLOAT_TYPES: dict[bytes, np.dtype[Any]] = {b"\x01": np.dtype("<f4"), b"\x02": np.dtype("<f8")}
_SETTINGS = {"args/text_summary": "args", "model_config/text_summary": "model"}
_OWN_TO_EACH_RUN = ("output_dir", "logging_dir", "run_name", "resume_from_checkpoint")


class _Layout(NamedTuple):
    """Where the parts of a record lie."""

    time: slice
    step: slice
    scalars: list[tuple[str, slice, np.dtype[Any]]]
    texts: dict[str, bytes]
    is_restart: bool


def is_events(path: Path) -> bool:
    with open_binary(path) as file:
        header = file.read(_HEADER)
    return len(header) == _HEADER and masked(extend(0, header[:8])) == int.from_bytes(header[8:], "little")


def read_events(path: Path, label: str, logged: Logged, folder: str) -> None:
    """`folder` goes before the tags: `add_scalars` writes all its curves under one tag, each in a folder."""
    damaged: list[int] = []
    offset, rest, wanted = 0, b"", _CHUNK_BYTES
    with open_binary(path) as file:
        while more := file.read(wanted):
            data = rest + more
            starts, lengths = _find_records(data)
            ends = starts + _HEADER + lengths + _CHECKSUM
            whole = np.count_nonzero(ends <= len(data))
            expected = np.append(0, ends)[: len(starts)]
            damaged += (offset + expected[starts != expected]).tolist()
            chunk = _Chunk(data, starts[:whole] + _HEADER, lengths[:whole])
            chunk.add_to(logged, folder)
            damaged += [offset + position - _HEADER for position in chunk.damaged]
            done = int(starts[whole] if whole < len(starts) else ends[-1] if whole else 0)
            if whole == len(starts) and len(data) - done >= _HEADER:
                damaged.append(offset + done)
                done = len(data) - _HEADER + 1
            offset, rest = offset + done, data[done:]
            wanted = max(_CHUNK_BYTES, len(rest))
    logged.note_damage(label, "byte", damaged, " (wrong checksum)")
    logged.is_cut = False  # only the last file's end is the run's
    if rest:
        logged.note_cut(label)
    elif not offset:
        raise DumpError("the file is empty")


def _find_records(data: bytes) -> tuple[Array, Array]:
    """Their starts and lengths. Each header has a checksum, so those behind damage are found too."""
    if len(data) < _HEADER:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    starts, lengths = _headers(data, length_bytes=1)  # several times faster, and scalars need no more
    chain = np.append(0, starts + _HEADER + lengths + _CHECKSUM)
    if np.array_equal(chain[:-1], starts) and chain[-1] > len(data) - _HEADER:
        return starts, lengths
    starts, lengths = _headers(data, length_bytes=4)
    # What lies inside a record is none, whatever it looks like.
    reached = np.maximum.accumulate(np.append(0, starts + _HEADER + lengths + _CHECKSUM))[:-1]
    return starts[starts >= reached], lengths[starts >= reached]


def _headers(data: bytes, length_bytes: int) -> tuple[Array, Array]:
    """Wherever a length of so many bytes is followed by zeros and its checksum."""
    zero, size = np.frombuffer(data, np.uint8) == 0, len(data) - _HEADER + 1
    is_candidate = ~reduce(np.logical_and, (zero[at : size + at] for at in range(length_bytes)))
    for at in range(length_bytes, 8):
        is_candidate &= zero[at : size + at]
    starts = np.flatnonzero(is_candidate)
    words: Array = np.ndarray(len(data) - 3, "<u4", data, strides=1)  # one at every byte
    lengths = words[starts].astype("<i8")
    is_sound = masked_by_row(lengths[:, None].view(np.uint8)) == words[starts + 8]
    return starts[is_sound], lengths[is_sound]


class _Chunk:
    """Decodes whole records. Their positions in the chunk keep their order."""

    def __init__(self, data: bytes, starts: Array, lengths: Array) -> None:
        self.damaged: list[int] = []
        self._found: defaultdict[str, list[tuple[Array, Array, Array]]] = defaultdict(list)
        self._texts: dict[str, bytes] = {}
        self._restarts: list[tuple[int, int]] = []
        raw = np.frombuffer(data, np.uint8)
        for length in sorted(set(lengths.tolist())):
            positions = starts[lengths == length]
            rows = sliding_window_view(raw, length + _CHECKSUM)[positions]
            stored, rows = rows[:, length:].copy().view("<u4")[:, 0], rows[:, :length]
            if length <= _MAX_SHORT:
                is_sound = masked_by_row(rows) == stored
            else:
                is_sound = np.array([masked(extend(0, row.tobytes())) for row in rows]) == stored
            self.damaged += positions[~is_sound].tolist()
            self._decode(positions[is_sound], rows[is_sound])

    def _decode(self, positions: Array, rows: Array) -> None:
        tried = 0
        while len(rows):
            first, alike = rows[0].tobytes(), None
            try:
                layout = _layout(first)
                if layout.scalars and (tried := tried + 1) <= _MAX_LAYOUTS:
                    alike = _are_like_first(rows, layout)
                chosen = slice(1) if alike is None else alike
                self._take(layout, positions[chosen], rows[chosen])
            except DumpError:
                self.damaged.append(int(positions[0]))
            others = slice(1, None) if alike is None else ~alike
            positions, rows = positions[others], rows[others]

    def _take(self, layout: _Layout, positions: Array, rows: Array) -> None:
        steps = np.zeros(len(rows), np.int64)
        for place, column in enumerate(rows[:, layout.step].T):
            steps |= (column & 0x7F).astype(np.int64) << min(7 * place, 63)
        is_sound = (steps >= 0) & (steps < MAX_STEP)  # Lightning logs a placeholder at step -1
        for tag, span, dtype in layout.scalars:
            values = rows[is_sound, span].copy().view(dtype)[:, 0]
            with np.errstate(invalid="ignore"):
                self._found[tag].append((positions[is_sound], steps[is_sound], values.astype(np.float64)))
        self._texts |= layout.texts
        if layout.is_restart:
            self._restarts.append((int(positions[0]), int(steps[0])))

    def add_to(self, logged: Logged, folder: str) -> None:
        for _, step in self._restarts:
            logged.void_from(step)
        for tag, pieces in self._found.items():
            positions, steps, values = map(np.concatenate, zip(*pieces, strict=True))
            order = np.argsort(positions, kind="stable")
            for position, step in self._restarts:
                order = order[(positions[order] > position) | (steps[order] < step)]
            logged.add(f"{folder}/{tag}" if folder else tag, steps[order], values[order])
        for tag, text in self._texts.items():
            with suppress(ValueError):  # anyone may log any text under this tag
                if isinstance(content := jiter.from_json(text, allow_inf_nan=True), dict):
                    logged.settings |= {
                        f"{_SETTINGS[tag]}.{key}": it if isinstance(it, str) else json.dumps(it)
                        for key, it in content.items()
                        if key not in _OWN_TO_EACH_RUN
                    }


def _are_like_first(rows: Array, layout: _Layout) -> Array:
    """The records that differ from it only in their time, step and values."""
    bits = np.full(rows.shape[1], 0xFF, np.uint8)
    for span in (layout.time, *(span for _, span, _ in layout.scalars)):
        bits[span] = 0
    bits[layout.step] = 0x80  # it says whether the number goes on
    fixed = (rows & bits).view(f"S{len(bits)}")[:, 0]
    alike: Array = fixed == fixed[0]
    return alike


def _layout(record: bytes) -> _Layout:
    event = dict(field_spans(record, slice(0, len(record))))
    nothing = slice(0, 0)
    if _STEP in event and read_varint(record, event[_STEP].start)[1] != event[_STEP].stop:
        raise DumpError("the step is no whole number")
    scalars, texts = [], {}
    for tag, fields in _values(record, event.get(_SUMMARY, nothing)):
        tensor = dict(field_spans(record, fields.get(_TENSOR, nothing)))
        dtype = _FLOAT_TYPES.get(record[tensor[_DTYPE]] if _DTYPE in tensor else b"\x01")
        spans = (fields.get(_SIMPLE_VALUE), *map(tensor.get, (_CONTENT, _FLOATS, _DOUBLES)))
        span = next(filter(None, spans), nothing)
        if dtype is not None and span.stop - span.start == dtype.itemsize:
            scalars.append((tag, span, dtype))
        elif tag in _SETTINGS and _STRINGS in tensor:
            texts[tag] = record[tensor[_STRINGS]]
    is_restart = record[event.get(_SESSION_LOG, nothing)].startswith(_START)
    return _Layout(event.get(_WALL_TIME, nothing), event.get(_STEP, nothing), scalars, texts, is_restart)


def _values(record: bytes, summary: slice) -> Iterator[tuple[str, dict[int, slice]]]:
    for _, value in field_spans(record, summary):
        fields = dict(field_spans(record, value))
        if _TAG in fields:
            yield record[fields[_TAG]].decode(errors="replace"), fields
