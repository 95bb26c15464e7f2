"""Lists the files under a folder, and groups them by step and rank."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.containers import (
    container_by_content,
    container_by_ending,
)
from probe_tui.parsers.containers.dcp_files import METADATA, METADATA_NAME, checkpoint_parts
from probe_tui.parsers.containers.members import join_key
from probe_tui.parsers.containers.shard_index import INDEX_NAME
from probe_tui.parsers.containers.tf_files import INDEX_ENDING, companions, prefix_of_shard
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import entries, is_folder, require_regular
from probe_tui.parsers.layouts.plain.names import is_text, place_of_file
from probe_tui.parsers.model.notices import LossNotice, unreadable_notice
from probe_tui.parsers.places import Place
from probe_tui.parsers.settings import read_settings

MAX_FOLDER_DEPTH = 64  # dumps nest fewer than ten deep
MAX_FOLDER_REVISITS = 10_000  # folders linked twice at every level would multiply without end

_UNRELATED_ENDINGS = (
    ".md", ".rst", ".log", ".err", ".yaml", ".yml", ".toml", ".ini",
    ".xlsx", ".html", ".pdf", ".png", ".jpg", ".svg", ".py", ".pyc", ".ipynb", ".sh", ".lock", "~",
)  # fmt: skip
NO_METADATA = "missing, so the save did not finish, or a copy left this hidden file behind"
_CONFIG = "config.json"  # of a Hugging Face model
_MAX_CONFIG_BYTES = 1 << 22  # it is read before the first screen; 20,000 class labels take 2 MB


class Entry(NamedTuple):
    relative: str
    name: str  # what the names of its slots start with
    problem: str = ""  # of a folder or a checkpoint that cannot be listed


class Listing:
    """The files under a folder, grouped by step and rank, from directory entries alone."""

    def __init__(self, root: Path) -> None:
        self.groups: defaultdict[tuple[int | None, int | None], list[Entry]] = defaultdict(list)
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
                entry = Entry(join_key(folder, index), place.name, "missing, though its data files exist")
                self.groups[place.step, place.rank].append(entry)

    def _add_distributed_checkpoint(self, names: list[str], folder: str, place: Place) -> set[str]:
        """Its metadata stands for the whole folder. Gives the files that are read through that."""
        parts, hidden = checkpoint_parts(names), self._root / folder / METADATA
        has_hidden = os.path.lexists(hidden)
        if parts or (has_hidden and _holds_array_data(hidden)):
            name = METADATA if has_hidden else next(filter(METADATA_NAME.fullmatch, parts), None)
            entry = Entry(join_key(folder, name or METADATA), place.name, "" if name else NO_METADATA)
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
                self.groups[place.step, place.rank].append(Entry(relative, place.name, file_problem(error)))
            return
        self.files.append(relative)
        if entry.name == _CONFIG:
            self._add_config(relative)
        elif entry.name.endswith(INDEX_NAME):
            self.groups[parent.step, parent.rank].append(Entry(relative, join_key(parent.name, entry.name)))
        elif entry.name.lower().endswith(_UNRELATED_ENDINGS):
            return
        elif container_by_ending(entry.name) or _is_file(entry):
            place = place_of_file(parent, entry.name)
            self.groups[place.step, place.rank].append(Entry(relative, place.name))
        elif not is_text(entry.name):
            self.notices.append(LossNotice(f"{relative}: a broken link or not a regular file, left out"))


def _is_file(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a symlink loop
        return entry.is_file()
    return False


def holds_arrays(root: Path, listed: list[Entry]) -> bool:
    """Files are opened only where no ending tells, and then only up to the first array file."""
    files = [entry.relative for entry in listed if not entry.problem]
    if any(map(container_by_ending, files)) or any(entry.problem == NO_METADATA for entry in listed):
        return True
    return any(_holds_array_data(root / relative) for relative in files if not is_text(relative))


def _holds_array_data(path: Path) -> bool:
    with suppress(DumpError, OSError):
        return container_by_content(path) is not None
    return False
