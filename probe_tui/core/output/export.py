"""Writes a view to a file, in the format that its ending names."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from probe_tui.core.output.files import refuse_inside_dump, replacing
from probe_tui.core.output.sheets import Sheet
from probe_tui.core.output.wording import printable
from probe_tui.core.table.cells import Cell
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.runs import Run

ENDINGS = (".csv", ".xlsx")
_FORMULA_STARTS = ("=", "+", "-", "@")


def check_export_path(path: Path, runs: Iterable[Run]) -> None:
    """What can be found wrong before any work is done."""
    if path.suffix.lower() not in ENDINGS:
        raise ProbeError(f"cannot export to {path}: the name must end in {' or '.join(ENDINGS)}")
    if not path.expanduser().parent.is_dir():
        raise ProbeError(f"cannot export to {path}: the folder {path.parent} does not exist")
    refuse_inside_dump(path, runs)


def export(sheet: Sheet, path: Path, runs: Iterable[Run]) -> None:
    check_export_path(path, runs)
    with replacing(path) as file:
        if path.suffix.lower() == ".xlsx":
            from probe_tui.core.output.xlsx import write_xlsx

            write_xlsx(sheet, file)
        else:
            write_csv(sheet, file)


def write_csv(sheet: Sheet, file: IO[bytes]) -> None:
    for rows in _row_pages(sheet):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        file.write(text.getvalue().encode())


def _row_pages(sheet: Sheet) -> Iterable[Iterable[Iterable[Cell]]]:
    yield [sheet.header]
    for page in sheet.pages():
        yield zip(*map(_csv_column, sheet.columns(page)), strict=True)


def _csv_column(values: list[Cell]) -> list[Cell]:
    kinds = set(map(type, values))
    if bool in kinds:
        values = [("true" if value else "false") if isinstance(value, bool) else value for value in values]
    if str in kinds:
        texts = {value for value in set(values) if isinstance(value, str)}
        if changed := {text: safe for text in texts if (safe := _as_text(text)) != text}:
            return [changed.get(value, value) if isinstance(value, str) else value for value in values]
    return values


def _as_text(text: str) -> str:
    """A leading quote keeps a spreadsheet from running it."""
    text = text if text.isprintable() else printable(text)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text
