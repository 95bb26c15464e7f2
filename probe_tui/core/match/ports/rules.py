"""The lines of a mapping file that have a view: makes their pairs, and writes such lines for those found."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from probe_tui.core.match.names import as_replacement, name_rule
from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.tensors import Side, Tensor
from probe_tui.parsers.mappings import ViewRule
from probe_tui.parsers.model.view_steps import SideView, view_text


class UnfitRule(NamedTuple):
    notice: str
    tensor: Tensor | None  # golden's, which then has no partner


def pair_by_rules(rules: Sequence[ViewRule], matches: Matches) -> list[UnfitRule]:
    golden, test = matches.golden, matches.test
    known = [_slots_by_name(side) for side in (golden, test)]
    unfit = []
    for rule in rules:
        for slot, name in _matching(rule, test):
            target = rule.pattern.replace(name, rule.replacement)
            parts = []
            for side, slots, first, view in zip(
                (golden, test), known, (target, name), rule.views, strict=True
            ):
                names = [first] + [rule.pattern.replace(name, view.added)] * bool(view.added)
                parts.append(Part(side, tuple(slots.get(one, -1) for one in names), view.steps))
            ours, theirs = parts
            if -1 in ours.slots:
                unfit.append(UnfitRule(f"{rule.where}: golden has no tensor {target}", None))
            elif not (ours.fits() and theirs.fits()) or ours.size != theirs.size:
                shapes = list(ours.tensor.shape), list(test.tensor_of[slot].shape)
                notice = "{}: its rearrangement does not fit golden's {} and the test's {}".format(
                    rule.where, *shapes
                )
                unfit.append(UnfitRule(notice, ours.tensor))
            elif matches.is_open(ours):
                matches.pair(ours, theirs, Ground.MAP, is_certain=True)
    return unfit


def _slots_by_name(side: Side) -> dict[str, int]:
    return {name: slot for slot in side.tensor_of for name in (side.slots[slot].name, side.names[slot])}


def _matching(rule: ViewRule, side: Side) -> Iterator[tuple[int, str]]:
    """A name matches with its file or without."""
    for slot in side.tensor_of:
        names = dict.fromkeys((side.names[slot], side.slots[slot].name))
        if (name := next(filter(rule.pattern.is_in, names), None)) is not None:
            yield slot, name


def write_rules(matches: Matches) -> dict[Match, str]:
    """One line serves all layers, if it holds in each."""
    lines = {match: _line(match, in_any_layer=False) for match in matches}
    families: defaultdict[str, list[Match]] = defaultdict(list)
    for match in lines:
        numbers = {
            part.side.layers[slot].number for part in (match.golden, match.test) for slot in part.slots
        }
        if len(numbers) == 1 and None not in numbers:
            families[_line(match, in_any_layer=True)].append(match)
    for line, family in families.items():
        if len(family) == len(matches.test.slot_in_layer[family[0].test.layer.template]):
            lines |= dict.fromkeys(family, line)
    return lines


def _line(match: Match, in_any_layer: bool) -> str:
    ours, theirs = (
        [(part.side.name_templates if in_any_layer else part.side.names)[slot] for slot in part.slots]
        for part in (match.golden, match.test)
    )
    views = (
        SideView(part.steps, as_replacement(names[1]) if part.is_sum else "")
        for part, names in ((match.golden, ours), (match.test, theirs))
    )
    return f"{name_rule(theirs[0], ours[0])} | {view_text(*views)}"
