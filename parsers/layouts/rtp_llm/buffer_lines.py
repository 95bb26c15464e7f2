"""The `buffer` dialect, which every rank writes through the logger."""

import re

from probe_tui.parsers.layouts.rtp_llm import libtorch
from probe_tui.parsers.layouts.rtp_llm.grammar import (
    INDEX,
    NAME,
    SUMS,
    BadLine,
    floats,
    integers,
    numbered_cells,
)
from probe_tui.parsers.layouts.rtp_llm.log import Log
from probe_tui.parsers.layouts.rtp_llm.printout import Printout
from probe_tui.parsers.model.dtypes import canonical_name

_HEADER = re.compile(rf"(?:Buffer|Tensor) ({NAME}): shape \[((?:{INDEX}\b[ ,]*)*)\](?:, type: (.+))?$")
_BODY = re.compile(rf"(?:Buffer|Tensor) ({NAME}) :(?: |$)(.*)")
_LABEL = re.compile(r"\s*(?:\[([0-9, ]*)\])?")
_SAMPLE = re.compile(rf"\[BufferSample\] ({NAME}) \(Shape: \[[0-9, ]*\], total: ({INDEX})\):(.*)")
_SKIPPED = re.compile(rf"skip QBuffer \[({NAME})\]")
_REMAINS = re.compile(r"\[BufferSample\]|Buffer .{0,300}: sh| value = |sum1 = ")
_ROW_SIGNS = re.compile(r"value =|sum1 =|^\[[0-9]")
_MAX_ROW_AXES = 6  # above this, libtorch prints the tensor
_INTEGER_TYPES = {
    "int": "int32",
    "short": "int16",
    "long int": "int64",
    "short int": "int16",
    "long long": "int64",
    "long long int": "int64",
    "short unsigned int": "uint16",
    "unsigned short": "uint16",
    "unsigned int": "uint32",
    "long unsigned int": "uint64",
    "unsigned long": "uint64",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "byte": "uint8",
}
_KNOWN_TYPE = re.compile(r"bool|u?int(?:8|16|32|64)|b?float(?:16|32|64)|float8_\w+")


class BufferLines:
    def __init__(self, log: Log) -> None:
        self._log = log
        # libtorch's print is one message, so its further lines have no prefix and no rank.
        self._unfinished: Printout | None = None
        self._matrix_lines: list[str] = []

    def read(self, text: str, line: str) -> bool:
        """Take a line, without its prefix and with it. Returns whether it was of this dialect."""
        if self._unfinished and self._continue_matrix(self._unfinished, text, line):
            return True
        if "Buffer" not in text and "Tensor " not in text:
            return False
        log = self._log
        if found := _HEADER.search(text):
            log.begin(found[1], "buffer", integers(found[2]) or (1,)).dtype = _dtype(found[3] or "")
        elif found := _SAMPLE.search(text):
            self._sample(found[1], int(found[2]), floats(found[3]))
        elif found := _SKIPPED.search(text):
            log.begin(found[1], "buffer", None)
        elif found := _BODY.search(text):
            self._body(found[1].strip(), found[2])
        elif _REMAINS.search(text):
            raise BadLine
        else:
            return False
        return True

    def _body(self, name: str, text: str) -> None:
        log = self._log
        own = log.current if log.current and log.current.name == name else None
        if _ROW_SIGNS.search(text):
            if own is None:
                raise BadLine
            self._row(own, text)
        elif own and own.rows:
            raise BadLine
        elif libtorch.is_body(text) or libtorch.FOOTER.search(text):
            awaited = own and own.shape and len(own.shape) > _MAX_ROW_AXES
            printout = own if own and awaited else log.begin(name, "buffer", None)
            printout.problem = "its values break off before the line that gives the shape"
            log.end()
            self._unfinished, self._matrix_lines = printout, []
            self._continue_matrix(printout, text, text)

    def _row(self, printout: Printout, text: str) -> None:
        label = _LABEL.match(text)
        cells, mark, rest = text[label.end() if label else 0 :].partition("sum1 =")
        sums = SUMS.fullmatch(mark + rest)
        if label is None or sums is None:
            raise BadLine
        printout.add_row(integers(label[1] or ""), *numbered_cells(cells), self._log.line)
        printout.add_sums(float(sums[1]), -1 if self._log.is_cut else float(sums[2]))
        if self._log.is_cut:
            raise BadLine

    def _sample(self, name: str, total: int, values: list[float]) -> None:
        """The positions are unknown and depend on the total, which is therefore part of the name."""
        printout = self._log.begin(f"{name} (sample of {total})", "buffer", (total,))
        values = values[:-1] if self._log.is_cut else values
        if values:
            printout.add_row((), range(min(len(values), total)), values[:total], self._log.line)
        if self._log.is_cut:
            raise BadLine

    def _continue_matrix(self, printout: Printout, text: str, line: str) -> bool:
        if footer := libtorch.FOOTER.search(line):
            self._unfinished = None
            try:
                printout.array = libtorch.parse(self._matrix_lines, integers(footer[2]))
            except BadLine:
                printout.problem = "its printed values do not fill its shape"
                raise
            printout.shape, printout.dtype, printout.problem = printout.array.shape, _dtype(footer[1]), ""
        elif libtorch.is_body(text):
            self._matrix_lines.append(text)
        else:
            if "Buffer " in text or "Tensor " in text:
                self._unfinished = None
            return False
        return True


def _dtype(spelling: str) -> str:
    """A name is cut from the compiler's `[with T = int; alias = type]`, and may keep the rest."""
    name = canonical_name(re.split(r"[;\]]", spelling)[0].strip())
    name = _INTEGER_TYPES.get(name, name.removesuffix("_t"))
    return name if _KNOWN_TYPE.fullmatch(name) else ""
