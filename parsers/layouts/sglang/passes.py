"""What `--debug-tensor-dump-output-folder` writes: a folder for each process, and a file for each pass."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from probe_tui.parsers.containers import Member, read_members
from probe_tui.parsers.errors import DumpError, ProbeError, file_problem
from probe_tui.parsers.files import entries
from probe_tui.parsers.layouts.sglang.file_names import PROCESS
from probe_tui.parsers.layouts.sglang.meta import slot_of
from probe_tui.parsers.layouts.sglang.trace import LAYER, Seen, saved, to_trace
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Role, Slot

_PASS = re.compile(r"Pass([0-9]{5,9})\.pt")
_BATCH, _HANDED_ON = ".forward_batch_info.", ".pp_proxy_tensors."
_HEADS = ("lm_head", "logits_processor", "pooler")

_Output = tuple[str, list[Slot]]  # a module's path, and what it returned


@dataclass
class Pass(Source):
    root: Path
    file: str  # relative to the root
    next_file: str  # holds the end of this pass. Empty for the last
    follows_gap: bool  # the file before it is gone
    pipeline_stage: int

    @property
    def label(self) -> str:
        return self.file

    def files(self) -> Iterator[Path]:
        return (self.root / file for file in (self.file, self.next_file) if file)

    def read(self) -> list[Block]:
        try:
            block = self._trace()
        except (OSError, DumpError) as error:
            block = Block(self.step, self.rank, damaged_file(self.file, self.file, file_problem(error)))
        return [replace(block, pipeline_stage=self.pipeline_stage, lacks_output=not self.next_file)]

    def _trace(self) -> Block:
        outputs, notices = self._outputs(self.file), []
        start = _end_of_previous(outputs) if self.step else 0
        if start and self.follows_gap:
            notices.append(f"{self.file} starts with the end of a pass that has no file, which is left out")
        outputs, shared = _without_overwritten(outputs[start:])
        if shared:
            notices.append(f"{first_of(shared)}: the layers share this module, so only its last call is kept")
        damage: list[Slot] = []
        try:
            following = self._outputs(self.next_file) if self.next_file else []
            outputs += following[: _end_of_previous(following)]
        except (OSError, DumpError) as error:
            damage += damaged_file(self.next_file, self.next_file, file_problem(error))
        batch = [slot for path, slots in outputs if _BATCH in path for slot in slots]
        seen = [saved(slot, at - len(batch)) for at, slot in enumerate(batch)]
        for at, (path, slots) in enumerate(outputs):
            if _BATCH not in path:
                seen.append(Seen(path.partition(_HANDED_ON)[0], at, at, slots))
        return Block(self.step, self.rank, *to_trace(seen, damage), notices=notices, tool="sglang passes")

    def _outputs(self, file: str) -> list[_Output]:
        def path_of(member: Member) -> str:
            path, handed_on, _ = member.key.partition("/")[0].partition(_HANDED_ON)
            return path + handed_on

        members = read_members(self.root / file, self.root)
        return [(path, [_slot(it, path, file) for it in group]) for path, group in groupby(members, path_of)]


def _slot(member: Member, path: str, file: str) -> Slot:
    slot = slot_of(member, member.key or file, "forward", file)
    if _BATCH not in path:
        slot.key, slot.role = f"output.{member.key.removeprefix(path).lstrip('/') or 0}", Role.OUTPUT
    return slot


def _end_of_previous(outputs: list[_Output]) -> int:
    """How many of a file's first entries belong to the pass before.

    The file is written when the top module returns, before that module's own output is stored.
    """
    paths = [path for path, _ in outputs]
    top = next((path.partition(".")[0] for path in reversed(paths) if "." in path), None)
    inside = (at for at, path in enumerate(paths) if path.startswith(f"{top}.") and _HANDED_ON not in path)
    before = paths[: next(inside, 0)]
    # What follows the head, such as a vision tower, runs before the top module of the new pass.
    return max((at + 1 for at, path in enumerate(before) if path in _HEADS), default=len(before))


def _without_overwritten(outputs: list[_Output]) -> tuple[list[_Output], list[str]]:
    """A module that all layers share has an entry under each, and all hold what the last layer got.

    Its first call makes these entries, so they stand together in the first layer. Also gives their paths.
    """
    kept: list[_Output] = []
    moved: dict[str, _Output] = {}  # by the path that it follows
    groups = [list(group) for _, group in groupby(outputs, lambda it: LAYER.sub("layers.", it[0]))]
    for before, group in zip([None, *groups], groups, strict=False):
        layer = LAYER.search(group[-1][0])
        if len(group) > 1 and layer and before and LAYER.search(before[-1][0]):
            moved[LAYER.sub(layer[0], before[-1][0])] = group[-1]
        else:
            kept += group
    if not moved.keys() <= {path for path, _ in kept}:
        return outputs, []
    ordered = [it for output in kept for it in (output, moved.get(output[0])) if it]
    return ordered, [path for path, _ in moved.values()]


def passes_run(root: Path, folders: list[str]) -> Run | None:
    """`folders` are those of the processes. The empty name stands for the root itself."""
    sources: list[Source] = []
    notices: list[str] = []
    owners: dict[int, str] = {}
    for folder in folders:
        process = PROCESS.fullmatch(folder or root.resolve().name)
        assert process is not None
        rank, stage = int(process["rank"]), int(process["stage"])
        found = filter(None, (_PASS.fullmatch(entry.name) for entry in entries(root / folder)))
        if not (files := {int(it[1]): f"{folder}/{it[0]}".lstrip("/") for it in found}):
            notices.append(LossNotice(f"{folder} holds no pass"))
            continue
        if owners.setdefault(rank, folder) != folder:
            raise ProbeError(
                f"{owners[rank]} and {folder} are both rank {rank}, as after two launches of the server. "
                "Give one of them, or move one launch's folders away"
            )
        for step, file in sorted(files.items()):
            sources.append(
                Pass(step, rank, root, file, files.get(step + 1, ""), step - 1 not in files, stage)
            )
    if not sources:
        return None
    notices.append("has no logits for its last pass: SGLang writes them into the next pass's file")
    own_rank = sources[0].rank if folders == [""] else None
    return Run(
        root, "sglang", sources, notices, rank=own_rank, joins_ranks=own_rank is None, steps_are_passes=True
    )
