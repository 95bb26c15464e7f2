"""Which ranks hold copies of one tensor, from a few of its elements or from its statistics."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.dtypes import is_float, is_integer, widen
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Slot

Holders = Mapping[int, Slot]  # one weight, by rank
Groups = list[list[int]]  # of ranks

_SAMPLE = 512  # elements
_VARIED = 8  # distinct values. With fewer, as in a bias of zeros, two shards can be equal
_ENOUGH = 32  # elements, which do not resemble others by chance
_NEAR = 0.25  # the distance of two copies over their spread. Unrelated tensors have 1.4


class Likeness(NamedTuple):
    groups: Groups
    is_telling: bool  # its values vary so much that ranks which share them hold one tensor


def equal_groups(holders: Holders) -> Groups:
    """The ranks that look exactly alike. Arrays are read only where the dump has no figures."""
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    for rank, slot in holders.items():
        sample = None if slot.stats or slot.checksum else _sample(slot)
        figures = None if slot.stats is None else np.array(slot.stats).tobytes()  # NaN equals NaN
        groups[slot.shape, slot.checksum, figures, None if sample is None else sample.tobytes()].append(rank)
    return list(groups.values())


def find_likeness(holders: Holders, allows_drift: bool) -> Likeness:
    """Copies agree in most elements. With `allows_drift`, those that are near each other are copies too."""
    samples = {rank: sample for rank, slot in holders.items() if (sample := _sample(slot)) is not None}
    if len(samples) < len(holders):
        equal = equal_groups(holders)
        return Likeness(equal, _has_telling_figures(holders[max(equal, key=len)[0]]))
    groups: Groups = []
    for shape in dict.fromkeys(slot.shape for slot in holders.values()):
        left = [rank for rank, slot in holders.items() if slot.shape == shape]
        stacked = np.array([samples[rank] for rank in left])
        while left:
            is_copy = _are_copies(stacked[0], stacked, allows_drift)
            groups.append([rank for rank, copy in zip(left, is_copy, strict=True) if copy])
            left, stacked = [rank for rank in left if rank not in groups[-1]], stacked[~is_copy]
    return Likeness(groups, len(np.unique(samples[max(groups, key=len)[0]])) >= _VARIED)


def _are_copies(first: Array, others: Array, allows_drift: bool) -> Array:
    values, counts = np.unique(first, return_counts=True)
    is_equal = (others == first) | np.isnan(others) & np.isnan(first)
    if len(values) < _VARIED:
        # Only nearly constant, and so nearly equal, tensors pass. Two shards of ±1 agree in half.
        nearly: Array = (~is_equal).sum(axis=1) <= len(first) // _ENOUGH
        return nearly
    # Shards share their most common value, such as the zero of a sparse tensor.
    usual = values[counts.argmax()]
    counted = (first != usual) | (others != usual)
    copies: Array = 2 * (is_equal & counted).sum(axis=1) > counted.sum(axis=1)
    if allows_drift and len(first) >= _ENOUGH:
        with np.errstate(all="ignore"):
            copies |= np.linalg.norm(others - first, axis=1) < _NEAR * np.linalg.norm(first - first.mean())
    return copies


def _has_telling_figures(slot: Slot) -> bool:
    """A vector's do not tell: after one step of Adam, every shard of a bias holds only ±lr."""
    stats, shape = slot.stats, slot.shape or ()
    if stats is None or len(shape) < 2 or math.prod(shape) < _VARIED:
        return False
    return stats.min < stats.max or (math.isnan(stats.min) and stats.norm > 0 and stats.norm**2 % 1 > 0)


def _sample(slot: Slot) -> Array | None:
    if (
        slot.array is not None
        and slot.array.printed is None
        and (is_float(slot.dtype) or is_integer(slot.dtype))
    ):
        with unless_unreadable():
            array = slot.array.resolve()
            if array.shape == slot.shape:
                return widen(array.pick(_places(array.size)))
    return None


@lru_cache(maxsize=64)
def _places(size: int) -> Array:
    if size <= _SAMPLE:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, _SAMPLE, replace=False, shuffle=False))
