"""Compares an 8-bit weight with its original, by multiplying it with the scale that is stored beside it."""

from dataclasses import replace

import numpy as np

from probe_tui.core.match.names import without_file
from probe_tui.core.match.pairing import Found, Pairing
from probe_tui.core.measure.evidence import Converted
from probe_tui.core.views.operations import scale
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.slots import Slot

# The scale's name beside `weight`, and what it is divided by. bitsandbytes stores each row's largest value.
_SCALES = {"weight_scale": 1, "weight_scale_inv": 1, "SCB": 127}
_UNUSED = ("input_scale", "weight_format")  # they say how the layer is run, and not what its weight is


def dequantise(pairing: Pairing) -> Pairing:
    golden, test = pairing.golden, pairing.test
    is_narrow = test.dtype.map(_has_8_bits) & golden.dtype.map(
        lambda it: is_float(it) and not _has_8_bits(it)
    )
    if not is_narrow.any():
        return pairing
    pairs = pairing.pairs.copy()
    lone = {_key(test[row]): row for row in np.flatnonzero(pairs.golden < 0).tolist()}
    for row in np.flatnonzero(is_narrow).tolist():
        ours, theirs = golden[row], test[row]
        module = _key(theirs).removesuffix("weight")
        word = next((word for word in _SCALES if module + word in lone), None)
        if word is None or module + "weight_zero_point" in lone:
            continue
        factors = test[lone[module + word]]
        if (
            ours.array
            and theirs.array
            and factors.array
            and ours.shape == theirs.shape
            and _fits(factors, theirs)
        ):
            view = scale(theirs.array, factors.array, _SCALES[word])
            pairs.views[row] = Converted(ours.array, view, stored=(ours.array, theirs.array))
            pairs.found[row] = replace(pairs.found[row] or Found(), layout=f"{theirs.dtype} × {word}")
            used = [lone[name] for other in (word, *_UNUSED) if (name := module + other) in lone]
            pairs.excused[used], pairs.note[used] = True, "it belongs to a quantised weight"
    return replace(pairing, pairs=pairs)


def _has_8_bits(dtype: str) -> bool:
    return dtype == "int8" or dtype.startswith("float8")


def _key(slot: Slot) -> str:
    return slot.name if slot.call >= 0 else without_file(slot.name, slot.source)


def _fits(factors: Slot, weight: Slot) -> bool:
    """One factor for all, or one for each row or block."""
    shape, theirs = factors.shape or (), weight.shape or ()
    return len(shape) <= len(theirs) and all(
        0 < n <= length for n, length in zip(shape, theirs, strict=False)
    )
