"""A running maximum that starts again with each group."""

import numpy as np

from probe_tui.parsers.model.lazy import Array


def largest_before(values: Array, groups: Array) -> Array:
    """For each value, the largest of those before it in its group. Groups must come in order."""
    # The bits of a float32 sort as it does, and leave room for the group's number above them.
    offset = groups.astype(np.int64) << 32
    running = np.maximum.accumulate(offset + values.astype(np.float32).view(np.uint32))
    before = np.maximum(np.concatenate([[0], running])[:-1] - offset, 0)
    largest: Array = before.astype(np.uint32).view(np.float32)
    return largest
