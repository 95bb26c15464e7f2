"""Reads the files of one step and rank into a block."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers import (
    Contents,
    Member,
    container_by_content,
    container_by_ending,
    linked_files,
    map_with_files_open,
    may_link,
    read_contents,
)
from probe_tui.parsers.containers.dcp_files import METADATA, parts_beside
from probe_tui.parsers.containers.members import distinct, join_key
from probe_tui.parsers.containers.shard_index import INDEX_NAME, lost_tensors
from probe_tui.parsers.errors import DumpError, as_error, file_problem, unless_unreadable
from probe_tui.parsers.files import is_note
from probe_tui.parsers.layouts.plain.guessing import holds_tensor, may_be_array, reader_of, why_not_read
from probe_tui.parsers.layouts.plain.listing import Entry
from probe_tui.parsers.layouts.plain.names import is_text, split_ending
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.lazy import LazyArray
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.runs import Source
from probe_tui.parsers.model.slots import Slot, Slots

CATEGORY = "tensors"
_NAMELESS = "array"  # for step3.npy, of whose path nothing is left


@dataclass
class PlainSource(Source):
    """The files of one step and rank."""

    root: Path
    listed: tuple[Entry, ...]
    single: bool = False  # the run is this one file

    def __getstate__(self) -> dict[str, Any]:
        """The entries travel as columns, since pickling a named tuple takes two calls of Python."""
        return {**vars(self), "listed": list(zip(*self.listed, strict=True))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = zip(*state["listed"], strict=True)
        vars(self).update(state, listed=tuple(map(partial(tuple.__new__, Entry), rows)))

    @property
    def label(self) -> str:
        return os.path.commonpath([entry.relative for entry in self.listed]) or "."

    def files(self) -> Iterator[Path]:
        yield from (self.root / entry.relative for entry in self.listed)
        linking = [self.root / entry.relative for entry in self.listed if may_link(entry.relative)]
        find = partial(linked_files, root=self.root)
        yield from chain.from_iterable(map_with_files_open(find, linking, lambda path: [str(path)]))

    def covers(self) -> Iterator[str]:
        root = str(self.root)
        for entry in self.listed:
            yield f"{root}/{entry.relative}"
            if entry.relative.endswith(METADATA):
                yield from map(str, parts_beside(self.root / entry.relative))

    @property
    def may_be_loose(self) -> bool:
        return not all(container_by_ending(entry.relative) for entry in self.listed)

    def read(self) -> list[Block]:
        found, root = _Found(), str(self.root)
        indexes = [entry for entry in self.listed if entry.relative.endswith(INDEX_NAME)]
        files = [entry for entry in self.listed if entry not in indexes]
        # Home-made files come second, so that w.csv does not take its name from w.npy.
        are_read = map_with_files_open(
            partial(self._read_container, root, found),
            files,
            lambda entry: [] if entry.problem or is_text(entry.relative) else [f"{root}/{entry.relative}"],
        )
        others = [entry for entry, is_read in zip(files, are_read, strict=True) if not is_read]
        foreign = [entry.relative for entry in others if not self._read_home_made(entry, found)]
        slots = [slot for entry in files for slot in found.slots.get(entry, ())]
        for entry in indexes:
            lost = lost_tensors(self.root, entry.relative, entry.name.rpartition("/")[0], slots, CATEGORY)
            slots += _distinct(lost or [], found.taken)
            foreign += [entry.relative] * (lost is None)
        small = [entry.relative for entry in found.unmarked if not holds_tensor(found.slots[entry])]
        side_files = {file: f"{self.root}/{file}" for file in small if len(small) < len(found.slots)}
        block = Block(self.step, self.rank, Slots.of(slots), settings=found.settings, side_files=side_files)
        left_out = [f"{self.root}/{relative}" for relative in foreign]
        return [replace(block, notices=found.notices + left_out_notices(foreign), left_out=left_out)]

    def _read_container(self, root: str, found: "_Found", entry: Entry) -> bool:
        try:
            contents = self._members(root, entry)
        except (DumpError, OSError) as error:
            found.add(entry, [self._unreadable(entry, file_problem(error))])
            return True
        if contents is None:
            return False
        if contents.is_any_object:
            if not (self.single or may_be_array(entry)):
                return False
            found.unmarked.append(entry)
        if not contents.members:
            found.notices.append(LossNotice(f"{entry.relative}: holds no arrays"))
        if contents.unused:
            names = first_of(contents.unused)
            found.notices.append(
                LossNotice(f"{entry.relative} does not refer to {names} beside it, left out")
            )
        found.add(entry, self._slots(entry, contents.members, found.taken))
        if contents.settings:
            found.settings |= self._settings(entry, contents.settings)
        return True

    def _members(self, root: str, entry: Entry) -> Contents | None:
        if entry.problem:
            raise as_error(entry.problem)
        path = f"{root}/{entry.relative}"
        if container_by_ending(entry.relative) or (
            (self.single or not is_text(entry.relative)) and container_by_content(path)
        ):
            return read_contents(path, root)
        return None

    def _read_home_made(self, entry: Entry, found: "_Found") -> bool:
        if not (self.single or may_be_array(entry)):
            return False
        path, reader = self.root / entry.relative, None
        with unless_unreadable():  # then it is left out, as any log would be
            if (reader := reader_of(path)) is None and (why := why_not_read(path)):
                found.notices.append(f"{entry.relative}: left out, since {why}")
        if reader is None:
            return False
        try:
            items, settings, notices = reader()
        except (DumpError, OSError) as error:
            found.add(entry, [self._unreadable(entry, file_problem(error))])
            return True
        members = [Member(key, None, scalar, "", attribute) for key, _, scalar, attribute in items]
        slots = self._slots(entry, members, found.taken)
        is_copy = any(join_key(entry.name, item.key) in found.taken for item in items)
        for slot, item in zip(slots, items, strict=True):
            slot.array, slot.optional = item.array, slot.optional or is_copy
            if isinstance(item.array, LazyArray):
                slot.shape, slot.dtype = item.array.shape, name_of(item.array.dtype)
        found.add(entry, slots)
        found.unmarked.append(entry)
        found.settings |= self._settings(entry, settings)
        found.notices += [f"{entry.relative}: {notice}" for notice in notices]
        return True

    def _settings(self, entry: Entry, settings: Mapping[str, str]) -> dict[str, str]:
        """Named with their step and rank, since a setting belongs to the whole run."""
        stem = "" if self.single else split_ending(entry.relative)[0]
        return {join_key(stem, name): text for name, text in settings.items()}

    def _slots(self, entry: Entry, members: list[Member], taken: Counter[str]) -> list[Slot]:
        prefix = entry.name
        for member in members:
            if (join_key(prefix, member.key) or _NAMELESS) in taken:
                prefix += split_ending(entry.relative)[1]
                break
        slots = []
        for key, array, scalar, problem, is_attribute, placement, mesh in members:
            slot = Slot(join_key(prefix, key), CATEGORY, entry.relative, scalar=scalar, problem=problem)
            slot.optional, slot.placement, slot.mesh = is_attribute, placement, mesh
            if problem and key.endswith("/"):  # it stands for all names below it
                slot.name, slot.key = slot.name[:-1], slot.name
            if not slot.name:
                stem = split_ending(entry.relative)[0]
                slot.name, slot.key = (stem, "") if self.single else (_NAMELESS, None)
            if array is not None:
                slot.array, slot.shape, slot.dtype = array, array.shape, name_of(array.dtype)
            slots.append(slot)
        return slots

    def _unreadable(self, entry: Entry, problem: str) -> Slot:
        """A key that ends in a slash stands for every name under it, since those cannot be listed."""
        container = None if entry.problem else container_by_ending(entry.relative)
        name = entry.name or split_ending(entry.relative)[0]
        key: str | None = entry.name + "/"
        if container and not container.keyed:
            name, key = (name, "") if self.single else (entry.name or _NAMELESS, None)
        return Slot(name, CATEGORY, entry.relative, key, problem=problem)


@dataclass
class _Found:
    slots: dict[Entry, list[Slot]] = field(default_factory=dict)
    unmarked: list[Entry] = field(default_factory=list)  # of a kind that scripts also keep notes in
    notices: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    taken: Counter[str] = field(default_factory=Counter)

    def add(self, entry: Entry, slots: list[Slot]) -> None:
        self.slots[entry] = _distinct(slots, self.taken)


def _distinct(slots: list[Slot], taken: Counter[str]) -> list[Slot]:
    """Number the slots whose name is in use, so that none hides another."""
    for slot in slots:
        slot.name = distinct(slot.name, taken)
    return slots


def left_out_notices(files: list[str]) -> list[str]:
    files = [file for file in files if not is_note(file) and (file.endswith(INDEX_NAME) or not is_text(file))]
    return [LossNotice(f"{first_of(files)}: not recognised as array data, left out")] if files else []
