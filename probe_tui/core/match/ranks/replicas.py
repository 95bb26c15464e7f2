"""Tells ranks that hold the same tensor from ranks that hold partial results."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array

CHUNK = 1 << 14
_PROJECTIONS = 8
_SAME = 1e-5  # relative; partial results of one sum are never this close
_TOO_MANY_FOR_CHANCE = 16


def sketch(chunks: Iterable[Array]) -> Array:
    """A few random projections. Two sketches lie about as far apart as their tensors."""
    total = np.zeros(_PROJECTIONS)
    with np.errstate(all="ignore"):
        for number, chunk in enumerate(chunks):
            values = widen(chunk.reshape(-1))
            values = np.nan_to_num(values.real + values.imag, posinf=0, neginf=0)
            total += np.roll(_directions()[:, : values.size] @ values, number)
    return total


def without_replicas(sketches: list[Array], size: int) -> list[int]:
    """The first rank of each set that holds the same tensor, which has `size` elements."""
    copies: dict[int, int] = {}  # by first rank
    with np.errstate(all="ignore"):
        for rank, own in enumerate(sketches):
            reach = _SAME * np.linalg.norm(own)
            first = next((other for other in copies if np.linalg.norm(sketches[other] - own) <= reach), rank)
            copies[first] = copies.get(first, 0) + 1
    # A few counts or losses can be equal by chance, but hardly on every rank alike.
    is_sure = size >= _TOO_MANY_FOR_CHANCE or len(set(copies.values())) == 1
    return list(copies) if is_sure else list(range(len(sketches)))


@cache
def _directions() -> Array:
    return np.random.default_rng(0).normal(size=(_PROJECTIONS, CHUNK))
