"""Turns the tensors of some logs into an ordered set for each rank, and into a trace of modules."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.containers.members import distinct, join_key
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.printed.scanner import Found, Scanner
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, Call, Calls
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.slots import DAMAGED, Role, Slot, Slots
from probe_tui.parsers.printouts import NoRealValues, read_printout
from probe_tui.parsers.text import read_lines

TOOL = "printed"
_NAMELESS = "tensor"
_MODULE = re.compile(r"(.*?)(?:[ ._/](?:(inputs?|in)|outputs?|out)(?:[.\[]([0-9]{1,4})\]?)?)?", re.DOTALL)


class Log(NamedTuple):
    file: str  # relative to the run
    prefix: str  # of its names, where several logs share a step and a rank


class _Tensor(NamedTuple):
    slot: Slot
    name: str  # as printed; in a tuple, that of the whole
    place: int


def read_blocks(root: Path, logs: Sequence[Log], step: int | None, rank: int | None) -> list[Block]:
    ranked: list[tuple[int | None, _Tensor]] = []
    damage, notices = [], []
    for log in logs:
        scanner, found = Scanner(), list[Found]()
        try:
            found.extend(scanner.scan(read_lines(root / log.file)))
            if not found:
                raise DumpError("no printed tensor was found in it")
        except (DumpError, OSError) as error:
            problem, line = file_problem(error), scanner.line + 1 if found else 0
            damage.append(Slot(log.file, DAMAGED, log.file, f"{log.prefix}/", line=line, problem=problem))
        if scanner.plain_number:
            notices.append(
                LossNotice(f"{log.file}: plain numbers are left out, first {scanner.plain_number}")
            )
        ranked += [(it.rank, _tensor(it, log)) for it in found]
    ranks = sorted({number for number, _ in ranked if number is not None})
    by_rank: defaultdict[int | None, list[_Tensor]] = defaultdict(list)
    is_shared = rank is None and len(ranks) > 1  # one rank alone is the run, whether or not its lines say so
    for number, tensor in ranked:
        by_rank[(ranks[0] if number is None else number) if is_shared else rank].append(tensor)
    # Nothing tells in which order several logs were written.
    blocks = [_block(step, it, tensors, len(logs) == 1) for it, tensors in by_rank.items()]
    blocks.sort(key=lambda block: block.rank or 0)
    last = blocks.pop() if blocks else Block(step, rank)
    last = replace(last.with_more(damage), notices=notices, as_modules=None if damage else last.as_modules)
    return [*blocks, last]


def _tensor(found: Found, log: Log) -> _Tensor:
    label = found.label
    slot = Slot(join_key(log.prefix, label.name) or _NAMELESS, "tensors", log.file, line=found.line)
    try:
        if not found.is_closed:
            raise DumpError("its printout is cut short, or other text broke into it")
        printout = read_printout(found.text)
        if label.shape is not None:
            printout = printout.with_shape(label.shape)
        slot.array, slot.shape, slot.dtype = printout.array, printout.shape, printout.dtype
        if found.is_bare and label.dtype:
            slot.dtype = label.dtype
    except NoRealValues as error:
        slot.excuse = str(error)
    except DumpError as error:
        slot.problem = str(error)
    return _Tensor(slot, (found.holder or "") if found.place else label.name, found.place)


def _block(step: int | None, rank: int | None, tensors: list[_Tensor], ordered: bool) -> Block:
    taken: Counter[str] = Counter()
    for tensor in tensors:
        tensor.slot.name = distinct(tensor.slot.name, taken)
    slots = Slots.of([tensor.slot for tensor in tensors])
    return Block(step, rank, slots, ordered=ordered, tool=TOOL, as_modules=_as_modules(step, rank, tensors))


def _as_modules(step: int | None, rank: int | None, tensors: list[_Tensor]) -> Block:
    """A name is taken for a module's path, and the tensor for its output unless the name ends in `input`."""
    calls: list[Call] = []
    slots: list[Slot] = []
    latest: dict[str, tuple[int, set[str]]] = {}  # by path: its call, and the keys that this has
    for slot, name, place in tensors:
        parts = _MODULE.fullmatch(name)
        assert parts is not None
        path, role = parts[1] or _NAMELESS, Role.INPUT if parts[2] else Role.OUTPUT
        key = f"{role.name.lower()}.{int(parts[3] or place)}"
        if path not in latest or key in latest[path][1]:
            latest[path] = len(calls), set()
            calls.append(Call(slot.name, path.rpartition(".")[2], path, module=path, traits=MODULE))
        latest[path][1].add(key)
        slots.append(replace(slot, category="forward", key=key, call=latest[path][0], role=role))
    return Block(step, rank, Slots.of(slots), Calls.of(calls), tool=TOOL)
