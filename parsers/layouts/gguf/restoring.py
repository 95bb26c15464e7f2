"""Gives a GGUF file the names and the layout of the Hugging Face checkpoint that it came from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.ggml import architectures
from probe_tui.parsers.ggml.metadata import ARCHITECTURE
from probe_tui.parsers.ggml.names import EMBEDDING, HEAD, expert_of, weights_of
from probe_tui.parsers.ggml.package import HOW_TO_INSTALL, gguf_package
from probe_tui.parsers.layouts.gguf.header import whole_number
from probe_tui.parsers.layouts.gguf.undoing import Deinterleaved, Expert, FirstRows, LessOne, Transposed
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.dtypes import FLOATS, widen
from probe_tui.parsers.model.lazy import LazyArray, slabs
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.slots import Role, Slot, Slots

_ENDING = re.compile(r"(?:\.(?:weight|bias))?\Z")
_ROTATED = re.compile(r"\.attn_([qk])\.(?:weight|bias)\Z")
_MADE_FROM_CONFIG = re.compile(r"rope_(?:freqs|factors)")
_BUFFER = re.compile(r"(?:inv_freq|position_ids|masked_bias|\.(?:attn|attention)\.bias)\Z")
_PROJECTOR = re.compile(r"vision|visual|audio|projector")  # these go into a file of their own
_MAX_EXPERTS = 1024
_NORM_SAMPLE = 1 << 14


@dataclass(frozen=True)
class Restoration:
    """A `Block.restore`."""

    metadata: dict[str, str]

    @property
    def _architecture(self) -> str:
        return self.metadata.get(ARCHITECTURE, "")

    def __call__(self, block: Block, source: Block) -> tuple[Block, Block]:
        ours, theirs = list(block.slots), list(_weights(source))
        origins = self._origins(ours, theirs)
        if not origins and not block.is_damaged:  # it is no checkpoint, or has llama.cpp's names
            return block, source
        notes = dict(block.notes)
        slots = []
        for slot in ours:
            slots += [self._restore(slot, origin, notes) for origin in origins[slot.name]] or [_lone(slot)]
            slots += _lone_experts(slot, origins[slot.name])
        shards = {origin.source for found in origins.values() for origin in found}
        for slot in theirs:
            is_beside = slot.source not in shards and not _split(slot.name)[1]  # as a trainer's arguments are
            slot.optional |= is_beside or bool(_BUFFER.search(slot.name) or _PROJECTOR.search(slot.name))
        keys = {slot.key for slot in slots}
        notices = list(self._notices([slot.name for slot in theirs if _key(slot) not in keys]))
        return (
            replace(block, slots=Slots.of(slots), notes=notes, notices=notices),
            replace(source, slots=Slots.of(theirs), calls=Calls.of([]), outline=None),
        )

    def _notices(self, lone: list[str]) -> Iterator[str]:
        if self._architecture not in architectures.KNOWN:
            yield architectures.unknown_notice(self._architecture)
        yield "the vocabulary is not compared with the checkpoint's tokenizer"
        if apart := [name for name in lone if _PROJECTOR.search(name)]:
            yield LossNotice(f"{first_of(apart)}: not compared, since the converter puts them in an mmproj")

    def _origins(self, ours: list[Slot], theirs: list[Slot]) -> dict[str, list[Slot]]:
        """For each of our names, the tensors that it was made from. A tied head is added to `theirs`."""
        names = {slot.name for slot in ours}
        modules = [_split(slot.name.rpartition("/")[2]) for slot in theirs]
        stems = {_split(name)[0] for name in names}
        weights = weights_of({module for module, _ in modules}, stems, self._architecture)
        origins = defaultdict(list)
        for slot, (module, ending) in zip(theirs, modules, strict=True):
            if module in weights and not _BUFFER.search(slot.name):
                origins[weights[module] + (ending or ".weight" * (weights[module] not in names))].append(slot)
        head, embeddings = f"{HEAD}.weight", origins.get(f"{EMBEDDING}.weight")
        if head in names and head not in origins and embeddings:
            theirs.append(replace(embeddings[0], key=head))
            origins[head].append(theirs[-1])
        return origins

    def _restore(self, slot: Slot, origin: Slot, notes: dict[str, str]) -> Slot:
        restored = replace(slot, key=_key(origin))
        if not isinstance(array := slot.array, LazyArray) or not array.shape:
            return restored
        change, expert = "", expert_of(origin.name)
        if expert is not None and len(array.shape) > 1:
            restored.name = f"{slot.name}[{expert}]"
            if expert >= array.shape[0]:
                return replace(restored, array=None, problem=f"it holds only {array.shape[0]} experts")
            array = Expert(array, expert)
        elif self._architecture in architectures.INTERLEAVED and (part := _ROTATED.search(slot.name)):
            heads = self._heads(part[1])
            if not heads or not array.shape[0] or array.shape[0] % (2 * heads):
                return replace(restored, problem="no head count in the metadata fits its interleaved rows")
            array, change = Deinterleaved(array, array.shape[0] // heads), "interleaving undone"
        elif self._architecture in architectures.NORMS_PLUS_ONE and slot.name.endswith("norm.weight"):
            array, change = LessOne(array), "the converter's +1 undone"
            restored.expected_error = _error_of_adding_one(array, origin.dtype)
        elif self._architecture in architectures.TRANSPOSED and ".c_" in origin.name and len(array.shape) > 1:
            array, change = Transposed(array), "transposing undone"
        elif self._architecture in architectures.TRIMMED_VOCABULARY and self._trim(origin, array):
            change = "without the rows that no token has"
        notes[restored.name] = ", ".join(filter(None, (notes.get(slot.name), change)))
        return replace(restored, array=array, shape=array.shape)

    def _heads(self, part: str) -> int:
        heads = whole_number(self.metadata, key := f"{self._architecture}.attention.head_count")
        return heads if part == "q" else whole_number(self.metadata, f"{key}_kv", heads)

    def _trim(self, origin: Slot, array: LazyArray) -> bool:
        """Cuts the source's embedding to the file's vocabulary, if that is all that the file kept of it."""
        rows = array.shape[0]
        is_by_token = self.metadata.get("tokenizer.ggml.tokens", "").startswith(f"{rows:,} strings")
        if is_by_token and isinstance(origin.array, LazyArray) and origin.array.shape[:1] > (rows,):
            origin.array = FirstRows(origin.array, rows)
            origin.shape = origin.array.shape
            return True
        return False


def _weights(source: Block) -> Iterator[Slot]:
    """A checkpoint's tensors, or those which a trace's modules held at their first call."""
    if not source.is_trace:
        yield from source.slots
        return
    seen = set()
    for slot in source.slots.take(np.flatnonzero(source.slots.role == Role.PARAMETER)):
        name = f"{source.calls.module[slot.call]}.{_key(slot).partition('.')[2]}"
        if name not in seen:
            seen.add(name)
            yield replace(slot, name=name, key=None, call=-1, role=Role.NONE, tensor=-1)


def _lone(slot: Slot) -> Slot:
    if _MADE_FROM_CONFIG.match(slot.name):
        return replace(slot, optional=True)
    if gguf_package() is None and not slot.problem:
        return replace(slot, problem=f"finding its name in the checkpoint {HOW_TO_INSTALL}")
    return slot


def _lone_experts(slot: Slot, origins: list[Slot]) -> Iterator[Slot]:
    numbers = {number for origin in origins if (number := expert_of(origin.name)) is not None}
    if numbers and isinstance(array := slot.array, LazyArray) and len(array.shape) > 1 and array.size:
        for number in islice((n for n in range(array.shape[0]) if n not in numbers), _MAX_EXPERTS):
            yield replace(
                slot, name=f"{slot.name}[{number}]", array=Expert(array, number), shape=array.shape[1:]
            )


def _key(slot: Slot) -> str:
    return slot.name if slot.key is None else slot.key


def _split(name: str) -> tuple[str, str]:
    module = _ENDING.sub("", name, 1)
    return module, name[len(module) :]


def _error_of_adding_one(weight: LazyArray, source_dtype: str) -> float:
    """The sum is rounded, in fp16 if the source is. That is much for a weight near zero."""
    eps = FLOATS["float16" if source_dtype == "float16" else "float32"].eps
    with unless_unreadable(), np.errstate(all="ignore"):
        for window in slabs(weight.shape, _NORM_SAMPLE):
            values = widen(weight.window(window))
            error = float(eps / 2 * np.linalg.norm(values + 1) / np.linalg.norm(values))
            return error if error < 1 else 0.0
    return 0.0
