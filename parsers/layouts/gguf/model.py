"""Reads the parts of one model into a block."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from probe_tui.parsers.containers.members import distinct, uncovered, unread_bytes
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import natural_key
from probe_tui.parsers.ggml.metadata import as_settings
from probe_tui.parsers.ggml.names import EMBEDDING
from probe_tui.parsers.layouts.gguf.header import Header, read_header, whole_number
from probe_tui.parsers.layouts.gguf.restoring import Restoration
from probe_tui.parsers.layouts.gguf.tensors import stored
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.runs import Source
from probe_tui.parsers.model.slots import DAMAGED, Slot, Slots

CATEGORY = "tensors"
_IN_A_LAYER = (
    "attn_norm",
    "attn_q",
    "attn_k",
    "attn_v",
    "attn",
    "post_attention",
    "ffn_norm",
    "ffn_gate",
    "ffn_up",
)
_LAYER = re.compile(r"(.*?blk\.[0-9]+)\.(.*)", re.DOTALL)


@dataclass
class Model(Source):
    root: Path
    parts: tuple[str, ...]

    @property
    def label(self) -> str:
        return self.parts[0]

    def files(self) -> list[Path]:
        return [self.root / part for part in self.parts]

    def read(self) -> list[Block]:
        slots: list[Slot] = []
        metadata: dict[str, str] = {}
        notes: dict[str, str] = {}
        for part in self.parts:
            try:
                header = read_header(self.root / part)
            except (DumpError, OSError) as error:
                slots.append(Slot(part, DAMAGED, part, key="/", problem=file_problem(error)))
                continue
            metadata = header.metadata | metadata
            slots += self._slots(part, header, notes)
        notices = [] if slots else [LossNotice(f"{self.label}: holds no tensors")]
        if (count := whole_number(metadata, "split.count")) > len(self.parts):
            problem = f"one of {count} parts, but not named like NAME-00001-of-{count:05}.gguf"
            slots.append(Slot(self.label, DAMAGED, self.label, key="/", problem=problem))
        taken: Counter[str] = Counter()
        for slot in slots:
            slot.name = distinct(slot.name, taken)
        slots.sort(key=_place_in_model)
        settings = as_settings({key: text for key, text in metadata.items() if not key.startswith("split.")})
        block = Block(
            None,
            None,
            Slots.of(slots),
            notices=notices,
            settings=settings,
            notes=notes,
            restore=Restoration(metadata),
        )
        return [block]

    def _slots(self, part: str, header: Header, notes: dict[str, str]) -> list[Slot]:
        slots, spans = [], [(0, header.end)]
        for tensor in header.tensors:
            slots.append(slot := Slot(tensor.name, CATEGORY, part))
            try:
                array, size, quantisation, slot.expected_error = stored(
                    str(self.root / part), header.file_size, tensor
                )
            except DumpError as error:
                slot.problem = file_problem(error)
                continue
            slot.array, slot.shape, slot.dtype = array, array.shape, name_of(array.dtype)
            spans.append((tensor.start, tensor.start + size))
            if quantisation:
                notes[slot.name] = quantisation
        if any(slot.problem for slot in slots):  # the file fails already, and its offsets are in doubt
            return slots
        padded = [(start, stop + -stop % header.alignment) for start, stop in spans]
        rest = unread_bytes(uncovered(padded, header.file_size), "outside its tensors")
        return slots + [Slot(member.key, CATEGORY, part, problem=member.problem) for member in rest]


def _place_in_model(slot: Slot) -> tuple[int, list[str | int], int]:
    """llama-quantize sorts the tensors by name, so their order in the file tells nothing."""
    if not (found := _LAYER.fullmatch(slot.name)):
        return (0 if slot.name.startswith(EMBEDDING) else 2, [], not slot.name.startswith("output_norm"))
    turns = (turn for turn, start in enumerate(_IN_A_LAYER) if found[2].startswith(start))
    return (1, natural_key(found[1]), next(turns, len(_IN_A_LAYER)))
