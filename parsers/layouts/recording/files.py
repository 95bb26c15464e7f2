"""A recording's files: their names, their version, and the way to their contents."""

import json
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.hdf5_files import end_of_data, open_hdf5, plain_errors
from probe_tui.parsers.containers.hdf5_heap import read_isolated
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import require_regular

FORMAT = "probe-tui recording"
VERSION = 2  # raised only by a change that an older reader would misread
MAX_TRACE_BYTES = 1 << 30  # a call takes about 300

_STEP = re.compile(r"step(0|[1-9][0-9]{0,8})")
RANK_FILE = re.compile(r"rank(0|[1-9][0-9]{0,8})\.h5")


def step_path(folder: Path, step: int, rank: int) -> Path:
    return folder / f"step{step}" / f"rank{rank}.h5"


def partial_path(path: Path) -> Path:
    """Hidden, so that no reader takes it for a dump."""
    return path.with_name(f".{path.name}.partial")


def unfinished_name(file_name: str) -> str | None:
    """The name that a file would have got, if it is that of a step which is not complete."""
    name = file_name.removeprefix(".").removesuffix(".partial")
    return name if rank_of(name) is not None and partial_path(Path(name)).name == file_name else None


def step_of(folder_name: str) -> int | None:
    return int(match[1]) if (match := _STEP.fullmatch(folder_name)) else None


def rank_of(file_name: str) -> int | None:
    return int(match[1]) if (match := RANK_FILE.fullmatch(file_name)) else None


def is_recording(path: Path) -> bool:
    try:
        with plain_errors(), open_hdf5(str(path)) as file:
            return _is_marked(file)
    except (OSError, DumpError):
        return False


def was_recording(path: Path) -> bool:
    """Also true of one that is cut short, which HDF5 refuses to open. The mark lies near the start."""
    try:
        require_regular(path)
        with path.open("rb") as stream:
            head = stream.read(4096)
    except (OSError, DumpError):
        return False
    return (head.startswith(b"\x89HDF") and FORMAT.encode() in head) or is_recording(path)


def start_step_of(path: Path) -> int:
    """The step at which its run was resumed, or 0."""
    with suppress(OSError, DumpError), plain_errors(), open_hdf5(str(path)) as file:  # reading reports it
        if isinstance(step := _attribute(file, "start_step"), np.integer):
            return int(step)
    return 0


def read_file(path: str) -> tuple[dict[str, Any], dict[str, Extent]]:
    """The trace, and where each segment lies."""
    with plain_errors(), open_hdf5(path) as file:
        _check_version(file)
        if (extra := require_regular(path) - end_of_data(file)) > 0:
            raise DumpError(f"{extra:,} bytes at its end are not part of the recording")
        packed = _extent(file, "trace", path)
        group = _member(file, "segments")
        found = {name: _extent(group, name, path) for name in (group if hasattr(group, "keys") else ())}
    if packed is None:
        raise DumpError("its trace is missing")
    return _unpack(packed), {name: extent for name, extent in found.items() if extent is not None}


def _attribute(file: Any, name: str) -> Any:
    if name in file.attrs and file.attrs.get_id(name).dtype.hasobject:  # a text, if another program wrote it
        return read_isolated(file.filename, _read_attribute, name)
    return _read_attribute(file, name)


def _read_attribute(file: Any, name: str) -> Any:
    return file.attrs.get(name)


def _is_marked(file: Any) -> bool:
    mark = _attribute(file, "format")
    return isinstance(mark, bytes | str) and mark in (FORMAT, FORMAT.encode())


def _check_version(file: Any) -> None:
    if not _is_marked(file):
        raise DumpError("not a recording")
    version = _attribute(file, "version")
    if not isinstance(version, np.integer) or version < 1:
        raise DumpError("its version is damaged")
    if version > VERSION:
        raise DumpError(
            f"a recording of version {version}, and this release reads up to {VERSION}; upgrade probe-tui"
        )


def _member(group: Any, name: str) -> Any:
    """Other kinds of link could lead out of the file."""
    import h5py

    return group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None


def _extent(group: Any, name: str, path: str) -> Extent | None:
    import h5py

    dataset = _member(group, name)
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        return None
    start = dataset.id.get_offset()
    if start is None or start < 0:
        return None
    return Extent(path, start, max(min(dataset.id.get_storage_size(), require_regular(path) - start), 0))


def _unpack(packed: Extent) -> dict[str, Any]:
    with packed.reader() as read:
        content = read(0, min(packed.size, MAX_TRACE_BYTES))
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(content, MAX_TRACE_BYTES)
        if len(text) == MAX_TRACE_BYTES:
            raise DumpError(f"its trace is larger than {MAX_TRACE_BYTES >> 30} GB")
        trace = json.loads(text) if inflater.eof else None
    except (zlib.error, ValueError, RecursionError):
        trace = None
    if not isinstance(trace, dict) or not isinstance(trace.get("calls"), list):
        raise DumpError("its trace is damaged")
    return trace
