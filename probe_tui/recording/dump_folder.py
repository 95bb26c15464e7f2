"""Writes one process's part of a dump, and removes nothing but an earlier one."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from probe_tui.parsers.containers.members import distinct, join_key
from probe_tui.parsers.errors import DumpError, ProbeError
from probe_tui.parsers.layouts.dump.index import (
    FORMAT_NAME,
    INDEX,
    VERSION,
    array_file,
    array_files,
    read_index,
)
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.recording.leaves import Leaf, Opaque, as_text


class DumpFolder:
    """It holds no file open, so nothing is left to flush."""

    def __init__(self, root: Path, rank: int, rank_count: int) -> None:
        self.path = root / f"rank{rank}" if rank_count > 1 else root
        self.process = os.getpid()
        self._calls: Counter[str] = Counter()
        self._names: Counter[str] = Counter()
        self._lines = 0
        for folder in _stale_folders(root, rank_count):
            with suppress(FileNotFoundError):  # another rank may be removing it too
                _remove_dump(folder)
            if folder != root:
                with suppress(OSError):
                    folder.rmdir()
        self.path.mkdir(parents=True, exist_ok=True)
        _remove_dump(self.path)
        self._add_line({"format": FORMAT_NAME, "version": VERSION, "id": os.urandom(8).hex()})
        self._header = self._read_header()

    def is_gone(self) -> bool:
        return not os.path.lexists(self.path / INDEX)

    def is_taken_over(self) -> bool:
        return self._read_header() != self._header

    def add(self, name: str, leaves: Sequence[tuple[str, Leaf]]) -> None:
        name = distinct(as_text(name), self._calls)
        for key, leaf in leaves:
            entry = {"name": distinct(join_key(name, as_text(key)), self._names)}
            if not isinstance(leaf, np.ndarray):
                self._add_line(
                    entry | ({"object": leaf.kind} if isinstance(leaf, Opaque) else {"value": leaf})
                )
                continue
            file = array_file(self._lines, entry["name"])
            self._add_line(entry | {"file": file, "dtype": name_of(leaf.dtype), "shape": leaf.shape})
            # NumPy cannot read back its own spelling of some of ml_dtypes' types.
            stored = leaf if leaf.dtype.type.__module__ == "numpy" else leaf.view(f"V{leaf.itemsize}")
            with (self.path / file).open("xb") as stream:
                np.save(stream, stored, allow_pickle=False)

    def _add_line(self, entry: dict[str, Any]) -> None:
        with (self.path / INDEX).open("a", encoding="utf-8") as index:
            index.write(json.dumps(entry) + "\n")
        self._lines += 1

    def _read_header(self) -> bytes:
        with (self.path / INDEX).open("rb") as index:
            return index.readline()


def _stale_folders(root: Path, rank_count: int) -> list[Path]:
    """Where a run with another number of ranks wrote. Ranks do not wait, so none touches another's folder."""
    folders = [path for path in root.glob("rank*") if path.name[4:].isdecimal()]
    if rank_count > 1:
        folders = [root, *(path for path in folders if int(path.name[4:]) >= rank_count)]
    return [folder for folder in folders if (folder / INDEX).exists()]


def _remove_dump(folder: Path) -> None:
    listed: set[str | None] = set()
    with suppress(DumpError, FileNotFoundError):  # a crash may have cut the last line
        listed.update(entry.get("file") for entry in read_index(folder))
    found = array_files(folder)
    if others := sorted(found - listed):
        raise ProbeError(f"{folder / others[0]} is in the way, and no index lists it; move it or remove it")
    for name in (*found, INDEX):
        (folder / name).unlink(missing_ok=True)
