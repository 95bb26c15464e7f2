"""Reads the files of one run, each in its form, into one set of curves."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.curves import csv_form, events, json_forms, megatron_log, trainer_log
from probe_tui.parsers.layouts.curves.forms import (
    Form,
    Found,
    is_in_checkpoint,
    is_part,
)
from probe_tui.parsers.layouts.curves.logged import Logged
from probe_tui.parsers.layouts.curves.merging import merge
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.notices import unreadable_notice
from probe_tui.parsers.model.runs import Source

_READERS = {
    Form.DOCUMENT: json_forms.read_document,
    Form.JSON_LINES: json_forms.read_json_lines,
    Form.CSV: csv_form.read_csv,
    Form.MEGATRON_LOG: megatron_log.read_log,
    Form.TRAINER_LOG: trainer_log.read_log,
}


@dataclass
class CurveFiles(Source):
    """All that one run has logged, in one form or several."""

    root: Path
    found: tuple[Found, ...]

    @property
    def label(self) -> str:
        return _common(self.found)

    def files(self) -> list[Path]:
        return [self.root / it.file for it in self.found]

    def read(self) -> Iterator[Block]:
        forms, notices, failures = [], list[str](), []
        settings: dict[str, str] = {}
        remarks: dict[str, list[str]] = {}  # by source. They matter only for one that is used
        for files in self._forms():
            logged = Logged(_common(files))
            try:
                self._read_form(files, logged)
                if not (curves := logged.curves()).curves:
                    raise DumpError("it holds no loss, learning rate or gradient norm with a step")
                forms.append(curves)
            except (DumpError, OSError) as error:
                failures.append((logged.source, error))
            notices += logged.notices
            remarks[logged.source] = logged.remarks
            settings |= logged.settings
        if not forms:
            source, problem = failures.pop(0)
            yield Block(None, None, damaged_file(source, source, file_problem(problem)))
        notices += [unreadable_notice(source, problem) for source, problem in failures]
        merged = merge(forms, notices) if forms else None
        for source in dict.fromkeys(curve.source for curve in merged.curves) if merged else ():
            notices += remarks[source]
        yield Block(None, None, notices=notices, settings=settings, curves=merged)

    def _forms(self) -> list[tuple[Found, ...]]:
        """All event files are one form. The state in a checkpoint repeats that in the one before."""
        earlier = [it for it in self.found if is_in_checkpoint(it.file)][:-1]
        texts = [(it,) for it in self.found if it.form != Form.EVENTS and it not in earlier]
        of_events = tuple(it for it in self.found if it.form == Form.EVENTS)
        return sorted(filter(None, [*texts, of_events]))

    def _read_form(self, files: tuple[Found, ...], logged: Logged) -> None:
        if files[0].form != Form.EVENTS:
            _READERS[files[0].form](self.root / files[0].file, logged)
            return
        top = PurePosixPath(os.path.commonpath([PurePosixPath(it.file).parent for it in files]))
        for it in files:
            folder = "/".join(
                p for p in PurePosixPath(it.file).parent.relative_to(top).parts if not is_part(p)
            )
            try:
                events.read_events(self.root / it.file, it.file, logged, folder)
            except (DumpError, OSError) as error:
                if len(files) == 1:
                    raise
                logged.notices.append(unreadable_notice(it.file, error))


def _common(files: tuple[Found, ...]) -> str:
    return os.path.commonpath([it.file for it in files]) or "."
