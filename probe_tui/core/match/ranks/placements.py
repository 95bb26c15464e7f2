"""The ways in which ranks can hold one tensor, and the view that puts it together again."""

from collections.abc import Sequence
from typing import NamedTuple

from probe_tui.core.views import operations as views
from probe_tui.parsers.model.lazy import ArrayRef, PrintedArray


class Placement(NamedTuple):
    name: str  # replica, sum, mean or shard
    axis: int = 0
    groups: int = 1  # a fused shard holds a slice of each of several tensors, such as q, k and v

    def describe(self, ranks: int) -> str:
        if self.name == "shard":
            fused = f", each with {self.groups} fused parts" * (self.groups > 1)
            return f"taken as {ranks} shards along axis {self.axis}{fused}"
        return f"taken as the {self.name} of {ranks} ranks' partial results"


REPLICA, SUM, MEAN = Placement("replica"), Placement("sum"), Placement("mean")


def put_together(parts: Sequence[ArrayRef], placement: Placement, ranks: int) -> ArrayRef:
    """`ranks` may exceed the parts for printed shards, whose other cells are then unknown."""
    if ranks == 1 or placement == REPLICA:
        return parts[0]
    if placement.name != "shard":
        return views.add(parts, len(parts) if placement == MEAN else 1)
    if first := parts[0].printed:
        silent = PrintedArray(first.shape, first.places[:0], first.values[:0])
        parts = [*parts, *[silent] * (ranks - len(parts))]
    return views.join(parts, placement.axis, placement.groups)
