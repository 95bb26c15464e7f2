"""Tensors whose entry names a file that msprobe never meant to write."""

import math
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.slots import Role

# msprobe may save these without statistics too, so a null there explains no missing file.
_NEVER_SUMMARISED = ("float8", "float4", "hifloat8", "complex", "str", "bytes", "object", "<u", "|s")


def without_unsaved(block: Block, root: Path, listed: Collection[str], index_source: str) -> Block:
    """They keep what the index holds of them. Any other missing file stays an error.

    `listed` holds files that are known to be there. They and `index_source` are relative to `root`.
    """
    slots = block.slots
    has_file = slots.array.is_set
    may_be_tiled = has_file & ~slots.has_stats & slots.dtype.map(_is_summarised)
    may_be_equal = has_file & slots.checksum.is_set & (block.settings.get("task") == "tensor")
    if not (may_be_tiled.any() or may_be_equal.any()):
        return block
    sources = slots.source.blanked(~(may_be_tiled | may_be_equal)).compacted()
    absent = sources.map(lambda source: bool(source) and source not in listed and _is_absent(root / source))
    # A checksum by XOR comes without statistics.
    tiled = absent & may_be_tiled & ~slots.checksum.map(lambda checksum: checksum.startswith("0x"))
    equal = _not_saved_by_bench_path(block, has_file & ~tiled, absent & may_be_equal & ~tiled)
    notices = list(block.notices)
    if tiled.any():
        names = first_of(slots.name.take(np.flatnonzero(tiled)).tolist())
        reason = "has neither statistics nor a file, as msprobe leaves a tensor in the format FRACTAL_NZ"
        notices.append(LossNotice(f"{index_source}: {names} {reason}"))
    if equal.any():
        reason = "have no file, as with bench_path, and are judged by their statistics"
        notices.append(LossNotice(f"{index_source}: {equal.sum():,} tensors {reason}"))
    unsaved = tiled | equal
    slots = replace(
        slots,
        array=slots.array.blanked(unsaved),
        source=slots.source.where(~unsaved, Coded.repeated(index_source, len(slots), "")),
        # With bench_path, a checksum is of the memory under a tensor, whatever its strides.
        checksum=slots.checksum.blanked(equal & slots.shape.map(lambda shape: math.prod(shape or ()) > 1)),
    )
    return replace(block, slots=slots, notices=notices)


def _is_summarised(dtype: str) -> bool:
    return not dtype.startswith(_NEVER_SUMMARISED)


def _is_absent(path: Path) -> bool:
    """A broken link or a closed folder is not that."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError)
    return False


def _not_saved_by_bench_path(block: Block, named: Array, absent: Array) -> Array:
    """With that option, the few calls that differ from another dump are saved whole, and no others.

    The dump does not tell that it was used. A module's inputs go with the first call inside it.
    """
    slots = block.slots
    if not (absent.any() and block.is_trace):
        return np.zeros(len(slots), bool)
    together = 2 * slots.call + (block.calls.have(MODULE)[slots.call] & (slots.role == Role.OUTPUT))
    saved = np.unique(together[named & ~absent])
    are_few = 2 * len(saved) <= len(np.unique(together[named]))
    found: Array = absent & ~np.isin(together, saved) & are_few
    return found
