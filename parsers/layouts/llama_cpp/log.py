"""Reads a log into passes over the model, and gathers what it says beside its tensors."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.llama_cpp.nodes import MAX_HEADING_CHARS, MAX_ROWS, Node, parse_heading
from probe_tui.parsers.text import read_lines

_WARM_UP_TOKENS = 2
_KEY = re.compile(r" - kv +[0-9]+: +(\S+) (?!arr)(\w+) += (.*)")
_TYPE = re.compile(r" - type +(\w+): +[0-9]+ tensors")
_TOKEN_COUNT = re.compile(r"number of input tokens = ([0-9]{1,9})$|^Token ids \(([0-9]{1,9})\):$")
_TOKEN = re.compile(r"(?:[0-9.]+ )?(?:I +)?([0-9]{1,9})")
_PIECE = re.compile(r"\(([0-9]{1,9})\)(?: |$)")  # llama-debug prints ` cat(262) `


@dataclass
class Log:
    passes: list[list[Node]] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    weight_types: set[str] = field(default_factory=set)
    tokens: list[int] = field(default_factory=list)
    stray_lines: list[int] = field(default_factory=list)  # values that follow no heading
    is_cut: bool = False
    problem: str = ""  # why it could not be read to its end


def read_log(path: Path) -> Log:
    reader = _Reader()
    try:
        for number, line in enumerate(read_lines(path), 1):
            reader.add(number, line)
    except (DumpError, OSError) as error:
        reader.log.problem = file_problem(error)
    return reader.finished()


class _Reader:
    def __init__(self) -> None:
        self.log = Log()
        self._open: Node | None = None
        self._token_count = 0
        self._is_warming_up = False

    def add(self, number: int, line: str) -> None:
        text, is_whole = line.strip(), line.endswith("\n")
        if text.startswith(("[", "sum = ")) and not self._wants_tokens() and " = (" not in text:
            self._add_values(number, text, is_whole)
        elif heading := parse_heading(text):
            self._start(Node(heading, number))
        elif len(text) <= MAX_HEADING_CHARS or self._wants_tokens():
            self._add_message(text)
        self.log.is_cut = not is_whole and not (self.log.passes and _is_result(self.log.passes[-1][-1]))

    def finished(self) -> Log:
        log = self.log
        if (last := self._open) and not last.is_complete and log.passes and log.passes[-1][-1] is last:
            log.is_cut, last.problem = True, "the log ends inside it"
        else:
            self._close()
        # Without stderr, only its length tells the warm-up. A batch that is followed by another is full.
        if (
            len(log.passes) > 1
            and (first := log.passes[0][0].heading).op
            and first.shape[-2] <= _WARM_UP_TOKENS
        ):
            del log.passes[0]
        if len(log.tokens) != self._token_count:
            log.tokens = []
        return log

    def _start(self, node: Node) -> None:
        self._close()
        self._open, passes = node, self.log.passes
        if self._is_warming_up:
            return
        if not passes or _identity(passes[-1][0]) == _identity(node):
            passes.append([])
        passes[-1].append(node)

    def _close(self) -> None:
        if self._open:
            self._open.finish()
        self._open = None

    def _add_values(self, number: int, text: str, is_whole: bool) -> None:
        is_sum, is_row = text.startswith("sum"), text.endswith(("]", "],")) and "." in text
        if not is_whole or not (is_sum or is_row or "nan" in text or "inf" in text):
            return
        if self._open is None or self._open.is_complete:
            self.log.stray_lines += [number] * is_sum
        elif is_sum:
            self._open.sums.append(text.removeprefix("sum = "))
        elif len(self._open.rows) <= MAX_ROWS:
            self._open.rows.append(text.strip("[],"))

    def _wants_tokens(self) -> bool:
        return len(self.log.tokens) < self._token_count

    def _add_message(self, text: str) -> None:
        log = self.log
        if self._wants_tokens():
            if found := [token[1]] if (token := _TOKEN.fullmatch(text)) else _PIECE.findall(text):
                log.tokens += map(int, found)
                return
            if text:
                self._token_count = -1
        if count := _TOKEN_COUNT.search(text):
            self._token_count, log.tokens = int(count[1] or count[2]), []
        elif key := _KEY.search(text):
            log.metadata.setdefault(key[1], key[3].rstrip("0").rstrip(".") if key[2] == "f32" else key[3])
        elif kind := _TYPE.search(text):
            log.weight_types.add(kind[1].upper())
        elif "warming up the model" in text:
            self._is_warming_up = True
        elif "system_info:" in text or "set_warmup: value = 0" in text:
            self._is_warming_up = False


def _identity(node: Node) -> tuple[str, str, tuple[str, ...]]:
    return node.heading.name, node.heading.op, node.heading.sources[:1]


def _is_result(node: Node) -> bool:
    """Only timings follow it."""
    return node.heading.name == "result_output"
