"""Infers where steps begin, which no line says."""

from collections import Counter
from statistics import median_low

from probe_tui.parsers.layouts.paddle.sites import OpKind, Site

_OPENING_OPS = 3  # one op recurs in every layer; three of the same sizes seldom do


def is_static(sites: list[Site]) -> bool:
    """A static graph names every output; eager mode, only parameters and optimizer state."""
    computed = [site for site in set(sites) if site.kind in (OpKind.FORWARD, OpKind.BACKWARD)]
    if all(site.tensor for site in computed):
        return bool(computed)
    counts = Counter(sites)
    return sum(counts[site] if site.tensor else -counts[site] for site in computed) > 0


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


def eager_starts(sites: list[Site]) -> list[int]:
    """A step is one forward and backward pass, with or without an update.

    Recomputation and gradient clipping also put forward ops after backward ones. So a pass is known
    by its turn: the same loss op, followed by the same first backward op.
    """
    forward, backward = OpKind.FORWARD, OpKind.BACKWARD
    starts = [0]
    first_turn = previous = None
    closed = 0  # just past the last backward, unscaling or optimizer line
    opening = next((site.op for site in sites if site.kind is forward), "")
    for index, site in enumerate(sites):
        kind = site.kind
        if kind < forward:
            continue
        if kind is backward and previous is not None and previous.kind is forward:
            turn = (previous.op, previous.is_scalar, site.op)
            if first_turn is None:
                first_turn = turn
            elif turn == first_turn:
                starts.append(_find_opening(sites, closed, index, opening) or closed)
        if kind is not forward:
            closed = index + 1
        previous = site
    if first_turn is None:
        return _inference_starts(sites)
    unfinished = _find_opening(sites, closed, len(sites), opening)
    return [*starts, unfinished] if unfinished else starts


def _find_opening(sites: list[Site], start: int, stop: int, opening: str) -> int | None:
    """Where the log's first op recurs, with the casts and constants that prepare its inputs."""
    found = next((index for index in range(start, stop) if sites[index].op == opening), None)
    return None if found is None else _before_preparations(sites, found, start)


def _before_preparations(sites: list[Site], index: int, floor: int) -> int:
    while index > floor and sites[index - 1].kind < OpKind.FORWARD and sites[index - 1].op != "cast_grad":
        index -= 1
    return index


def _inference_starts(sites: list[Site]) -> list[int]:
    """Without a backward pass, a step begins wherever the log's first few ops recur."""
    places = [index for index, site in enumerate(sites) if site.kind >= OpKind.FORWARD]
    tokens = [(sites[index].op, sites[index].shape) for index in places]
    opening = tokens[:_OPENING_OPS]
    starts, allowed = [0], _OPENING_OPS
    if len(set(opening)) > 1:
        for at, token in enumerate(tokens):
            if at >= allowed and token == opening[0] and tokens[at : at + _OPENING_OPS] == opening:
                starts.append(_before_preparations(sites, places[at], 0))
                allowed = at + _OPENING_OPS
    return starts
