"""Plain array files: one file, or a folder tree whose paths may name steps and ranks."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.containers import (
    Contents,
    Member,
    ascend,
    container_by_content,
    container_by_ending,
    linked_files,
    read_contents,
)
from probe_tui.parsers.containers.dcp_files import METADATA, METADATA_NAME, checkpoint_parts, parts_beside
from probe_tui.parsers.containers.members import distinct, join_key
from probe_tui.parsers.containers.shard_index import INDEX_NAME, lost_tensors, read_shard_index
from probe_tui.parsers.containers.tf_files import INDEX_ENDING, companions, prefix_of_shard
from probe_tui.parsers.errors import DumpError, as_error, file_problem
from probe_tui.parsers.files import entries, is_folder, is_note, require_regular
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import LossNotice, first_of, unreadable_notice
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Slot, Slots
from probe_tui.parsers.places import Place
from probe_tui.parsers.settings import read_settings

CATEGORY = "tensors"
MAX_FOLDER_DEPTH = 64  # dumps nest fewer than ten deep
MAX_FOLDER_REVISITS = 10_000  # folders linked twice at every level would multiply without end

_NAMELESS = "array"  # for step3.npy, of whose path nothing is left
# Array files are often given these endings, but so are others, so their content decides.
_VAGUE_ENDINGS = (".pth.tar", ".bin", ".ckpt", ".dat", ".hdf", INDEX_ENDING, ".mat", ".nc", ".pkl", ".zip")
_UNRELATED_ENDINGS = (
    ".txt", ".md", ".rst", ".log", ".err", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini",
    ".csv", ".xlsx", ".html", ".pdf", ".png", ".jpg", ".svg", ".py", ".pyc", ".ipynb", ".sh", ".lock", "~",
)  # fmt: skip
_NO_METADATA = "missing, so the save did not finish, or a copy left this hidden file behind"
_CONFIG = "config.json"  # of a Hugging Face model
_MAX_CONFIG_BYTES = 1 << 22  # it is read before the first screen; 20,000 class labels take 2 MB


class _Entry(NamedTuple):
    relative: str
    name: str  # what the names of its slots start with
    problem: str = ""  # of a folder or a checkpoint that cannot be listed


@dataclass
class PlainSource(Source):
    """The files of one step and rank."""

    root: Path
    listed: tuple[_Entry, ...]
    single: bool = False  # the run is this one file

    @property
    def label(self) -> str:
        return os.path.commonpath([entry.relative for entry in self.listed]) or "."

    def files(self) -> Iterator[Path]:
        for entry in self.listed:
            yield self.root / entry.relative
            yield from linked_files(self.root / entry.relative, self.root)

    def covers(self) -> Iterator[str]:
        for entry in self.listed:
            yield f"{self.root}/{entry.relative}"
            if entry.relative.endswith(METADATA):
                yield from map(str, parts_beside(self.root / entry.relative))

    def read(self) -> list[Block]:
        slots: list[Slot] = []
        notices: list[str] = []
        settings: dict[str, str] = {}
        taken: Counter[str] = Counter()
        foreign = []
        indexes = [entry for entry in self.listed if entry.relative.endswith(INDEX_NAME)]
        for entry in (entry for entry in self.listed if entry not in indexes):
            try:
                contents = self._members(entry)
            except (DumpError, OSError) as error:
                slots += _distinct([self._unreadable(entry, file_problem(error))], taken)
                continue
            if contents is None:
                foreign.append(entry.relative)
                continue
            if not contents.members:
                notices.append(LossNotice(f"{entry.relative}: holds no arrays"))
            if contents.unused:
                names = first_of(contents.unused)
                notices.append(LossNotice(f"{entry.relative} does not refer to {names} beside it, left out"))
            slots += _distinct(self._slots(entry, contents.members, taken), taken)
            # With its step and rank, since a setting belongs to the whole run.
            stem = "" if self.single else _split_ending(entry.relative)[0]
            settings |= {join_key(stem, name): text for name, text in contents.settings.items()}
        for entry in indexes:
            lost = lost_tensors(self.root, entry.relative, entry.name.rpartition("/")[0], slots, CATEGORY)
            slots += _distinct(lost or [], taken)
            foreign += [entry.relative] * (lost is None)
        notices += _left_out(foreign)
        left_out = [f"{self.root}/{relative}" for relative in foreign]
        return [
            Block(
                self.step, self.rank, Slots.of(slots), notices=notices, settings=settings, left_out=left_out
            )
        ]

    def _members(self, entry: _Entry) -> Contents | None:
        if entry.problem:
            raise as_error(entry.problem)
        path = self.root / entry.relative
        if container_by_ending(entry.relative) or container_by_content(path):
            return read_contents(path, self.root)
        return None

    def _slots(self, entry: _Entry, members: list[Member], taken: Counter[str]) -> list[Slot]:
        stem, ending = _split_ending(entry.relative)
        prefix = entry.name
        if any((join_key(prefix, member.key) or _NAMELESS) in taken for member in members):
            prefix += ending
        slots = []
        for key, array, scalar, problem, is_attribute, placement, mesh in members:
            slot = Slot(join_key(prefix, key), CATEGORY, entry.relative, scalar=scalar, problem=problem)
            slot.optional, slot.placement, slot.mesh = is_attribute, placement, mesh
            if problem and key.endswith("/"):  # it stands for all names below it
                slot.name, slot.key = slot.name[:-1], slot.name
            if not slot.name:
                slot.name, slot.key = (stem, "") if self.single else (_NAMELESS, None)
            if array is not None:
                slot.array, slot.shape, slot.dtype = array, array.shape, name_of(array.dtype)
            slots.append(slot)
        return slots

    def _unreadable(self, entry: _Entry, problem: str) -> Slot:
        """A key that ends in a slash stands for every name under it, since those cannot be listed."""
        container = None if entry.problem else container_by_ending(entry.relative)
        name = entry.name or _split_ending(entry.relative)[0]
        key: str | None = entry.name + "/"
        if container and not container.keyed:
            name, key = (name, "") if self.single else (entry.name or _NAMELESS, None)
        return Slot(name, CATEGORY, entry.relative, key, problem=problem)


def find_run(path: Path) -> Run | None:
    if not path.is_dir() and path.name.endswith(INDEX_NAME) and (shards := read_shard_index(path)):
        beside = {entry.name for entry in entries(path.parent)}
        listed = [_Entry(file, _split_ending(file)[0]) for file in sorted(beside & shards.keys())]
        return Run(path, "plain", [PlainSource(None, None, path.parent, (*listed, _Entry(path.name, "")))])
    if not path.is_dir():
        if not (container_by_ending(path.name) or container_by_content(path)):
            return None
        # No step or rank, so that step3.npz can be compared with step4.npz.
        return Run(
            path, "plain", [PlainSource(None, None, path.parent, (_Entry(path.name, ""),), single=True)]
        )
    listing = _Listing(path)
    listing.add_folder("", Place(), ())
    sources, has_arrays, foreign = [], False, []
    for (step, rank), listed in sorted(listing.groups.items(), key=lambda group: _order(*group[0])):
        holds_arrays = _holds_arrays(path, listed)
        has_arrays |= holds_arrays
        if holds_arrays or any(entry.problem for entry in listed):
            sources.append(PlainSource(step, rank, path, tuple(listed)))
        else:
            foreign += [entry.relative for entry in listed]
    if sources and not has_arrays:
        closed = next(entry for entry in sources[0].listed if entry.problem)
        raise DumpError(f"no array file found, and {closed.relative} cannot be listed ({closed.problem})")
    notices = listing.notices + _left_out(foreign)
    if not sources:
        return None
    run = Run(path, "plain", sources, notices, listing.settings, settings_files=listing.settings_files)
    return replace(run, owns_arrays=True, loose_files=listing.files)


class _Listing:
    """The files under a folder, grouped by step and rank, from directory entries alone."""

    def __init__(self, root: Path) -> None:
        self.groups: defaultdict[tuple[int | None, int | None], list[_Entry]] = defaultdict(list)
        self.notices: list[str] = []
        self.settings: dict[str, str] = {}
        self.settings_files: list[Path] = []
        self._root = root
        self._seen: set[tuple[int, int]] = set()
        self._revisits = 0
        self.files: list[str] = []

    def add_folder(self, relative: str, place: Place, ancestors: tuple[tuple[int, int], ...]) -> None:
        status = (self._root / relative).stat()
        identity = (status.st_dev, status.st_ino)
        if identity in ancestors:
            self.notices.append(f"{relative}: a link to a folder above it, not followed")
            return
        self._revisits += identity in self._seen
        if len(ancestors) > MAX_FOLDER_DEPTH or (
            identity in self._seen and self._revisits > MAX_FOLDER_REVISITS
        ):
            raise DumpError("folders are nested too deeply or linked too often")
        self._seen.add(identity)
        found = entries(self._root / relative)
        names = [entry.name for entry in found]
        self._add_missing_indexes(names, relative, place)
        stood_for = companions(names) | self._add_distributed_checkpoint(names, relative, place)
        for entry in found:
            if entry.name not in stood_for or is_folder(entry):
                self._add(entry, join_key(relative, entry.name), place, (*ancestors, identity))

    def _add_missing_indexes(self, names: list[str], folder: str, parent: Place) -> None:
        """The data files of a TensorFlow checkpoint cannot be read without its index."""
        for prefix in dict.fromkeys(filter(None, map(prefix_of_shard, names))):
            if (index := prefix + INDEX_ENDING) not in names:
                place = parent.enter(prefix)
                entry = _Entry(join_key(folder, index), place.name, "missing, though its data files exist")
                self.groups[place.step, place.rank].append(entry)

    def _add_distributed_checkpoint(self, names: list[str], folder: str, place: Place) -> set[str]:
        """Its metadata stands for the whole folder. Gives the files that are read through that."""
        parts, hidden = checkpoint_parts(names), self._root / folder / METADATA
        has_hidden = os.path.lexists(hidden)
        if parts or (has_hidden and _holds_array_data(hidden)):
            name = METADATA if has_hidden else next(filter(METADATA_NAME.fullmatch, parts), None)
            entry = _Entry(join_key(folder, name or METADATA), place.name, "" if name else _NO_METADATA)
            self.groups[place.step, place.rank].append(entry)
        return set(parts)

    def _add_config(self, relative: str) -> None:
        path, folder = self._root / relative, relative.removesuffix(_CONFIG)
        try:
            if require_regular(path) > _MAX_CONFIG_BYTES:
                raise DumpError(f"larger than {_MAX_CONFIG_BYTES >> 20} MB")
            self.settings |= {folder + name: text for name, text in read_settings(path)[1].items()}
            self.settings_files.append(path)
        except (DumpError, OSError) as error:
            self.notices.append(unreadable_notice(relative, error, "its settings are left out"))

    def _add(
        self, entry: os.DirEntry[str], relative: str, parent: Place, ancestors: tuple[tuple[int, int], ...]
    ) -> None:
        if is_folder(entry):
            place = parent.enter(entry.name)
            try:
                self.add_folder(relative, place, ancestors)
            except (DumpError, OSError) as error:
                self.groups[place.step, place.rank].append(_Entry(relative, place.name, file_problem(error)))
            return
        self.files.append(relative)
        if entry.name == _CONFIG:
            self._add_config(relative)
        elif entry.name.endswith(INDEX_NAME):
            self.groups[parent.step, parent.rank].append(_Entry(relative, join_key(parent.name, entry.name)))
        elif entry.name.lower().endswith(_UNRELATED_ENDINGS):
            return
        elif container_by_ending(entry.name) or _is_file(entry):
            place = _place_of_file(parent, entry.name)
            self.groups[place.step, place.rank].append(_Entry(relative, place.name))
        else:
            self.notices.append(LossNotice(f"{relative}: a broken link or not a regular file, left out"))


def _place_of_file(parent: Place, name: str) -> Place:
    """An op file is named without its ids and time, and alike whether raw or converted."""
    parent = parent._replace(name=ascend.steady_folder(parent.name, name))
    if op_file := ascend.FILE_NAME.fullmatch(name):
        return parent._replace(name=join_key(parent.name, op_file["op"], op_file["slot"] or ""))
    return parent.enter(_split_ending(name)[0])


def _is_file(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a symlink loop
        return entry.is_file()
    return False


def _holds_arrays(root: Path, listed: list[_Entry]) -> bool:
    """Files are opened only where no ending tells, and then only up to the first array file."""
    files = [entry.relative for entry in listed if not entry.problem]
    if any(map(container_by_ending, files)) or any(entry.problem == _NO_METADATA for entry in listed):
        return True
    return any(_holds_array_data(root / relative) for relative in files)


def _holds_array_data(path: Path) -> bool:
    with suppress(DumpError, OSError):
        return container_by_content(path) is not None
    return False


def _split_ending(name: str) -> tuple[str, str]:
    """Only a known ending is one: the `.weight` of `fc.weight` is part of the name."""
    container, lowered = container_by_ending(name), name.lower()
    for ending in container.endings if container else _VAGUE_ENDINGS:
        if lowered.endswith(ending):
            return name[: -len(ending)], name[-len(ending) :]
    return name, ""


def _distinct(slots: list[Slot], taken: Counter[str]) -> list[Slot]:
    """Number the slots whose name is in use, so that none hides another."""
    for slot in slots:
        slot.name = distinct(slot.name, taken)
    return slots


def _order(step: int | None, rank: int | None) -> tuple[int, int]:
    return (-1 if step is None else step, -1 if rank is None else rank)


def _left_out(files: list[str]) -> list[str]:
    files = [file for file in files if not is_note(file)]
    return [LossNotice(f"{first_of(files)}: not recognised as array data, left out")] if files else []


FORMAT = Format("plain", "1", find_run)
