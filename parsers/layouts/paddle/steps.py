"""Infers where steps begin, which no line says."""

from collections import Counter
from operator import attrgetter
from statistics import median_low

import numpy as np

from probe_tui.parsers.layouts.paddle.sites import OpKind, Site
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array

_OPENING_OPS = 3  # one op recurs in every layer; three of the same sizes seldom do


def is_static(sites: Coded[Site]) -> bool:
    """A static graph names every output; eager mode, only parameters and optimizer state."""

    def vote(site: Site) -> int:
        return (1 if site.tensor else -1) * (site.kind in (OpKind.FORWARD, OpKind.BACKWARD))

    return bool(sites.map(vote, np.int8).sum() > 0)


def static_starts(sites: list[Site]) -> list[int]:
    """Threads shuffle a step's lines, so a step ends when a name comes once too often."""
    labels = [site.label for site in sites]
    totals = Counter(labels)
    whole = median_low(totals[site.label] for site in set(sites) if site.kind >= OpKind.FORWARD)
    # A last step that was cut adds one to the early names. Beside a single whole step, that looks
    # like a name written twice a step, unless the first name is among them.
    first = next(site.label for site in sites if site.kind is not OpKind.CONSTANT)
    begun = whole + (whole > 1 or totals[first] == 2)
    allowance = {label: 1 if total <= begun else -(-total // whole) for label, total in totals.items()}
    starts = [0]
    seen: dict[str, int] = {}
    for index, label in enumerate(labels):
        count = seen.get(label, 0)
        if count == allowance[label]:
            starts.append(index)
            seen, count = {}, 0
        seen[label] = count + 1
    return starts


def eager_starts(sites: Coded[Site]) -> list[int]:
    """A step is one forward and backward pass, with or without an update.

    Recomputation and gradient clipping also put forward ops after backward ones. So a pass is known
    by its turn: the same loss op, followed by the same first backward op.
    """
    kinds = sites.map(attrgetter("kind"), np.int8)
    places = np.flatnonzero(kinds >= OpKind.FORWARD)
    kinds = kinds[places]
    is_forward = kinds == OpKind.FORWARD
    turns = np.flatnonzero(is_forward[:-1] & (kinds[1:] == OpKind.BACKWARD))
    if not len(turns):
        return _inference_starts(sites, places)
    opening = sites[places[is_forward.argmax()]].op
    openings = np.flatnonzero(sites.map(lambda site: site.op == opening))
    # Just past each backward, unscaling or optimizer line.
    closings = np.append(0, places[~is_forward] + 1)

    def start_before(stop: int) -> tuple[int | None, int]:
        """Where the first op recurs, with what prepares its inputs; and where the pass before it closed."""
        closed = int(closings[closings.searchsorted(stop, "right") - 1])
        found = openings[openings.searchsorted(closed) : openings.searchsorted(stop)]
        return _before_preparations(sites, int(found[0]), closed) if len(found) else None, closed

    def describe(turn: int) -> tuple[str, bool, str]:
        loss = sites[places[turn]]
        return loss.op, loss.is_scalar, sites[places[turn + 1]].op

    starts, first_turn = [0], describe(turns[0])
    for turn in turns[1:].tolist():
        if describe(turn) == first_turn:
            opened, closed = start_before(places[turn + 1])
            starts.append(opened or closed)
    unfinished, _ = start_before(len(sites))
    return [*starts, unfinished] if unfinished else starts


def _before_preparations(sites: Coded[Site], index: int, floor: int) -> int:
    while index > floor and sites[index - 1].kind < OpKind.FORWARD and sites[index - 1].op != "cast_grad":
        index -= 1
    return index


def _inference_starts(sites: Coded[Site], places: Array) -> list[int]:
    """Without a backward pass, a step begins wherever the log's first few ops recur."""
    tokens = Coded(sites.codes[places], [(site.op, site.shape) for site in sites.values]).tolist()
    opening = tokens[:_OPENING_OPS]
    starts, allowed = [0], _OPENING_OPS
    if len(set(opening)) > 1:
        for at, token in enumerate(tokens):
            if at >= allowed and token == opening[0] and tokens[at : at + _OPENING_OPS] == opening:
                starts.append(_before_preparations(sites, int(places[at]), 0))
                allowed = at + _OPENING_OPS
    return starts
