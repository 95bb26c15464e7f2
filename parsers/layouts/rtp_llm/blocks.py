"""Reads a run's logs into a trace for each pass and rank."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from probe_tui.parsers.errors import DumpError, as_error, file_problem
from probe_tui.parsers.layouts.rtp_llm.buffer_lines import BufferLines
from probe_tui.parsers.layouts.rtp_llm.grammar import BadLine, split_prefix
from probe_tui.parsers.layouts.rtp_llm.log import Log
from probe_tui.parsers.layouts.rtp_llm.passes import Named, split_passes
from probe_tui.parsers.layouts.rtp_llm.printout import Printout
from probe_tui.parsers.layouts.rtp_llm.stdout_lines import StdoutLines
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import Call, Calls
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.slots import DAMAGED, Role, Slot, Slots
from probe_tui.parsers.text import read_lines

_LINES_NAMED = 5
_DIGITS = re.compile(r"[0-9]+")
_LAYER_PREFIX = re.compile(r"^layers?[_. ]?[0-9]+[_. ]")


def read_blocks(root: Path, logs: Iterable[tuple[str, int]]) -> list[Block]:
    by_rank: dict[int, list[Printout]] = defaultdict(list)
    notices: list[str] = []
    failures: list[Slot] = []
    for name, rank in logs:
        log = Log(name)
        try:
            _read_lines(log, root / name, rank)
        except (DumpError, OSError) as error:
            failures.append(Slot(name, DAMAGED, name, line=log.line + 1, problem=file_problem(error)))
        _settle(log)
        notices += _notices(log)
        for printout in log.printouts:
            by_rank[printout.rank].append(printout)
    if not by_rank:
        raise as_error(failures[0].problem if failures else "no tensor could be read")

    dialects = sorted({printout.dialect for printouts in by_rank.values() for printout in printouts})
    blocks = [
        _trace(step, rank, tensors)
        for rank, printouts in sorted(by_rank.items())
        for step, tensors in enumerate(split_passes(printouts))
    ]
    blocks.sort(key=lambda block: block.step or 0)
    settings = {"dialect": ", ".join(dialects)}
    first_rank_only = "buffer" not in dialects and list(by_rank) == [0]
    blocks = [replace(block, settings=settings, first_rank_only=first_rank_only) for block in blocks]
    blocks[0] = replace(blocks[0], notices=list(map(LossNotice, (*notices, *_rank_notices(by_rank)))))
    blocks[-1] = blocks[-1].with_more(failures)
    return blocks


def _read_lines(log: Log, path: Path, default_rank: int) -> None:
    buffer_lines, stdout_lines = BufferLines(log), StdoutLines(log)
    for log.line, line in enumerate(read_lines(path), 1):
        rank, text = split_prefix(line.replace("\xa0", " "))  # as in a log pasted from a web page
        log.rank, log.is_cut = default_rank if rank is None else rank, line[-1:] != "\n"
        try:
            if not buffer_lines.read(text, line):
                stdout_lines.read(text)
        except BadLine:
            log.bad_lines.append(log.line)
    # A line that was cut early shows no sign of the tensor it belonged to.
    last_row = log.current.last_row if log.current else None
    if log.is_cut and (last_row is None or last_row.line != log.line):
        log.bad_lines.append(log.line)


def _settle(log: Log) -> None:
    """Decide what only the whole log can tell."""
    log.end_all()
    # Any line that ends in three numbers in brackets looks like a plain header.
    real = {printout.name for printout in log.printouts if printout.array or printout.shape is None}
    log.printouts = [p for p in log.printouts if p.dialect != "plain" or p.name in real]
    if sum(printout.whole_row_votes for printout in log.printouts) <= 0:
        for printout in log.printouts:
            printout.drop_sums()


def _notices(log: Log) -> Iterator[str]:
    bad_lines = sorted(set(log.bad_lines))
    if log.is_cut and log.line in bad_lines:
        yield f"{log.source}:{bad_lines.pop()}: the last line is cut short; what it may have lost is left out"
    if bad_lines:
        yield _located(log, bad_lines, "unreadable tensor line", "left out")
    if short := _short_of_rows(log.printouts):
        yield _located(log, short, "tensor", "with fewer values than others of the same name and shape")


def _located(log: Log, lines: list[int], thing: str, remark: str) -> str:
    plural = "s" * (len(lines) > 1)
    named = ", ".join(map(str, lines[:_LINES_NAMED])) + ", …" * (len(lines) > _LINES_NAMED)
    return f"{log.source}: {len(lines):,} {thing}{plural} {remark} (line{plural} {named})"


def _short_of_rows(printouts: list[Printout]) -> list[int]:
    """Lines that were lost whole leave no other trace."""
    alike: dict[tuple[str, Shape], list[tuple[int, int]]] = defaultdict(list)
    for printout in printouts:
        if array := printout.array:
            cells = len(array.places) + len(array.sum_rows)
            alike[_DIGITS.sub("", printout.name), array.shape].append((cells, printout.line))
    short: list[int] = []
    for group in alike.values():
        most = max(group)[0]
        short += [line for cells, line in group if cells < most]
    return sorted(short)


def _rank_notices(by_rank: dict[int, list[Printout]]) -> Iterator[str]:
    if missing := max(by_rank) + 1 - len(by_rank):
        first = next(rank for rank in range(max(by_rank)) if rank not in by_rank)
        others = f" and {missing - 1:,} more" if missing > 1 else ""
        yield f"no tensor of rank {first}{others} was found, although rank {max(by_rank)} printed some"


def _trace(step: int, rank: int, tensors: list[Named]) -> Block:
    calls, slots = [], []
    for index, (printout, name, layer) in enumerate(tensors):
        op = _LAYER_PREFIX.sub("", printout.name)
        # The name is the signature too: the same tensor of another layer is no partner.
        calls.append(Call(name, op, name, key=name, module="" if layer is None else f"layer_{layer}"))
        slot = Slot(name, "forward", printout.source, key="output", call=index, role=Role.OUTPUT)
        slot.shape, slot.dtype, slot.line = printout.shape, printout.dtype, printout.line
        slot.array, slot.stats, slot.problem = printout.array, printout.stats, printout.problem
        slots.append(slot)
    return Block(step, rank, Slots.of(slots), Calls.of(calls))
