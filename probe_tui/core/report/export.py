"""Writes a view to a file, in the format that its ending names."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, cast

import numpy as np

from probe_tui.core.printable import printable
from probe_tui.core.query.cells import Cell
from probe_tui.core.report.results import Results
from probe_tui.core.report.saving import refuse_inside_dump, replacing
from probe_tui.core.report.sheets import Sheet
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.runs import Run

ENDINGS = (".csv", ".xlsx", ".map", ".md")
_FORMULA_STARTS = ("=", "+", "-", "@")
_NOT_PLAIN = re.compile(rf'"|, *[{re.escape("".join(_FORMULA_STARTS))}]')


def check_export_path(path: Path, runs: Iterable[Run]) -> None:
    """What can be found wrong before any work is done."""
    if path.suffix.lower() not in ENDINGS:
        raise ProbeError(f"cannot export to {path}: the name must end in {' or '.join(ENDINGS)}")
    if not path.expanduser().parent.is_dir():
        raise ProbeError(f"cannot export to {path}: the folder {path.parent} does not exist")
    refuse_inside_dump(path, runs)


def export(sheet: Sheet, path: Path, results: Results, row: int | None) -> None:
    """`row` is the one whose figures a finding gives."""
    check_export_path(path, results.dumps)
    with replacing(path) as file:
        if path.suffix.lower() == ".md":
            from probe_tui.core.report.markdown import finding_markdown

            file.write(finding_markdown(results, row).encode(errors="backslashreplace"))
        elif path.suffix.lower() == ".xlsx":
            from probe_tui.core.report.xlsx import write_xlsx

            write_xlsx(sheet, file)
        elif path.suffix.lower() == ".map":
            if sheet.mapping is None:
                raise ProbeError(f"cannot export to {path}: only the tensors and ratio views have a pairing")
            file.write(sheet.mapping().encode(errors="backslashreplace"))
        else:
            write_csv(sheet, file)


def write_csv(sheet: Sheet, file: IO[bytes]) -> None:
    """Column by column, since a text recurs in many rows: the csv module takes three times as long."""
    file.write(f"{','.join(map(_field, sheet.header))}\n".encode())
    for page in sheet.pages():
        lines = map(",".join, zip(*map(_fields, sheet.columns(page)), strict=True))
        file.write(("\n".join(lines) + "\n").encode())


def _fields(column: Coded[Cell]) -> list[str]:
    column = column.compacted()
    blank, *values = column.values
    kinds = set(map(type, values))
    if kinds <= {float, int}:
        texts = list(map(repr, values))
    elif kinds == {str} and _are_plain(strings := cast("list[str]", values)):
        texts = strings
    else:
        texts = list(map(_field, values))
    fields: list[str] = np.array([_field(blank), *texts], object)[column.codes].tolist()
    return fields


def _are_plain(texts: list[str]) -> bool:
    """Whether each is its own field. To ask that of all at once is much faster."""
    joined = "," + ",".join(texts)
    return joined.isprintable() and joined.count(",") == len(texts) and not _NOT_PLAIN.search(joined)


def _field(value: Cell) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    text = _as_text(value)
    return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text


def _as_text(text: str) -> str:
    """A leading quote keeps a spreadsheet from running it."""
    text = text if text.isprintable() else printable(text)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text
