"""Finds the inputs of modules that a dump read too late.

`ReLU(inplace=True)` changes its input. A dump that reads the input after the call shows the result in
its place, and so differs from one that read it before.
"""

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.coded import shared_codes, take
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_NOTE = "the module works in place, and the {} dump read its input after the call"
_MAX_DEPTH = 64  # of modules; the links of a damaged dump may form a loop


def excuse_overwritten_inputs(pairing: Pairing) -> None:
    """Those that equal, on one side only, an output made inside the module, and are judged as that."""
    pairs, golden, test = pairing.pairs, pairing.golden, pairing.test
    tensors = golden.shape.is_set & test.shape.is_set & ~golden.gradient
    inputs = np.flatnonzero(tensors & (golden.role == Role.INPUT))
    inputs = inputs[pairing.golden_calls.have(MODULE)[pairs.call[inputs]]]
    sides = _Contents(pairing)
    gap = sides.distance(inputs, inputs)
    inputs, gap = inputs[gap > 0], gap[gap > 0]
    if not len(inputs):
        return
    outputs = np.flatnonzero(tensors & (golden.role == Role.OUTPUT))
    for side, name in enumerate(("golden", "test")):
        calls = pairs.call[inputs], pairs.call[outputs]
        made = take(outputs, _last_equal(sides.digest(side, inputs), sides.digest(side, outputs), calls), -1)
        rows, made, own_gap = inputs[made >= 0], made[made >= 0], gap[made >= 0]
        # It must resemble the other side's result more than its input, or it was merely passed through.
        nearer = (sides.distance(made, rows) if side else sides.distance(rows, made)) < own_gap
        rows, made = rows[nearer], made[nearer]
        rows = rows[_is_inside(pairs.call[made], pairs.call[rows], pairing.calls.parent)]
        pairs.excused[rows], pairs.note[rows] = True, _NOTE.format(name)


class _Contents:
    """What the metadata tells of the values in a pairing's rows."""

    def __init__(self, pairing: Pairing) -> None:
        self._figures = pairing.golden.stats[:, :4], pairing.test.stats[:, :4]
        self._checksums = shared_codes(pairing.golden.checksum, pairing.test.checksum)

    def digest(self, side: int, rows: Array) -> Array:
        return digest(rows, *self._figures[side].T, self._checksums[side])

    def distance(self, golden_rows: Array, test_rows: Array) -> Array:
        """The largest gap between their statistics. Without any, whether their checksums differ."""
        with np.errstate(invalid="ignore"):
            gap = np.fmax.reduce(np.abs(self._figures[0][golden_rows] - self._figures[1][test_rows]), axis=1)
        unequal = self._checksums[0][golden_rows] != self._checksums[1][test_rows]
        distance: Array = np.where(np.isnan(gap), unequal, gap)
        return distance


def _last_equal(wanted: Array, offered: Array, calls: tuple[Array, Array]) -> Array:
    """For each wanted digest, the index of the last equal one offered up to its call, or -1."""
    wanted, offered = (
        (digests >> np.uint64(24) << np.uint64(24)) | call.astype(np.uint64)
        for digests, call in zip((wanted, offered), calls, strict=True)
    )
    order = np.argsort(offered)
    found = take(order, np.searchsorted(offered[order], wanted, "right") - 1, -1)
    return np.where((take(offered, found, 0) ^ wanted) >> np.uint64(24) == 0, found, -1)


def _is_inside(call: Array, module: Array, parent: Array) -> Array:
    inside: Array = call == module
    for _ in range(_MAX_DEPTH):
        call = take(parent, call, -1)
        if (call < 0).all():
            break
        inside |= call == module
    return inside
