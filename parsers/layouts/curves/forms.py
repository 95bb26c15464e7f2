"""Tells the form of a file from its start, and finds the files of one run in a folder."""

import re
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from probe_tui.parsers.errors import DumpError, unless_unreadable
from probe_tui.parsers.files import entries, is_folder, is_note
from probe_tui.parsers.layouts.curves import csv_form, events, json_forms, megatron_log, trainer_log
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.text import read_head

_HEAD_CHARS = 1 << 15
_LOG_CHARS = 1 << 22  # a launcher and the list of arguments come before the first step
_MAX_DEPTH, _MAX_ENTRIES, _MAX_OPENED = 4, 20_000, 64
_TEXT_FILE = re.compile(r"\.(?:jsonl?|ndjson|csv|tsv|log|out|txt)(?:\.gz)?$|^stdout$", re.IGNORECASE)
_EVENTS_FILE = re.compile(r"tfevents\.([0-9]*)")
# Folders that are a part of a run. The Trainer makes a new `Dec25_15-35-50_host` at each resume.
_CHECKPOINT = re.compile(r"checkpoint-[0-9]+")
_PART = re.compile(r"runs|logs?|tb|tensorboard|[A-Z][a-z]{2}[0-9]{2}_[0-9]{2}-[0-9]{2}-[0-9]{2}_.*")
_KERAS_FOLDERS = ("train", "validation")


class Form(IntEnum):
    """The more exact comes first."""

    DOCUMENT = 0
    JSON_LINES = 1
    CSV = 2
    EVENTS = 3
    MEGATRON_LOG = 4
    TRAINER_LOG = 5


_BY_HEAD: dict[Form, Callable[[str], bool]] = {
    Form.DOCUMENT: json_forms.is_document,
    Form.JSON_LINES: json_forms.is_lines,
    Form.CSV: csv_form.is_csv,
}
_LOGS = {Form.MEGATRON_LOG: megatron_log.is_log, Form.TRAINER_LOG: trainer_log.is_log}


class Found(NamedTuple):
    form: Form
    file: str  # relative to the run


def form_by_name(name: str) -> Form | None:
    """Such a file is part of the run, however damaged it is."""
    if name == json_forms.STATE_FILE:
        return Form.DOCUMENT
    return Form.EVENTS if _EVENTS_FILE.search(name) else None


def form_of(path: Path) -> Form | None:
    if (form := form_by_name(path.name)) is not None:
        return form
    with unless_unreadable():
        if events.is_events(path):
            return Form.EVENTS
        head = read_head(path, _HEAD_CHARS)
        for form, recognises in _BY_HEAD.items():
            if recognises(head):
                return form
        if head.count("\ufffd") < len(head) // 4:
            head = read_head(path, _LOG_CHARS)
            return next((form for form, recognises in _LOGS.items() if recognises(head)), None)
    return None


def files_of_run(root: Path) -> list[Found]:
    """Event files come in the order in which they were begun, and of the checkpoints only the last."""
    found, opened = [], 0
    for file in islice(_walk(root), _MAX_ENTRIES):
        form = form_by_name(name := file.rpartition("/")[2])
        if (
            form is None
            and _TEXT_FILE.search(name)
            and not is_note(name)
            and (opened := opened + 1) <= _MAX_OPENED
        ):
            form = form_of(root / file)
        found += [] if form is None else [Found(form, file)]
    with_events = {PurePosixPath(it.file).parent for it in found if it.form == Form.EVENTS}
    homes = {it: _home(it, with_events) for it in found}
    outer = sorted({home for home in homes.values() if set(home.parents).isdisjoint(homes.values())})
    if len(outer) > 1:
        raise DumpError(f"it holds the curves of several runs; give one of {first_of([*map(str, outer)], 4)}")
    found = [it for it in found if homes[it] in outer]
    return sorted(found, key=lambda it: (it.form, _begun(it.file)))


def is_in_checkpoint(file: str) -> bool:
    return _CHECKPOINT.fullmatch(PurePosixPath(file).parent.name) is not None


def _begun(file: str) -> int:
    found = _EVENTS_FILE.search(file)
    return int(found[1][:18] or 0) if found else 0


def _walk(root: Path) -> Iterator[str]:
    """The nearest files first."""
    folders = [""]
    for folder in islice(folders, _MAX_ENTRIES):
        with unless_unreadable():
            for entry in entries(root / folder):
                if not is_folder(entry):
                    if not is_in_checkpoint(folder + entry.name) or entry.name == json_forms.STATE_FILE:
                        yield folder + entry.name
                elif folder.count("/") < _MAX_DEPTH:
                    folders.append(f"{folder}{entry.name}/")


def _home(found: Found, with_events: set[PurePosixPath]) -> PurePosixPath:
    """The folder of the run that a file belongs to."""
    home = PurePosixPath(found.file).parent
    if found.form == Form.EVENTS:  # `add_scalars` makes a folder for each curve
        while not with_events.isdisjoint(home.parents) or home.name in _KERAS_FOLDERS:
            home = home.parent
    while _PART.fullmatch(home.name) or _CHECKPOINT.fullmatch(home.name):
        home = home.parent
    return home


def is_part(folder: str) -> bool:
    return _PART.fullmatch(folder) is not None
