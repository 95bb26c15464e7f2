"""What `dumper.dump` and its hooks write: one flat folder, with a file for each value of each rank."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from probe_tui.parsers.containers import map_with_files_open
from probe_tui.parsers.containers.members import distinct, join_key
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.sglang.dims import parse_dims
from probe_tui.parsers.layouts.sglang.file_names import DumpFile, tagged
from probe_tui.parsers.layouts.sglang.hooks import WEIGHT, Value, hooked_trace, is_hooked
from probe_tui.parsers.layouts.sglang.meta import Dumped, Groups, parallel_groups, read_file, slot_of
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import is_integer, name_of
from probe_tui.parsers.model.notices import FirstLineNotice, LossNotice, first_of
from probe_tui.parsers.model.runs import FileSource, Run, Source
from probe_tui.parsers.model.slots import Role, Slot, Slots

_GRADIENT = "grad__"
# The hooks dump the batch wherever a module is given it, and each framework has its own fields.
_BY_TOKEN = ("input_ids", "positions", "position_ids")
_OF_THE_SERVER = ("req_pool_indices", "rids")
_LENGTHS = ("cu_seqlens_q", "seq_lens")
_BATCH = (*_BY_TOKEN, *_OF_THE_SERVER, *_LENGTHS, "cu_seqlens_kv", "qkv_format")
_MOST_SEQUENCES = 1 << 16


@dataclass
class DumpedStep(Source):
    folder: Path
    listed: Sequence[DumpFile]  # in the order in which they were written
    rank_count: int  # of those that left a file in any step

    @property
    def label(self) -> str:
        return self.listed[0].file

    def files(self) -> Iterator[Path]:
        return (self.folder / entry.file for entry in self.listed)

    def read(self) -> list[Block]:
        files = map_with_files_open(read_file, self.files(), lambda path: [str(path)])
        values = [_value(entry, file) for entry, file in zip(self.listed, files, strict=True)]
        if any(_dims(file) for file in files):
            _declare(values, files)
        meta = next((file.meta for file in files if file.meta), {})
        groups = parallel_groups(meta) or {}
        block = Block(self.step, self.rank, pipeline_stage=groups.get("pp", (0, 1))[0])
        for value in values if block.pipeline_stage else ():  # the first stage has shown the batch
            for slot in value.slots:
                slot.optional |= value.name in _BATCH
        if type(world := meta.get("world_size")) is int and world > self.rank_count:
            notice = FirstLineNotice(f"has the files of only {self.rank_count} of its {world} ranks")
            block = replace(block, notices=[notice])
        if any(map(is_hooked, values)):
            slots, calls = hooked_trace(values)
            return [replace(block, slots=_numbered(slots), calls=calls, tool="sglang hooks")]
        slots = Slots.of(_in_cause_order([slot for value in values for slot in value.slots]))
        return [replace(block, slots=_numbered(slots), ordered=bool((slots.role != Role.PARAMETER).any()))]


@dataclass
class DumpedValue(FileSource):
    """One file by itself, which meets any other single array."""

    def read(self) -> list[Block]:
        members = read_file(self.path).members
        slots = [slot_of(it, it.key or self.path.stem, "tensors", self.label) for it in members]
        keyed = [replace(slot, key=it.key) for slot, it in zip(slots, members, strict=True)]
        return [Block(None, None, Slots.of(keyed))]


def dumper_run(folder: Path, listed: list[DumpFile]) -> Run:
    by_place: dict[tuple[int, int], list[DumpFile]] = {}
    indices: dict[int, list[int]] = {}
    for entry in sorted(listed):
        by_place.setdefault((entry.step, entry.rank), []).append(entry)
        indices.setdefault(entry.rank, []).append(entry.dump_index)
    sources = [DumpedStep(*place, folder, by_place[place], len(indices)) for place in sorted(by_place)]
    notices = [notice for rank in sorted(indices) for notice in _gaps(rank, indices[rank])]
    return Run(folder, "sglang", sources, notices, joins_ranks=True, steps_are_passes=True)


def _gaps(rank: int, indices: list[int]) -> Iterator[str]:
    """A rank counts its files, so the count shows those that are lost or left over."""
    steps = np.diff(indices)
    if repeated := np.array(indices[1:])[steps == 0].tolist():
        cause = "two runs may have written into this folder"
        yield LossNotice(f"rank {rank} has several files with dump_index {first_of(repeated)}: {cause}")
    if lost := int((steps[steps > 1] - 1).sum()):
        more = f" and {lost - 1:,} more" * (lost > 1)
        yield LossNotice(f"rank {rank} has no file with dump_index {indices[np.argmax(steps > 1)] + 1}{more}")


def _value(entry: DumpFile, file: Dumped) -> Value:
    tags = entry.tags()
    value = Value(tags.pop("name", ""), tags, [])
    for member in file.members:
        slot = slot_of(member, join_key(tagged(value.name, tags), member.key), "tensors", entry.file)
        slot.key = slot.name
        slot.optional |= "recompute_status" in tags or value.name in _BATCH[1:]
        if value.name.startswith(_GRADIENT):
            slot.category, slot.gradient = "gradients", True
        elif value.name.startswith(WEIGHT):
            slot.category, slot.role = "parameters", Role.PARAMETER
        elif value.name in _OF_THE_SERVER:
            slot.excuse = "the server numbers its requests anew in each run"
        value.slots.append(slot)
    return value


def _dims(file: Dumped) -> str:
    return str(file.meta.get("dims", ""))


def _declare(values: list[Value], files: list[Dumped]) -> None:
    lengths = [at for at, value in enumerate(values) if value.name in _LENGTHS]
    for at, (value, file) in enumerate(zip(values, files, strict=True)):
        groups = parallel_groups(file.meta)
        # Each micro-batch has its own.
        nearest = max((it for it in lengths if it <= at), default=min(lengths, default=None))
        sequences = tuple if nearest is None else partial(_sequences, values[nearest])
        for slot in value.slots:
            if slot.shape is None or not (text := _dims(file) or _usual_dims(value.name, slot, groups)):
                continue
            try:
                slot.spread = parse_dims(text, slot.shape, groups, sequences)
            except (OSError, DumpError) as error:
                cause = file_problem(error)
                slot.problem = type(cause)(f"its dims `{text[:80]}` cannot be obeyed: {cause}")


def _usual_dims(name: str, slot: Slot, groups: Groups | None) -> str:
    """The hooks declare nothing about the batch."""
    axes = len(slot.shape or ())
    if groups is None or name not in _BATCH or axes not in ((1, 2) if name in _BY_TOKEN else (1,)):
        return ""
    words = ("t", "b s")[axes - 1] + "[cp:zigzag]" * ("cp" in groups) if name in _BY_TOKEN else "b"
    return words + " # dp:=attn_dp" * ("attn_dp" in groups)


def _sequences(value: Value) -> tuple[int, ...]:
    array = value.slots[0].array.resolve() if value.slots and value.slots[0].array else None
    if array is None or not is_integer(name_of(array.dtype)) or array.size > _MOST_SEQUENCES:
        raise DumpError(f"{value.name} cannot be read as the lengths of its sequences")
    numbers = array.load().reshape(-1)
    return tuple((np.diff(numbers) if value.name == "cu_seqlens_q" else numbers).tolist())


def _in_cause_order(slots: list[Slot]) -> list[Slot]:
    """Weights that are dumped before any gradient are those that the step began with."""
    stop = next((at for at, slot in enumerate(slots) if slot.gradient), len(slots))
    return [*sorted(slots[:stop], key=lambda slot: slot.role != Role.PARAMETER), *slots[stop:]]


def _numbered(slots: Slots) -> Slots:
    """A repeated name becomes `name#2`. Only the first mention of a part of the batch is required."""
    taken: Counter[str] = Counter()
    names = [distinct(name, taken) for name in slots.name.tolist()]
    is_again = np.array([name.startswith(f"{_BATCH[0]}#") for name in names], bool)
    return replace(slots, name=slots.name.listed(names, ""), optional=slots.optional | is_again)
