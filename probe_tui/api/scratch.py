"""Copies what is in memory to temporary files, where the workers can read it, and removes them again."""

import os
import weakref
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from probe_tui.core.options import as_run
from probe_tui.parsers.containers.elements import c_strides
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.members import distinct
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.parsers.layouts.memory import LABEL, HeldRun, HeldSource
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.model.slots import Slot, Slots

_ALIGNMENT = 64


class Scratch:
    """The files go when the last reference to it does, at exit, or when its `with` block raises."""

    def __init__(self) -> None:
        self._removals: list[weakref.finalize[[str, int], Scratch]] = []

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for remove in self._removals if kind else ():  # a traceback would keep it alive
            remove()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A pickled row owns no files."""
        return Scratch, ()

    def new_folder(self) -> Path:
        import tempfile  # dumps on disk need none of it

        folder = tempfile.mkdtemp(prefix="probe-tui-")
        self._removals.append(weakref.finalize(self, _remove, folder, os.getpid()))
        return Path(folder)

    def run_of(self, side: str, value: Any) -> Run:
        if isinstance(value, Run | str | PathLike):
            return as_run(value)
        try:
            path = self.new_folder() / side
            with path.open("wb") as file:
                block = _copy(side, value, file)
        except OSError as error:
            raise ProbeError(
                f"cannot copy {side} to a temporary file: {describe(error)}; see TMPDIR"
            ) from None
        return HeldRun(title(side, value), LABEL, [HeldSource(None, None, block, path)])


def title(side: str, value: object) -> Path:
    return Path(f"<{side} {type(value).__name__}>")


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def _copy(side: str, value: Any, file: IO[bytes]) -> Block:
    from probe_tui.recording.leaves import Opaque, as_leaf, as_text, take_apart

    slots, notices = [], []
    taken: Counter[str] = Counter()
    for key, part in take_apart(value):
        # An array by itself pairs with any other, as a lone .npy file does.
        slot = Slot(distinct(as_text(key) or "array", taken), "tensors", LABEL, key=None if key else "")
        leaf = as_leaf(f"{side} {slot.name}", part)
        if isinstance(leaf, np.ndarray):
            start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
            file.write(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
            slot.shape, slot.dtype = leaf.shape, name_of(leaf.dtype)
            extent = Extent(file.name, start, leaf.nbytes)
            slot.array = StridedArray(extent, leaf.shape, leaf.dtype, c_strides(leaf.shape, leaf.itemsize))
        elif not isinstance(leaf, Opaque):
            slot.scalar = leaf
        elif part is value:
            advice = "use compare_models" if hasattr(value, "forward") else "give a path, an array or a dict"
            raise ProbeError(f"{side} is a {leaf.kind}, which is no array; {advice}")
        else:
            notices.append(f"{slot.name}: a {leaf.kind} is no array, so it is unchecked")
        slots.append(slot)
    if not slots:
        raise ProbeError(f"{side} is an empty {type(value).__name__}")
    return Block(None, None, Slots.of(slots), notices=notices)
