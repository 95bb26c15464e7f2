"""Finds the passes and layers in one rank's tensors, which the log marks only in part."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from probe_tui.parsers.layouts.rtp_llm.printout import Printout

_LAYER_IN_NAME = re.compile(r"(?<![a-z])layers?[_. ]?([0-9]{1,9})", re.IGNORECASE)


class Named(NamedTuple):
    printout: Printout
    name: str  # unique within the pass
    layer: int | None


def split_passes(printouts: list[Printout]) -> Iterator[list[Named]]:
    layers = [_stated_layer(printout) for printout in printouts]
    names = [printout.name for printout in printouts]
    for start, stop in pairwise([0, *_pass_starts(names, layers), len(names)]):
        seen: Counter[str] = Counter()
        named = []
        inferred = _fill_layers(names[start:stop], layers[start:stop])
        for printout, layer in zip(printouts[start:stop], inferred, strict=True):
            name = printout.name
            if layer is not None and (printout.layer is not None or not _LAYER_IN_NAME.search(name)):
                name = f"layer_{layer}.{name}"
            seen[name] += 1
            named.append(Named(printout, name if seen[name] == 1 else f"{name} #{seen[name]}", layer))
        yield named


def _stated_layer(printout: Printout) -> int | None:
    if printout.layer is not None:
        return printout.layer if printout.layer >= 0 else None
    found = _LAYER_IN_NAME.search(printout.name)
    return int(found[1]) if found else None


def _pass_starts(names: list[str], layers: list[int | None]) -> Iterator[int]:
    stated = [(index, layer) for index, layer in enumerate(layers) if layer is not None]
    if len({layer for _, layer in stated}) < 2:
        first = (names[0], layers[0])
        yield from (i for i in range(1, len(names)) if (names[i], layers[i]) == first)
        return
    # The first name may recur in every layer, so only a falling layer number shows a new pass.
    opening = set(names[: stated[0][0]])
    for (before, earlier), (after, later) in pairwise(stated):
        if later < earlier:
            yield _first_of(opening, names, before + 1, after)


def _fill_layers(names: list[str], layers: list[int | None]) -> list[int | None]:
    """Between two layers, the later one starts with the first name that also opened the pass."""
    stated = [index for index, layer in enumerate(layers) if layer is not None]
    if not stated:
        return _count_repeats(names)
    opening = set(names[: stated[0]])
    filled = [layers[stated[0]]] * stated[0]
    for before, after in pairwise(stated):
        turn = _first_of(opening, names, before + 1, after)
        filled += [layers[before]] * (turn - before) + [layers[after]] * (after - turn)
    return filled + [layers[stated[-1]]] * (len(names) - stated[-1])


def _count_repeats(names: list[str]) -> list[int | None]:
    """Where no name tells its layer, the nth print of a repeated name is taken for layer n."""
    totals = Counter(names)
    seen: Counter[str] = Counter()
    layers: list[int | None] = []
    for name in names:
        layers.append(seen[name] if totals[name] > 1 else None)
        seen[name] += 1
    return layers


def _first_of(wanted: set[str], names: list[str], start: int, stop: int) -> int:
    return next((index for index in range(start, stop) if names[index] in wanted), stop)
