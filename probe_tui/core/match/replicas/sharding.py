"""Tells replicas from shards, by how the ranks hold each weight at the run's first step."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from probe_tui.core.match.replicas.likeness import Groups, Holders, Likeness, find_likeness
from probe_tui.core.match.replicas.weights import is_optimizer_state

# Each rank averages its own batches.
_RUNNING = re.compile(r"(?:running_(?:mean|var)|moving_(?:mean|variance)|num_batches_tracked)(?:/value|:0)?$")
# Ranks with one seed start with equal experts, and upcycled experts stay alike.
_EXPERT = re.compile(r"expert", re.IGNORECASE)

_Twins = dict[int, tuple[int, ...]]


class Sharding(NamedTuple):
    """How the ranks hold one weight."""

    replicas: Groups  # the ranks of each must agree
    guesses: Groups  # these start equal, but so might shards


def is_running_statistic(name: str) -> bool:
    return _RUNNING.search(name) is not None


def find_shardings(weights: Mapping[str, Holders]) -> dict[str, Sharding]:
    # The shards of a matrix share the sizes of its rows or columns, so their second moments look alike.
    found = {
        name: find_likeness(holders, allows_drift=not (_EXPERT.search(name) or is_optimizer_state(name)))
        for name, holders in weights.items()
        if not is_running_statistic(name)
    }
    telling = {
        name: _with_outliers(likeness.groups)
        for name, likeness in found.items()
        if likeness.is_telling and not _EXPERT.search(name)
    }
    telling |= {name: [sorted(weights[name])] for name in found if _is_declared_replica(weights[name])}
    twins = _data_parallel_twins(telling.values() or [likeness.groups for likeness in found.values()])
    return {
        name: Sharding(telling[name], []) if name in telling else _doubtful(name, likeness, twins)
        for name, likeness in found.items()
    }


def _is_declared_replica(holders: Holders) -> bool:
    spreads = [slot.spread for slot in holders.values()]
    return all(it and it.is_replicated and not it.shares and it.data_rank is None for it in spreads)


def _doubtful(name: str, likeness: Likeness, twins: _Twins) -> Sharding:
    """For a weight whose equal values do not prove that it is replicated."""
    groups = likeness.groups
    if _EXPERT.search(name):
        # Where some ranks have other experts, those that have the same are copies.
        is_known = likeness.is_telling and len(groups) > 1
        return Sharding(groups if is_known else [[rank] for group in groups for rank in group], groups)
    if len({twins.get(rank, rank) for group in groups for rank in group}) == 1:
        return Sharding(_with_outliers(groups), [])
    replicas: defaultdict[object, list[int]] = defaultdict(list)
    for group in groups:
        for rank in group:
            replicas[group[0], twins.get(rank, rank)].append(rank)
    return Sharding(list(replicas.values()), groups)


def _with_outliers(groups: Groups) -> Groups:
    """Every shard has as many copies as the others. So ranks that stand against a majority are wrong."""
    ranks = sorted(rank for group in groups for rank in group)
    return [ranks] if 2 * max(map(len, groups)) > len(ranks) else groups


def _data_parallel_twins(groupings: Iterable[Groups]) -> _Twins:
    """A label for each rank, which it shares with those that hold a copy of all its telling weights."""
    labels: defaultdict[int, list[int]] = defaultdict(list)
    for groups in groupings:
        for group in groups:
            for rank in group:
                labels[rank].append(group[0])
    return {rank: tuple(firsts) for rank, firsts in labels.items()}
