"""The error that signs and distributions reveal, where a dump holds no values."""

import math
from itertools import accumulate

from probe_tui.parsers.model.slots import Distribution


def moved_share(moved: float, elements: float) -> float:
    """The share of elements that changed sides, less what chance explains: one of three is not a third."""
    return max(0.0, moved - 1 - math.sqrt(moved)) / elements if elements else 0.0


def distribution_error(golden: Distribution, test: Distribution, elements: float) -> float:
    """The largest share that crossed one of the bounds which both runs use."""
    below = [dict(zip((b for b, _ in d), accumulate(s for _, s in d), strict=True)) for d in (golden, test)]
    gaps = [abs(below[0][bound] - below[1][bound]) for bound in below[0].keys() & below[1].keys()]
    return moved_share(max(gaps, default=0.0) * elements, elements)
