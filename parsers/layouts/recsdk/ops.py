"""`04dump_op`: what each table's lookup returned, and what its update added."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from probe_tui.parsers.containers import StoredArray, read_members
from probe_tui.parsers.containers.assembled import side_by_side
from probe_tui.parsers.errors import DumpError, as_error
from probe_tui.parsers.layouts.recsdk.common import NUMBER, Listing, Stage, StepSource
from probe_tui.parsers.layouts.recsdk.info import DumpInfo, OpNames
from probe_tui.parsers.layouts.recsdk.names import INFO_FILE, OPS
from probe_tui.parsers.layouts.recsdk.op_files import OpFiles
from probe_tui.parsers.model.lazy import LazyArray
from probe_tui.parsers.model.slots import Slot

_TENSORS = {Stage.LOOKUP: "lookup_table", Stage.UPDATE: "update_grad"}
# An op's other tensors hold row offsets, addresses or a whole shard, which differ between healthy runs.
_LOOKUP_SLOT = "output.0"
_UPDATE_SLOTS = {"ScatterNdAdd": "input.2", "EmbeddingUpdateByAddress": "input.1"}


@dataclass
class Ops(StepSource):
    tensors: OpNames

    def files(self) -> Iterator[Path]:
        yield self.root / INFO_FILE
        yield from super().files()

    def slots(self, notices: list[str]) -> Iterator[Slot]:
        if not self.tensors:
            name = _TENSORS[Stage(self.stage)]
            yield Slot(name, self.category, INFO_FILE, "/", problem="the names of the ops are missing")
            return
        # Both stages list the same folders; one of them tells what is wrong there.
        files = OpFiles(self.root, self.paths, notices if self.stage == Stage.LOOKUP else [])
        for name, op_names in self.tensors:
            if op_names:
                yield from self._joined([self._part(name, op, files, notices) for op in op_names])
            else:
                yield Slot(name, self.category, INFO_FILE, problem="names no op for this tensor")

    def _part(self, name: str, op_name: str, files: OpFiles, notices: list[str]) -> Slot:
        found = files.of(op_name)
        if not found:
            return Slot(name, self.category, self.label, problem=f"no file of the op {op_name}")
        op_type = found[-1].op_type
        slot = _LOOKUP_SLOT if self.stage == Stage.LOOKUP else _UPDATE_SLOTS.get(op_type)
        if slot is None:
            notices.append(f"{found[-1].relative}: which input of {op_type} holds the update is not known")
            return Slot(name, self.category, found[-1].relative)
        # Converted files may be stale or partial, so they count only where the raw one is gone.
        usable = [file for file in found if not file.slot] or [file for file in found if file.slot == slot]
        if not usable:
            return Slot(name, self.category, self.label, problem=f"{slot} of {op_name} was not converted")
        relative = usable[-1].relative
        if len(usable) > 1:
            notices.append(f"{relative}: the latest of {len(usable)} files of this op; only it is compared")
        return self.array_slot(name, relative, lambda: _tensor(self.root, relative, slot))

    def _joined(self, parts: list[Slot]) -> list[Slot]:
        arrays = [part.array.resolve() for part in parts if part.array is not None]
        if len(parts) == 1 or len(arrays) < len(parts):
            return [min(parts, key=lambda part: (not part.problem, part.array is not None))]
        if (joined := side_by_side(arrays)) is not None:
            return [replace(parts[0], array=joined, shape=joined.shape)]
        return [replace(part, name=f"{part.name}.{index}") for index, part in enumerate(parts)]


def _tensor(root: Path, relative: str, slot: str) -> LazyArray:
    if relative.endswith(".npy"):  # converted
        return StoredArray(str(root / relative)).resolve()
    for member in read_members(root / relative, root):
        if member.key == slot:
            if member.array is None:
                raise as_error(member.problem)
            return member.array
    raise DumpError(f"holds no {slot}")


def list_sources(listing: Listing, info: DumpInfo) -> Iterator[Ops]:
    folders: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for time in listing.subfolders(OPS):
        for device, device_folder in _numbered(listing, time):
            for graph in listing.subfolders(device_folder):
                for model in listing.subfolders(graph):
                    for iteration, folder in _numbered(listing, model):
                        folders[iteration + 1, device].append(folder)
    if folders:
        listing.notices.append(f"{OPS}: of each op, only what it looked up or added is compared")
    ranks = _ranks(sorted({device for _, device in folders}), info.rank_count, listing.notices)
    for stage, tensor in _TENSORS.items():
        op_names = info.op_names(tensor)
        for (step, device), paths in folders.items():
            yield Ops(step, ranks[device], listing.root, tuple(paths), op_names, stage=stage)


def _numbered(listing: Listing, parent: str) -> Iterator[tuple[int, str]]:
    for folder in listing.subfolders(parent):
        if re.fullmatch(NUMBER, name := folder.rpartition("/")[2]):
            yield int(name), folder
        else:
            listing.strays.append(folder)


def _ranks(devices: list[int], rank_count: int, notices: list[str]) -> dict[int, int]:
    """A device's number is its rank, unless the job plainly ran on other cards, such as 4 to 7."""
    if devices and len(devices) == rank_count <= devices[-1]:
        notices.append(f"{OPS}: devices {', '.join(map(str, devices))} are taken as ranks, from 0 up")
        return {device: rank for rank, device in enumerate(devices)}
    return {device: device for device in devices}
