"""Gives text and headerless files the shape and dtype that they lack, from the other run or `--raw-dtype`."""

import math
from dataclasses import replace

import numpy as np

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.options import Options
from probe_tui.core.views.base import axis_borders
from probe_tui.core.views.operations import reshape
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import is_float, is_integer, is_narrow_float, numpy_dtype
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.loose import Headerless, TextArray
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.slots import Slot, Slots

_NAMED = 3
_INDEX = "it has a column too few. A first column of 0, 1, 2 is taken for an index, unless written as floats"


def settle_loose_arrays(
    golden: list[Block], test: list[Block], options: Options
) -> tuple[list[Block], list[Block]]:
    """A headerless file that gets no dtype is left out, since its bytes cannot be judged."""

    def settled(block: Block, others: list[Block], is_golden: bool) -> Block:
        if block.side_files:
            block = _without_side_files(block, others, is_golden, options)
        if not any(isinstance(array, Headerless | TextArray) for array in block.slots.array.values):
            return block
        return _settle(block, _partners(block, others, is_golden, options), options.raw_dtype)

    return [settled(it, test, True) for it in golden], [settled(it, golden, False) for it in test]


def _without_side_files(block: Block, others: list[Block], is_golden: bool, options: Options) -> Block:
    """A lone number may be a job's id. It is a result if the other run saved it as an array."""
    doubted = {source for other in others for source in other.side_files}
    partners = _partners(block, others, is_golden, options)
    vouched = {block.slots.source[at] for at, it in partners.items() if at >= 0 and it.source not in doubted}
    dropped = {source: path for source, path in block.side_files.items() if source not in vouched}
    slots = block.slots.take(np.flatnonzero(~block.slots.source.map(dropped.__contains__)))
    return replace(block, slots=slots, left_out=[*block.left_out, *dropped.values()])


def _partners(block: Block, others: list[Block], is_golden: bool, options: Options) -> dict[int, Slot]:
    """By slot, the tensor that has its name."""
    place = block.step, block.rank, block.stage
    found = others if len(others) == 1 else [it for it in others if (it.step, it.rank, it.stage) == place]
    if not found:
        return {}
    pairing = pair_blocks(*((block, found[0]) if is_golden else (found[0], block)), options.renames)
    own, theirs = (pairing.pairs.golden, pairing.test) if is_golden else (pairing.pairs.test, pairing.golden)
    return {at: slot for at, slot in zip(own.tolist(), theirs, strict=True) if slot.shape is not None}


def _settle(block: Block, partners: dict[int, Slot], raw_dtype: str | None) -> Block:
    slots, left_out, files, notices = [], list(block.left_out), [], list(block.notices)
    for at, slot in enumerate(block.slots):
        partner, array = partners.get(at), slot.array
        if isinstance(array, Headerless):
            if partner is None and raw_dtype is None:
                left_out += [array.path] * (slot.key != "")  # two files that were given have no namesakes
                files.append(slot.source)
                continue
            try:
                slot.dtype = _dtype_of(array.byte_count, partner, raw_dtype)
                slot.array = typed = array.typed(slot.dtype)
                slot.shape = typed.shape
            except DumpError as error:
                slot.array, slot.dtype, slot.problem = None, "", str(error)
        if isinstance(array, Headerless | TextArray) and partner and partner.shape is not None:
            _borrow_shape(slot, partner.shape, isinstance(partner.array, TextArray))
            if isinstance(array, TextArray) and slot.shape and _has_a_column_less(slot.shape, partner.shape):
                notices.append(f"{slot.source}: {_INDEX}")
        slots.append(slot)
    if files:
        advice = "no header, so left out; give the element type, as in --raw-dtype float32"
        notices.append(LossNotice(f"{first_of(files, _NAMED)}: {advice}"))
    return replace(block, slots=Slots.of(slots), left_out=left_out, notices=notices)


def _has_a_column_less(shape: Shape, other: Shape) -> bool:
    return (*shape[:-1], shape[-1] + 1) == other


def _dtype_of(byte_count: int, partner: Slot | None, given: str | None) -> str:
    """The partner's if the size fits, or else the given one, or else the same kind in another width."""
    if partner is None or partner.shape is None:
        return given or ""
    count, theirs = math.prod(partner.shape), partner.dtype

    def fits(dtype: str | None) -> bool:
        if dtype is None or not (is_float(dtype) or is_integer(dtype)):
            return False
        return count * numpy_dtype(dtype).itemsize == byte_count

    # A size cannot tell fp16 from bf16, and a text's dtype is only a guess.
    is_open = isinstance(partner.array, TextArray) or (
        is_narrow_float(theirs) and is_narrow_float(given or "")
    )
    if given and fits(given) and is_open:
        return given
    if fits(theirs) or given:
        return theirs if fits(theirs) else given or ""
    widths = ("float32", "float64") if is_float(theirs) else ("int32", "int64")
    if other := next(filter(fits, widths), None):
        return other
    if fits("float16") and is_float(theirs):
        raise DumpError("it has 2 bytes an element; give --raw-dtype float16 or bfloat16")
    raise DumpError(
        f"its {byte_count:,} bytes are not the other run's {count:,} {theirs} elements. "
        "It may be cut or padded; if it has another type, give --raw-dtype"
    )


def _borrow_shape(slot: Slot, shape: Shape, is_text: bool) -> None:
    """Only if joining axes of that shape gives its own: lines of 4 are no view of rows of 3."""
    if slot.array is None or slot.shape is None or math.prod(slot.shape) != math.prod(shape):
        return
    ours, theirs = axis_borders(slot.shape), axis_borders(shape)
    if (
        slot.shape != shape
        and ours <= theirs
        and (ours < theirs or not is_text or len(slot.shape) < len(shape))
    ):
        slot.array, slot.shape = reshape(slot.array, shape), shape
