"""What `probe_tui.dump` writes: a .npy file for each array, and an index that names and orders them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers import StoredArray, map_with_files_open
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.layouts.dump.index import INDEX, array_files, read_index
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.dtypes import is_narrow_float, name_of, numpy_dtype
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.lazy import LazyArray
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Slot, Slots
from probe_tui.parsers.places import Place

CATEGORY = "tensors"
_FOLDERS_LOOKED_AT = 16  # other formats' thousands of step folders pass through here too


@dataclass
class DumpedCalls(Source):
    """The folder that one process wrote."""

    folder: Path
    prefix: str  # the folder, relative to the run

    @property
    def label(self) -> str:
        return self.prefix + INDEX

    def files(self) -> Iterator[Path]:
        return (self.folder / name for name in (INDEX, *array_files(self.folder)))

    def read(self) -> list[Block]:
        listed: list[dict[str, Any]] = []
        damage: list[Slot] = []
        try:
            listed.extend(read_index(self.folder))
            # A line is written before its file, so no crash leaves a file without one.
            if unlisted := sorted(array_files(self.folder) - {entry.get("file") for entry in listed}):
                raise DumpError(f"it is cut off, or was edited: it does not list {first_of(unlisted)}")
        except (OSError, DumpError) as error:
            damage += damaged_file(INDEX, self.label, file_problem(error))
        slots = Slots.of([*map_with_files_open(self._slot, listed, self._to_open), *damage])
        notices = [
            f"{e['name']}: a {e['object']} is no array, so it is unchecked" for e in listed if "object" in e
        ]
        return [Block(self.step, self.rank, slots, notices=notices, ordered=True)]

    def _to_open(self, entry: dict[str, Any]) -> list[str]:
        return [str(self.folder / entry["file"])] if "file" in entry else []

    def _slot(self, entry: dict[str, Any]) -> Slot:
        if "file" not in entry:
            return Slot(entry["name"], CATEGORY, self.label, scalar=entry.get("value"))
        slot = Slot(entry["name"], CATEGORY, self.prefix + entry["file"])
        try:
            array = _as_listed(StoredArray(str(self.folder / entry["file"])).resolve(), entry)
            slot.array, slot.shape, slot.dtype = array, array.shape, entry["dtype"]
        except (OSError, DumpError) as error:
            slot.problem = file_problem(error)
        return slot


def _as_listed(array: LazyArray, entry: dict[str, Any]) -> LazyArray:
    """A .npy file holds bf16 and fp8 as opaque bytes, of which the index gives the meaning."""
    is_opaque = name_of(array.dtype) in ("bytes", "bfloat16")
    if is_opaque and is_narrow_float(entry["dtype"]) and entry["dtype"] != "float16":
        dtype = numpy_dtype(entry["dtype"])
        if isinstance(array, StridedArray) and dtype.itemsize == array.dtype.itemsize:
            array = replace(array, dtype=dtype)
    found, listed = (name_of(array.dtype), list(array.shape)), (entry["dtype"], entry["shape"])
    if found != listed:
        raise DumpError(f"it holds {found[0]} {found[1]}, but the index lists {listed[0]} {listed[1]}")
    return array


def find_run(path: Path) -> Run | None:
    path = path.parent if path.name == INDEX else path
    if _has_index(path):
        own = Place().enter(path.resolve().name)
        step, rank = (None, None) if own.name else own[:2]
        return Run(path, "dump", [DumpedCalls(step, rank, path, "")], step=step, rank=rank)
    found = _numbered_folders(path, "", Place())
    first = list(islice(found, _FOLDERS_LOOKED_AT))
    if not any(_has_index(source.folder) for source in first):
        return None
    return Run(path, "dump", list(chain(first, found)))


def _has_index(folder: Path) -> bool:
    return os.path.lexists(folder / INDEX)


def _numbered_folders(folder: Path, prefix: str, parent: Place) -> Iterator[DumpedCalls]:
    """Those like `rank1` and `step3/rank1`. One that has lost its index is then reported."""
    with suppress(NotADirectoryError):
        for entry in filter(is_folder, entries(folder)):
            place = parent.enter(entry.name)
            if place.name or place == parent:
                continue
            source = DumpedCalls(place.step, place.rank, Path(entry.path), f"{prefix}{entry.name}/")
            inner: list[DumpedCalls] = []
            if place.rank is None and not _has_index(source.folder):
                with suppress(PermissionError):  # reading it says so
                    inner += _numbered_folders(source.folder, source.prefix, place)
            yield from inner or [source]


FORMAT = Format("dump", "1", find_run, key_file=re.compile(re.escape(INDEX)))
