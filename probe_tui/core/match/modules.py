"""Pairs the traces of two tools, which have only the model's modules in common."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probe_tui.core.match.by_name import pair_equal_keys
from probe_tui.core.match.module_shapes import fit_shapes
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.traces import excuse_other_masks, in_rows
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, Calls
from probe_tui.parsers.model.coded import Coded, shared_codes, take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import FirstLineNotice
from probe_tui.parsers.model.slots import Role

_LAYER_NUMBER = re.compile(r"\d+")
_MOST_WRAPPERS = 2  # as in `module.model.layers.0`

_Paths = list[str | None]  # by call; None for one that is no module's forward call


def pair_modules(golden: Block, test: Block, renames: Renames) -> Pairing:
    renamed = [path and renames.rename(path) for path in module_paths(test.calls)]
    paths = from_one_root(module_paths(golden.calls), renamed)
    codes = shared_codes(*(Coded.of(side, None) for side in paths))
    partner = np.where([path is not None for path in paths[0]], pair_equal_keys(*codes), -1)
    pairing = fit_shapes(_with_first_tensors(in_rows(golden, test, partner)))
    excuse_other_masks(pairing)
    return _with_absences(pairing, paths)


def module_paths(calls: Calls) -> _Paths:
    is_module = calls.have(MODULE) & (calls.forward < 0)
    return [path if it else None for path, it in zip(calls.module.tolist(), is_module, strict=True)]


def from_one_root(golden: _Paths, test: _Paths) -> tuple[_Paths, _Paths]:
    """One tool may have been given the whole model, and the other the model inside its head or wrapper."""

    def inside(paths: _Paths, root: str) -> _Paths:
        """The root itself gets the empty path, which the model around it must then give up."""
        return [f"{path}.".removeprefix(root)[:-1] if path else None for path in paths]

    def roots(paths: _Paths) -> Iterator[str]:
        for depth in range(1, _MOST_WRAPPERS + 1):
            parts = (path.split(".") for path in paths if path)
            yield from dict.fromkeys(".".join(it[:depth]) + "." for it in parts if len(it) > depth)

    def shared(sides: tuple[_Paths, _Paths]) -> int:
        return len((set(sides[0]) & set(sides[1])) - {None, ""})

    if 2 * shared((golden, test)) >= min(len(set(side) - {None, ""}) for side in (golden, test)):
        return golden, test
    ways = [(inside(golden, root), test) for root in roots(golden)]
    ways += [(golden, inside(test, root)) for root in roots(test)]
    return max([(golden, test), *ways], key=shared)


def _with_first_tensors(pairing: Pairing) -> Pairing:
    """One tool's `input.0` can be the other's `kwargs.hidden_states`, and `output.0` its `output.logits`."""
    pairs = pairing.pairs.copy()
    for role, key in ((Role.INPUT, "input.0"), (Role.OUTPUT, "output.0")):
        firsts = []
        for slots in (pairing.golden, pairing.test):
            rows = np.flatnonzero((slots.role == role) & slots.shape.map(lambda shape: bool(shape)))
            rows = rows[np.unique(pairs.call[rows], return_index=True)[1]]
            firsts.append(dict(zip(pairs.call[rows].tolist(), rows.tolist(), strict=True)))
        for call in firsts[0].keys() & firsts[1].keys():
            ours, theirs = firsts[0][call], firsts[1][call]
            golden, test = pairing.golden[ours], pairing.test[theirs]
            is_alike = (golden.shape or ())[-1:] == (test.shape or ())[-1:]
            if pairs.test[ours] < 0 > pairs.golden[theirs] and key in (golden.key, test.key) and is_alike:
                pairs.test[ours], pairs.test[theirs] = pairs.test[theirs], -1
    return replace(pairing, pairs=pairs.without_empty())


def _with_absences(pairing: Pairing, paths: tuple[_Paths, _Paths]) -> Pairing:
    """Each tool shows other tensors. A missing one fails only if little pairs, or if a trace breaks off."""
    pairs, calls = pairing.pairs.copy(), pairing.calls
    is_paired = (pairs.golden >= 0) & (pairs.test >= 0)
    # Tools write flags in their own ways. One that matters shows in the results.
    pairs.excused |= ~is_paired | pairing.golden.scalar.is_set | pairing.test.scalar.is_set
    is_output = (pairing.role == Role.OUTPUT) & (pairs.call >= 0)
    is_compared = np.zeros(len(calls.golden), bool)
    is_compared[pairs.call[is_output & ~pairs.excused]] = True
    is_outer = np.zeros(len(calls.golden), bool)
    is_outer[calls.parent[calls.parent >= 0]] = True
    is_late = np.arange(len(is_compared)) > np.flatnonzero(is_compared).max(initial=-1)

    by_call = [
        take(np.array(side, object), own, None).tolist() for side, own in zip(paths, calls[:2], strict=True)
    ]
    results = [
        is_output & (own >= 0) & take(np.array([path is not None for path in side]), pairs.call, False)
        for own, side in zip((pairs.golden, pairs.test), by_call, strict=True)
    ]
    is_little = 2 * is_compared.sum() < min(len(np.unique(pairs.call[rows])) or 1 for rows in results)
    notices = list(pairing.notices)
    for side, shown, other in zip(by_call, results, ("the test", "golden"), strict=True):
        lone: Array = shown & ~is_paired
        if is_little:
            pairs.excused[lone], pairs.note[lone] = False, f"most modules have no partner in {other}"
            continue
        templates = [path and _LAYER_NUMBER.sub("0", path) for path in side]
        seen = {template for template, it in zip(templates, is_compared, strict=True) if it}
        # The other tool shows this module in earlier layers, so it would have shown it here.
        is_lost = lone & (is_late & np.array([template in seen for template in templates]))[pairs.call]
        pairs.excused[is_lost], pairs.note[is_lost] = False, f"{other} stops before this module"
        if len(unseen := np.flatnonzero(lone & (is_late & ~is_outer)[pairs.call])):
            first = side[pairs.call[unseen[0]]] or "the model's result"
            notices.append(FirstLineNotice(f"{other} shows nothing from {first} on"))
    return replace(pairing, pairs=pairs, notices=notices)
