"""The last token's logits, as `llama-debug --save-logits` and its PyTorch counterpart save them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from probe_tui.parsers.containers.elements import is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import entries, require_regular
from probe_tui.parsers.ggml.folders import holds_arrays
from probe_tui.parsers.ggml.metadata import as_excerpt
from probe_tui.parsers.ggml.names import EMBEDDING, HEAD, weights_of
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, Call, Calls
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Role, Slot, Slots

_NAME = re.compile(r"((?:llamacpp|pytorch)-.+?)(?<!-tokens)\.bin")
_TOKENS, _AS_TEXT = "-tokens.bin", (".txt", "-prompt.txt")
_HALF_PRECISION = 0.005  # the files are fp32, but llama.cpp's products and K/V cache round to fp16


@dataclass
class Saved(Source):
    root: Path
    stem: str

    @property
    def label(self) -> str:
        return f"{self.stem}.bin"

    def files(self) -> list[Path]:
        return [self.root / self.label, self.root / (self.stem + _TOKENS)]

    def covers(self) -> list[str]:
        return [*map(str, self.files()), *(str(self.root / (self.stem + ending)) for ending in _AS_TEXT)]

    def read(self) -> list[Block]:
        is_embedding = self.stem.endswith("-embeddings")
        result = self._slot("embeddings" if is_embedding else "logits", self.label, "float32")
        notices = []
        if self.stem.startswith("llamacpp"):
            result.expected_error = _HALF_PRECISION
            notices.append(f"{self.label} is judged as F16. For a quantised model, give --rtol and --atol")
        slots = [result]
        if self.files()[1].exists():  # older builds do not save them
            slots.insert(0, replace(self._slot("tokens", self.stem + _TOKENS, "int32"), optional=True))
        block = Block(
            None,
            None,
            Slots.of(slots),
            settings=as_excerpt({}),
            notices=notices,
            ordered=True,
            tool="llama.cpp's logits",
        )
        return [block if is_embedding else replace(block, restore=_as_modules)]

    def _slot(self, name: str, file: str, dtype: str) -> Slot:
        slot = Slot(name, "tensors", file, dtype=dtype)
        try:
            size = require_regular(self.root / file)
            if not size or size % 4:
                raise DumpError(f"cut short: {size:,} bytes are no array of {dtype}")
        except (DumpError, OSError) as error:
            return replace(slot, problem=file_problem(error))
        extent, slot.shape = Extent(str(self.root / file), 0, size), (size // 4,)
        slot.array = StridedArray(extent, slot.shape, np.dtype(dtype), (4,), swapped=is_swapped("little"))
        return slot


def _as_modules(block: Block, reference: Block) -> tuple[Block, Block]:
    """Against a trace, the tokens are the embedding's input, and the logits the head's output."""
    found = weights_of((reference.as_modules or reference).calls.module.values, (EMBEDDING, HEAD), "")
    paths = {weight: module for module, weight in found.items()}
    slots: list[Slot] = []
    calls: list[Call] = []
    for slot in block.slots:
        weight, role = (EMBEDDING, Role.INPUT) if slot.name == "tokens" else (HEAD, Role.OUTPUT)
        slots.append(replace(slot, key=f"{role.name.lower()}.0", role=role, call=len(calls)))
        calls.append(Call(slot.name, "", slot.name, module=paths.get(weight, ""), traits=MODULE))
    return replace(block, as_modules=replace(block, slots=Slots.of(slots), calls=Calls.of(calls))), reference


def find_run(path: Path) -> Run | None:
    is_folder = path.is_dir()
    root, names = (path, [entry.name for entry in entries(path)]) if is_folder else (path.parent, [path.name])
    # The file has no header, so those that are saved with it must vouch for it.
    stems = [
        found[1]
        for found in map(_NAME.fullmatch, names)
        if found and any((root / (found[1] + ending)).exists() for ending in (_TOKENS, *_AS_TEXT))
    ]
    if not stems or (is_folder and holds_arrays(path)):
        return None
    if len(stems) > 1:
        files = first_of([f"{stem}.bin" for stem in reversed(stems)], 4)
        raise DumpError(f"holds the logits of several runs; give one file for each side: {files}")
    return Run(path, "llama_cpp_logits", [Saved(None, None, root, stems[0])])


FORMAT = Format("llama_cpp_logits", "1", find_run)
