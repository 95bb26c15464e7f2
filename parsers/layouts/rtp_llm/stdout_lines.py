"""The `plain` and `printf` dialects, whose rows do not name their tensor."""

import math
import re

from probe_tui.parsers.layouts.rtp_llm.grammar import (
    ELLIPSIS,
    FLOAT,
    INDEX,
    NAME,
    SUMS,
    BadLine,
    floats,
    integers,
    is_number,
    numbered_cells,
)
from probe_tui.parsers.layouts.rtp_llm.log import Log
from probe_tui.parsers.layouts.rtp_llm.printout import Printout
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.slots import Stats, nonfinite_bits

_PRINTF_RESOLUTION = 5e-7
_TITLE = rf"layer_id: (-?[0-9]{{1,9}}) ({NAME}) ?\[({INDEX}(?: {INDEX}){{0,5}})\]"
_PRINTF_HEADER = re.compile(rf"{_TITLE}$")
_TITLED_CELL = re.compile(rf"{_TITLE}, rank = ([0-9]{{1,6}}|\(null\)), ")
_PLAIN_HEADER = re.compile(rf"({NAME})\[({INDEX}) ({INDEX}) ({INDEX})\]")
_ROW = re.compile(rf"b_({INDEX})\s+s_({INDEX})(?:\s+h_({INDEX}))?\s(.*)")
_BARE_ROW = re.compile(rf"(?:b_)?({INDEX})\s+(?:s_)?({INDEX})()\s(.*)")
_SCORE = re.compile(rf"b_({INDEX}) h_({INDEX}) s_({INDEX})_({INDEX}) ({FLOAT})")
_CACHE_LABEL = re.compile(", ".join(f"{axis} = ({INDEX})" for axis in "ijkxy"))
_MAGNITUDES = re.compile(
    rf"({NAME})size: ({INDEX}), abs mean: ({FLOAT}), abs sum: {FLOAT}, abs max: ({FLOAT}), "
    r"find inf: (true|false)"
)
_LISTED_VALUE = re.compile(rf"({INDEX}), ({FLOAT})")
_WHOLE_ENDING = re.compile(r"(?:\.[0-9]{6}|nan|inf|,)$")
_REMAINS = re.compile(r"\bb_[0-9]|^b_?$|layer_id: |, value = |sum1 = |, abs mean: |^i = [0-9]+, j")
_UNNAMED = "unnamed values"


class StdoutLines:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._cache_labels: dict[int, Shape] = {}  # by rank: a label whose values are on the next line

    def read(self, text: str) -> None:
        """Take a line without its prefix. Text that is no part of a tensor is passed over."""
        log, current = self._log, self._log.current
        cache_label = self._cache_labels.pop(log.rank, None)
        if "layer_id: " in text:
            self._titled_line(text)
        elif found := _SCORE.fullmatch(text):
            *label, column = map(int, found.groups()[:4])
            self._add(tuple(label), [column], [float(found[5])], text)
        elif found := _ROW.fullmatch(text):
            self._row(found)
        elif found := SUMS.fullmatch(text):
            if current and not log.is_cut:
                current.add_sums(float(found[1]), float(found[2]))
        elif _CACHE_LABEL.fullmatch(text):
            self._cache_labels[log.rank] = integers(text)
        elif cache_label and is_number(text.partition(",")[0]):
            values = floats(text.replace(",", " "))
            self._add(cache_label, list(range(len(values))), values, text)
        elif found := _MAGNITUDES.fullmatch(text):
            self._magnitudes(found)
        elif found := _LISTED_VALUE.fullmatch(text):
            self._listed_value(int(found[1]), float(found[2]), text)
        elif found := _PLAIN_HEADER.fullmatch(text):
            seq, batch, width = map(int, found.groups()[1:])
            log.begin(found[1], "plain", (batch, seq, width)).other_shape = (seq, batch, width)
        elif current and current.dialect == "plain" and (found := _BARE_ROW.fullmatch(text)):
            self._row(found)
        elif _REMAINS.search(text):
            raise BadLine
        elif cache_label and not text:  # an empty row, or a blank line before the values
            self._cache_labels[log.rank] = cache_label
            if current:
                current.expects_rows = False

    def _begin(self, title: re.Match[str], shape: Shape) -> Printout:
        printout = self._log.begin(title[2], "printf", shape)
        printout.layer, printout.resolution = int(title[1]), _PRINTF_RESOLUTION
        return printout

    def _titled_line(self, text: str) -> None:
        if title := _TITLED_CELL.search(text):
            self._titled_row(title, text[title.start() :].replace(title[0], ""))
        elif title := _PRINTF_HEADER.search(text):
            self._begin(title, integers(title[3]))
        elif "[" in text.partition("layer_id: ")[2] or self._log.is_cut:
            self._log.end()
            raise BadLine

    def _titled_row(self, title: re.Match[str], text: str) -> None:
        """`print_bsd_sum_and_square` has no header and no batch index: positions just start again."""
        log, numbers = self._log, integers(title[3])
        if len(numbers) != 4:
            raise BadLine
        if title[4].isdigit():
            log.rank = int(title[4])
        if SUMS.fullmatch(text):  # of the printed cells, so they tell nothing new
            return
        columns, values = numbered_cells(text)
        shape, position, batch = numbers[:3], numbers[3], 0
        current, identity = log.current, (int(title[1]), title[2].strip(), shape)
        if current and current.last_row and (current.layer, current.name, current.shape) == identity:
            last_batch, last_position = current.last_row.label
            batch = last_batch + (position <= last_position)
        else:
            current = None
        if current is None or batch >= shape[0]:
            self._begin(title, shape)
            batch = 0
        self._add((batch, position), columns, values, text)

    def _row(self, found: re.Match[str]) -> None:
        current, text = self._log.current, found[4]
        if current is None or not current.shape:
            raise BadLine
        label = tuple(int(index) for index in found.groups()[:3] if index)
        if len(label) == 3 and len(current.shape) == 4:
            # The same labels follow [batch seq heads d] and [batch heads seq d].
            batch, first, second, width = current.shape
            current.other_shape = (batch, second, first, width)
        if "=" in text:
            columns, values = numbered_cells(text)
        else:
            head, _, tail = text.partition(ELLIPSIS)
            values, last, width = floats(head), floats(tail), current.shape[-1]
            columns = [*range(len(values)), *range(width - len(last), width)]
            values += last
            if current.dialect == "plain" and not current.rows:
                current.resolution = _resolution(head.split())
        self._add(label, columns, values, text)

    def _add(self, label: Shape, columns: list[int], values: list[float], text: str) -> None:
        log, current = self._log, self._log.current
        if current is None or current.dialect == "buffer" or not values:
            raise BadLine
        previous, current.last_row = current.last_row, None
        if log.is_cut and (
            not _WHOLE_ENDING.search(text) or (previous and len(values) < len(previous.values))
        ):
            raise BadLine
        current.add_row(label, columns, values, log.line)

    def _magnitudes(self, found: re.Match[str]) -> None:
        printout = self._log.begin(f"abs({found[1].strip()})", "printf", (int(found[2]),))
        mean, largest = float(found[3]), float(found[4])
        nonfinite = nonfinite_bits(mean, math.inf if found[5] == "true" else largest)
        printout.stats, printout.expects_rows = Stats(max=largest, mean=mean, nonfinite=nonfinite), False
        self._log.end()

    def _listed_value(self, index: int, value: float, text: str) -> None:
        """Bare `index, value` lines. Only a list that counts up from 0 is taken for a tensor."""
        log = self._log
        current = log.begin(_UNNAMED, "printf", (0,)) if index == 0 else log.current
        if current is None or current.name != _UNNAMED:
            return
        if current.shape != (index,):
            raise BadLine
        current.shape, current.resolution = (index + 1,), _PRINTF_RESOLUTION
        self._add((), [index], [value], text)


def _resolution(words: list[str]) -> float:
    """Half the last digit, if a row was printed with a fixed number of decimals."""
    decimals = {len(word.partition(".")[2]) for word in words if word[-1].isdigit()}
    if len(decimals) != 1 or 0 in decimals or len(words) < 2 or any("e" in word.lower() for word in words):
        return 0.0
    return float(f"5e-{decimals.pop() + 1}")
