"""The ways in which one shape can hold the elements of another."""

from functools import lru_cache
from itertools import permutations

from probe_tui.core.views.base import axis_borders
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.view_steps import Permute, Reshape, Steps

_MOST_AXES = 5  # which have 120 orders


def regroups(first: Shape, second: Shape) -> bool:
    """Whether merging neighbouring axes turns one into the other, as [2, 5, 32] into [10, 32].

    [24, 96] and [96, 24] do not: a matrix that was reshaped instead of transposed is a bug.
    """
    ours, theirs = axis_borders(first), axis_borders(second)
    return max(ours) == max(theirs) and (ours <= theirs or theirs <= ours)


@lru_cache(maxsize=4096)
def layouts(golden: Shape, test: Shape) -> tuple[Steps, ...]:
    """The steps that bring the test's elements into golden's order, the plainest first."""
    found: dict[object, Steps] = {}
    if regroups(golden, test):
        found[_order(test, tuple(range(len(test))))] = ()
    for axes in sorted(_orders(test), key=lambda axes: _permuted(test, axes) != golden):
        if regroups(golden, _permuted(test, axes)):
            found.setdefault(_order(test, axes), (Permute(axes),))
    if _long_axes(golden) > _long_axes(test):  # the test has merged axes that golden has in another order
        unmoved = _order(golden, tuple(range(len(golden))))
        for axes in _orders(golden):
            if _order(golden, axes) != unmoved and regroups(test, split := _permuted(golden, axes)):
                back = tuple(map(axes.index, range(len(axes))))
                found.setdefault(("split", _order(golden, axes)), (Reshape(split), Permute(back)))
    return tuple(found.values())


def _orders(shape: Shape) -> list[tuple[int, ...]]:
    return list(permutations(range(len(shape)))) if len(shape) <= _MOST_AXES else []


def _permuted(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _order(shape: Shape, axes: tuple[int, ...]) -> tuple[int, ...]:
    """Moving an axis of length 1 moves no element."""
    return tuple(axis for axis in axes if shape[axis] > 1)


def _long_axes(shape: Shape) -> int:
    return sum(length > 1 for length in shape)
