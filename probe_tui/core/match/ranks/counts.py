"""Which rank counts can be put together."""

from collections.abc import Sequence


def counts_can_join(golden: Sequence[int | None], test: Sequence[int | None]) -> bool:
    """Whether two sorted lists of ranks look like different degrees of parallelism, not like a gap."""
    if not all(ranks == [None] or ranks == list(range(len(ranks))) for ranks in (golden, test)):
        return False
    few, many = sorted((len(golden), len(test)))
    return 0 < few < many and many % few == 0
