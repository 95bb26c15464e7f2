"""Finds the positions that a recorded attention mask hides, and leaves them out of the comparison."""

import math
import re
from dataclasses import replace

import numpy as np

from probe_tui.core.match.names import names_weight
from probe_tui.core.match.pairing import Found, Pairing
from probe_tui.core.measure.evidence import Converted
from probe_tui.core.phrases import counted
from probe_tui.core.views.operations import blank
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import is_float, is_integer
from probe_tui.parsers.model.lazy import SLAB_ELEMENTS, Array, Shape
from probe_tui.parsers.model.slots import Role, Slot

_INVERTED = "src_key_padding_mask"  # torch.nn marks what is hidden, and Hugging Face what is kept
_MASKS = ("attention_mask", _INVERTED)
_SECOND_SEQUENCE = re.compile(r"(?:^|[./])(?:decoder_input|encoder_hidden|encoder_output|tgt$|memory$)")


def find_padding(block: Block) -> dict[int, Array]:
    """For each forward tensor of a padded batch, by slot: which of [batch, token] are kept."""
    slots = block.slots
    if not slots.array.is_set.any():
        return {}
    keys = slots.pairing_keys().compacted()
    is_mask = keys.map(lambda key: key.endswith(_MASKS)) & ~slots.gradient
    is_mask &= slots.shape.map(lambda shape: shape is not None and len(shape) == 2)
    masks = {
        int(slots.call[at]): kept
        for at in np.flatnonzero(is_mask).tolist()
        if (kept := _read(slots[at])) is not None
    }
    if all(kept.all() for kept in masks.values()):
        return {}
    # A decoder has other tokens than those that its model's mask is for.
    decoders = set(
        slots.call[keys.map(lambda key: bool(_SECOND_SEQUENCE.search(key))) & slots.shape.is_set].tolist()
    )
    parents = block.calls.parent.tolist()
    for call in list(masks) if not decoders else ():  # the head beside the masked trunk sees the same tokens
        kept = masks[call]
        while call >= 0 and (call := parents[call]) >= 0:
            masks.setdefault(call, kept)
    masks = {call: kept for call, kept in masks.items() if call not in decoders}
    for call in reversed(range(len(parents))):  # a parent comes after its children
        if call not in masks and call not in decoders and parents[call] >= 0 and parents[call] in masks:
            masks[call] = masks[parents[call]]
    rows = np.flatnonzero(~slots.gradient & (slots.role != Role.PARAMETER) & ~is_mask & slots.array.is_set)
    rows = rows[(slots.call[rows] >= 0) | ~slots.name.take(rows).compacted().map(names_weight)]
    found = (
        (row, masks.get(call)) for row, call in zip(rows.tolist(), slots.call[rows].tolist(), strict=True)
    )
    return {row: kept for row, kept in found if kept is not None and not kept.all()}


def _read(slot: Slot) -> Array | None:
    with unless_unreadable():
        if slot.array and not slot.array.printed and 0 < math.prod(slot.shape or ()) <= SLAB_ELEMENTS:
            values = slot.array.resolve().load()
            if values.dtype.kind not in "USOT" and np.isin(values, (0, 1)).all():
                kept: Array = values.astype(bool) != (slot.key or slot.name).endswith(_INVERTED)
                return kept if kept.any() else None
    return None


def leave_out_padding(pairing: Pairing) -> Pairing:
    """Golden's mask decides, so that a test which masks too much cannot hide that."""
    padding = find_padding(pairing.golden_block)
    if not padding:
        return pairing
    pairs, golden, test = pairing.pairs.copy(), pairing.golden, pairing.test
    for row in np.flatnonzero(np.isin(pairs.golden, list(padding))).tolist():
        ours, theirs, shape = golden.array[row], test.array[row], golden.shape[row]
        if not (ours and theirs and shape) or ours.printed or theirs.printed or shape != test.shape[row]:
            continue
        kept = padding[pairs.golden[row]]
        if pairs.views[row] is None and (spread := _spread(kept, shape, golden.dtype[row])) is not None:
            pairs.views[row] = Converted(blank(ours, spread), blank(theirs, spread), stored=(ours, theirs))
            found, hidden = pairs.found[row] or Found(), int((~kept).sum())
            words = filter(None, (found.layout, f"without {counted(hidden, 'padded position')}"))
            pairs.found[row] = replace(found, layout=", ".join(words), padded=hidden)
    return replace(pairing, pairs=pairs)


def _spread(kept: Array, shape: Shape, dtype: str) -> Array | None:
    """The mask with as many axes as the tensor, if that has its tokens."""
    batch, tokens = kept.shape
    if not is_float(dtype):  # ids and positions
        return kept if is_integer(dtype) and shape == kept.shape else None
    if (
        len(shape) == 4 and (shape[0], shape[2]) == kept.shape
    ):  # with as many heads, either axis could be meant
        return kept.reshape(batch, 1, tokens, 1) if shape[1] != tokens or shape[3] == tokens else None
    if len(shape) > 2 and shape[:2] == kept.shape:
        return kept.reshape(batch, tokens, *[1] * (len(shape) - 2))
    return kept.reshape(-1, 1) if len(shape) == 2 and shape[0] == kept.size and shape != kept.shape else None
