"""Writes a view as a workbook: a sheet a rank, with the highlights."""

import math
import tempfile
import traceback
from typing import IO, Any
from zipfile import ZipFile

import xlsxwriter
from xlsxwriter.exceptions import XlsxFileError

from probe_tui.core.output.printable import printable
from probe_tui.core.output.sheets import Sheet
from probe_tui.core.table.cells import Cell
from probe_tui.parsers.errors import ProbeError, describe

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384  # Excel's
_EXACT_DIGITS = 10**15  # Excel rounds a longer integer
_WIDE_COLUMNS = ("name", "test_name", "note", "marks", "setting", "golden", "test")


def write_xlsx(sheet: Sheet, file: IO[bytes]) -> None:
    if len(sheet.header) > MAX_COLUMNS:
        raise ProbeError(f"a workbook holds {MAX_COLUMNS:,} columns; export to .csv, or choose fewer steps")
    with tempfile.TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        _Writer(book, sheet).write()
        try:
            book.close()
        except XlsxFileError as error:
            cause = error.args[0] if error.args and isinstance(error.args[0], OSError) else error
            _abandon_archive(cause)
            raise OSError(0, describe(cause)) from None


def _abandon_archive(error: BaseException) -> None:
    """The writer leaves its zip file open, which would complain on stderr whenever it is collected."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, ZipFile):
                value.fp = None


class _Writer:
    def __init__(self, book: Any, sheet: Sheet) -> None:
        self._book, self._sheet = book, sheet
        self._bold = book.add_format({"bold": True})
        self._failing = book.add_format({"bg_color": "#FFC7CE", "font_color": "#9C0006"})
        self._marked = book.add_format({"bg_color": "#FFE0A3"})
        self._tabs: dict[tuple[Cell, int], Any] = {}
        self._written: dict[Cell, int] = {}

    def write(self) -> None:
        sheet = self._sheet
        rank_column = sheet.header.index("rank") if "rank" in sheet.header else None
        for page in sheet.pages():
            rows = zip(*sheet.columns(page), strict=True)
            for values, highlight in zip(rows, sheet.highlights(page), strict=True):
                tab, y = self._next_line(None if rank_column is None else values[rank_column])
                for x, (name, value) in enumerate(zip(sheet.header, values, strict=True)):
                    style = self._failing if name in highlight.failing else None
                    _write_cell(
                        tab, y, x, value, style or (self._marked if name in highlight.marked else None)
                    )
        if not self._tabs:
            self._next_line(None)
        for tab in self._tabs.values():
            tab.autofilter(0, 0, tab.dim_rowmax, len(sheet.header) - 1)

    def _next_line(self, rank: Cell) -> tuple[Any, int]:
        count = self._written.get(rank, 0)
        self._written[rank] = count + 1
        overflow, y = divmod(count, MAX_ROWS - 1)
        if (rank, overflow) not in self._tabs:
            title = ("rows" if rank is None else f"rank {rank}") + f" ({overflow + 1})" * bool(overflow)
            tab = self._tabs[rank, overflow] = self._book.add_worksheet(title)
            for x, name in enumerate(self._sheet.header):
                tab.set_column(x, x, 44 if name in _WIDE_COLUMNS else max(len(name) + 3, 10))
                tab.write_string(0, x, name, self._bold)
            tab.freeze_panes(1, 0)
        return self._tabs[rank, overflow], y + 1


def _write_cell(tab: Any, y: int, x: int, value: Cell, style: Any) -> None:
    if value is None or value == "":
        tab.write_blank(y, x, None, style)
    elif isinstance(value, bool):
        tab.write_boolean(y, x, value, style)
    elif isinstance(value, str):
        # The writer passes text that looks like its own rich-text markup through unescaped.
        text = f" {value}" if value.startswith("<r>") else value
        tab.write_string(y, x, printable(text), style)
    elif not math.isfinite(value) or (isinstance(value, int) and abs(value) >= _EXACT_DIGITS):
        tab.write_string(y, x, str(value), style)
    else:
        tab.write_number(y, x, value, style)
