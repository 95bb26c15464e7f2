"""Lays the test's tensor out as golden's, where both runs name their axes."""

import math
from dataclasses import replace
from itertools import pairwise

from probe_tui.core.views.operations import permute, reshape
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.slots import Slot
from probe_tui.parsers.model.spreads import BATCH, SEQUENCE, TOKENS

_Axes = list[tuple[str, ...]]  # the names in each axis


def in_layout_of(golden: Slot, test: Slot) -> Slot:
    """A slot with a problem if the names do not say how."""
    ours, theirs = golden.spread, test.spread
    if not (ours and theirs and test.array) or ours.axes == theirs.axes:
        return test
    shapes = golden.shape or (), test.shape or ()
    try:
        target, source = _with_shared_names(list(ours.axes), list(theirs.axes), shapes)
        lengths = _lengths(source, target, shapes)
    except DumpError as error:
        problem = f"`{theirs.text}` cannot be laid out as golden's `{ours.text}`: {error}"
        return replace(test, problem=problem, array=None, shape=None, spread=None)
    array, stored, wanted = test.array, _flat(source), _flat(target)
    if stored != wanted:
        array = reshape(array, tuple(lengths[name] for name in stored))
        array = permute(array, tuple(map(stored.index, wanted)))
    shape = tuple(math.prod(lengths[name] for name in names) for names in target)
    note = ", ".join(filter(None, (theirs.note, f"laid out as golden's `{ours.text}`")))
    return replace(test, array=reshape(array, shape), shape=shape, spread=theirs._replace(note=note))


def _flat(axes: _Axes) -> list[str]:
    return [name for names in axes for name in names]


def _replaced(axes: _Axes, name: str, names: tuple[str, ...]) -> _Axes:
    return [tuple(new for old in axis for new in (names if old == name else (old,))) for axis in axes]


def _with_shared_names(golden: _Axes, test: _Axes, shapes: tuple[Shape, Shape]) -> tuple[_Axes, _Axes]:
    sides = [golden, test]
    for side in range(2):
        own, other = _flat(sides[side]), _flat(sides[1 - side])
        if TOKENS in own and TOKENS not in other and SEQUENCE in other and SEQUENCE not in own:
            has_samples = BATCH in other and BATCH not in own
            sides[side] = _replaced(sides[side], TOKENS, (BATCH,) * has_samples + (SEQUENCE,))
    lone = [[name for name in _flat(sides[at]) if name not in _flat(sides[1 - at])] for at in range(2)]
    if len(lone[0]) != len(lone[1]):  # such as a batch of one
        for side, shape in enumerate(shapes):
            for names, length in zip(sides[side], shape, strict=True):
                if length == 1 and len(names) == 1 and names[0] in lone[side]:
                    sides[side] = _replaced(sides[side], names[0], ())
                    lone[side].remove(names[0])
    # Two words for one axis, such as `h` and `hidden`. Several must stand in the same places.
    places = [[_flat(axes).index(name) for name in names] for axes, names in zip(sides, lone, strict=True)]
    if places[0] != places[1] and not len(lone[0]) == len(lone[1]) == 1:
        raise DumpError(f"only one of them has {' and '.join(lone[0] + lone[1])}")
    for ours, theirs in zip(*lone, strict=True):
        sides[1] = _replaced(sides[1], theirs, (ours,))
    # The lengths of names that both runs fuse alike are neither known nor needed.
    for _, second in set.intersection(*({it for names in axes for it in pairwise(names)} for axes in sides)):
        sides = [_replaced(axes, second, ()) for axes in sides]
    return sides[0], sides[1]


def _lengths(test: _Axes, golden: _Axes, shapes: tuple[Shape, Shape]) -> dict[str, int]:
    """Of each name in the test's tensor. Golden's shape tells how a fused axis splits."""
    hints = {names[0]: length for names, length in zip(golden, shapes[0], strict=True) if len(names) == 1}
    lengths: dict[str, int] = {}
    for names, length in zip(test, shapes[1], strict=True):
        if not names:
            continue
        last = next((name for name in names if name not in hints), names[0])
        if any(name not in hints for name in names if name != last):
            raise DumpError(f"no shape tells the lengths within ({'*'.join(names)})")
        lengths |= {name: hints[name] for name in names if name != last}
        others = math.prod(hints[name] for name in names if name != last)
        if length % others if others else length:
            raise DumpError(f"({'*'.join(names)}) has length {length}, which is no multiple of {others}")
        lengths[last] = length // others if others else hints.get(last, 0)
    return lengths
