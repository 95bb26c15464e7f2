"""Finds an op's file, raw or converted, among the folders of one step and rank."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.model.notices import unreadable_notice
from probe_tui.parsers.text import read_lines

_CONVERTED_FOLDER = "dump_op_np"
_MAPPING_FILE = "mapping.csv"
_CONVERTED = re.compile(r"(.+)\.((?:in|out)put\.[0-9]+)\.npy")
_RAW = re.compile(r"([^.]+)\.([^.]+)((?:\.[0-9]{1,30})+)")
_CELL = re.compile(r'[^,;"\s]+')  # op file names hold none of these, so any separator will do
_REPLACED_IN_FILE_NAMES = re.compile(r"[/\\. ]")


class OpFile(NamedTuple):
    time: int
    relative: str
    op_type: str
    slot: str  # the one tensor that a converted file holds; empty for a raw file


class OpFiles:
    def __init__(self, root: Path, folders: tuple[str, ...], notices: list[str]) -> None:
        self._root, self._notices = root, notices
        self._by_op: defaultdict[str, list[OpFile]] = defaultdict(list)
        for folder in folders:
            self._add_folder(folder, {}, may_descend=True)

    def of(self, op_name: str) -> list[OpFile]:
        """In order of time."""
        return sorted(self._by_op.get(_REPLACED_IN_FILE_NAMES.sub("_", op_name), ()))

    def _add_folder(self, folder: str, inherited: dict[str, str], may_descend: bool) -> None:
        try:
            found = entries(self._root / folder)
        except OSError as error:
            self._notices.append(unreadable_notice(folder, error))
            return
        originals = dict(inherited)
        if any(entry.name == _MAPPING_FILE for entry in found):
            originals.update(self._mapping(f"{folder}/{_MAPPING_FILE}"))
        for entry in found:
            if not is_folder(entry):
                self._add_file(folder, entry.name, originals)
            elif may_descend and entry.name == _CONVERTED_FOLDER:
                self._add_folder(f"{folder}/{entry.name}", originals, may_descend=False)

    def _add_file(self, folder: str, name: str, originals: dict[str, str]) -> None:
        """The mapping only names files that were listed, so it cannot lead anywhere else."""
        raw_name, slot = originals.get(name, name), ""
        if converted := _CONVERTED.fullmatch(raw_name):
            raw_name, slot = originals.get(converted[1], converted[1]), converted[2]
        if raw := _RAW.fullmatch(raw_name):
            time = max(map(int, raw[3][1:].split(".")))  # its place varies, but it dwarfs the ids
            self._by_op[raw[2]].append(OpFile(time, f"{folder}/{name}", raw[1], slot))
        elif raw_name.removesuffix(".npy").isdigit():
            self._notices.append(f"{folder}/{name}: a shortened name that {_MAPPING_FILE} does not explain")

    def _mapping(self, relative: str) -> Iterator[tuple[str, str]]:
        try:
            for number, line in enumerate(read_lines(self._root / relative), 1):
                cells = _CELL.findall(line)
                if len(cells) == 2:
                    yield cells[0], cells[1]
                elif cells:
                    self._notices.append(f"{relative}:{number}: not a short name, a comma and the original")
        except (DumpError, OSError) as error:
            self._notices.append(unreadable_notice(relative, error))
