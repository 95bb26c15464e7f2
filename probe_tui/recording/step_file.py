"""One step's HDF5 file. It gets its name only when it is complete."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
import h5py
import numpy as np

from probe_tui.parsers.layouts.recording.files import FORMAT, VERSION, partial_path
from probe_tui.parsers.model.lazy import Array

Place = tuple[int, int]  # a segment's number, and a byte offset in it

# An HDF5 dataset costs as much time as writing a few hundred kB, so smaller arrays share one.
_OWN_SEGMENT_BYTES = 1 << 19
_SHARED_SEGMENT_BYTES = 1 << 23
_ALIGNMENT = 16
_COMPARED_BYTES = 1 << 20


class StepFile:
    """Stores equal bytes once."""

    def __init__(self, path: Path, start_step: int) -> None:
        self._path, self._start_step = path, start_step
        self._file: Any = None
        self._places: dict[tuple[int, int], list[Place]] = {}
        self._segment_count = 0
        self._shared = bytearray()
        self._shared_number = -1

    def store(self, content: Array) -> Place:
        """`content` is flat uint8, and may change afterwards."""
        # A checksum and a comparison are faster than a hash that could be trusted alone.
        candidates = self._places.setdefault((content.size, google_crc32c.value(content)), [])
        for place in candidates:
            if self._holds(place, content):
                return place
        candidates.append(self._append(content))
        return candidates[-1]

    def finish(self, trace: dict[str, Any]) -> None:
        self._write_shared()
        text = json.dumps(trace, separators=(",", ":"), allow_nan=False)
        self._opened()["trace"] = np.frombuffer(zlib.compress(text.encode(), 3), np.uint8)
        self._file.close()
        partial_path(self._path).replace(self._path)
        self._file = None

    def discard(self) -> None:
        if self._file is not None:
            with suppress(OSError, RuntimeError):  # a full disk must not hide the error that led here
                self._file.close()
            partial_path(self._path).unlink(missing_ok=True)
            self._file = None

    def _opened(self) -> Any:
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # A lock would live on in a data loader's forked workers.
            self._file = h5py.File(partial_path(self._path), "w", locking=False)
            self._file.attrs["format"] = np.bytes_(FORMAT)
            self._file.attrs["version"] = VERSION
            self._file.attrs["start_step"] = self._start_step
            self._file.create_group("segments")
        return self._file

    def _append(self, content: Array) -> Place:
        if content.size >= _OWN_SEGMENT_BYTES:
            number = self._next_number()
            self._opened()[f"segments/{number}"] = content
            return number, 0
        if len(self._shared) >= _SHARED_SEGMENT_BYTES:
            self._write_shared()
        if self._shared_number < 0:
            self._shared_number = self._next_number()
        self._shared += bytes(-len(self._shared) % _ALIGNMENT)
        offset = len(self._shared)
        self._shared += content.data
        return self._shared_number, offset

    def _next_number(self) -> int:
        self._segment_count += 1
        return self._segment_count - 1

    def _write_shared(self) -> None:
        if self._shared_number >= 0:
            self._opened()[f"segments/{self._shared_number}"] = np.frombuffer(self._shared, np.uint8)
            self._shared, self._shared_number = bytearray(), -1

    def _holds(self, place: Place, content: Array) -> bool:
        number, offset = place
        if number == self._shared_number:
            return self._shared.startswith(content.data, offset)
        segment = self._file[f"segments/{number}"]
        for start in range(0, content.size, _COMPARED_BYTES):
            piece = content[start : start + _COMPARED_BYTES]
            if not np.array_equal(segment[offset + start : offset + start + piece.size], piece):
                return False
        return True
