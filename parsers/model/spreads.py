"""What a dump declares about a tensor's named axes, and about the part of it that one rank holds."""

from typing import NamedTuple

TOKENS, BATCH, SEQUENCE = "t", "b", "s"  # the names of axes that have a meaning


class Share(NamedTuple):
    """One rank's share of a tensor that a group of ranks holds together."""

    group: str
    rank: int
    size: int
    axis: int = 0
    is_partial: bool = False  # the shares are added, and not joined
    is_zigzag: bool = False  # of 2N chunks, rank r holds r and 2N-1-r
    sequences: tuple[int, ...] = ()  # the whole lengths of those packed along the axis. Each is cut by itself


class Spread(NamedTuple):
    text: str  # in the dump's own words
    axes: tuple[tuple[str, ...], ...]  # the names in each: several if it is fused, none if it is squeezed
    shares: tuple[Share, ...] = ()  # the cut that was made first comes first
    is_replicated: bool = False  # it says that the ranks with the same shares hold the same values
    data_rank: int | None = None  # set if the ranks with the same shares work on different batches
    note: str = ""  # set once the ranks are put together
