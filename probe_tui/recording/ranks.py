"""Which process of a distributed run this is."""

import os
import sys


def rank_and_count() -> tuple[int, int]:
    group = sys.modules.get("torch.distributed")  # a run that has not imported it has no process group
    if group is not None and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    rank, count = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    # torchrun has set these before the process group exists.
    return (int(rank), int(count)) if rank.isdecimal() and count.isdecimal() else (0, 1)
