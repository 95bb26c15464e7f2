"""The ways in which ranks can hold one tensor, and the view that puts it together again."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from probe_tui.core.views import operations as views
from probe_tui.parsers.model.lazy import ArrayRef, PrintedArray


class Placement(NamedTuple):
    name: str  # replica, sum, mean, norm or shard
    axis: int = 0
    groups: int = 1  # a fused shard holds a slice of each of several tensors, such as q, k and v
    passes: int = 1  # a mean is over the ranks, and adds up so many micro-batches of each
    queries: int = 1  # of three fused parts, the first is this many times as long as each other

    def describe(self, ranks: int) -> str:
        if self.queries > 1:
            return (
                f"taken as {ranks} shards along axis {self.axis}, each with q, k and v as {self.queries}:1:1"
            )
        if self.name == "shard":
            fused = f", each with {self.groups} fused parts" * (self.groups > 1)
            return f"taken as {ranks} shards along axis {self.axis}{fused}"
        return f"taken as the {self.name} of {ranks} partial results"


REPLICA, SUM, MEAN, NORM = map(Placement, ("replica", "sum", "mean", "norm"))


def put_together(parts: Sequence[ArrayRef], placement: Placement, ranks: int) -> ArrayRef:
    """`ranks` may exceed the parts for printed shards, whose other cells are then unknown."""
    if ranks == 1 or placement == REPLICA:
        return parts[0]
    if placement == NORM:
        return reduce(lambda total, part: views.compute([total, part], np.hypot), parts)
    if placement.name != "shard":
        return views.add(parts, 1 if placement == SUM else max(1, len(parts) // placement.passes))
    if placement.queries > 1:
        return views.join_unequal(parts, placement.axis, (placement.queries, 1, 1))
    if first := parts[0].printed:
        silent = PrintedArray(first.shape, first.places[:0], first.values[:0])
        parts = [*parts, *[silent] * (ranks - len(parts))]
    return views.join(parts, placement.axis, placement.groups)
