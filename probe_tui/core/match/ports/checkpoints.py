"""Checks the layouts of two checkpoints, where no result shows a wrong one."""

import re
from collections import Counter, defaultdict

from probe_tui.core.match.names import FIRST_OF_A_MODEL, LAYER_MARK, NUMBER, may_be_tied, names_buffer
from probe_tui.core.match.ports.layouts import layouts
from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.tensors import Side, Tensor
from probe_tui.parsers.files import natural_key
from probe_tui.parsers.model.view_steps import TRANSPOSE, Permute

_HAS_MODULE = re.compile(r"[./].+[./]")
_OTHER_LAYOUT = "it has golden's name, but another layout"
_UNPROVEN = "it is transposed, and no other matrix's shape shows that this is intended"


def prefer_names(named: dict[int, int], matches: Matches, accepts_layouts: bool) -> None:
    """A weight is loaded by its name, so its name prevails over its values. `named` maps slots to slots."""
    golden, test = matches.golden, matches.test
    lone = (golden.names[slot] for slot in golden.tensor_of.keys() - named.keys())
    is_same_model = all(names_buffer(name) or may_be_tied(name) for name in lone)
    for ours, theirs in (_by_ending(golden, test) | named).items():
        if ours not in golden.tensor_of or theirs not in test.tensor_of:
            continue
        first, second = Part(golden, (ours,)), Part(test, (theirs,))
        layers = (part.side.slot_in_layer[part.layer.template] for part in (first, second))
        options = [second.then(steps) for steps in layouts(first.shape, second.shape)]
        old = [*matches.of(first.tensor), *matches.of(second.tensor)]
        # Modules in a Sequential are numbered anew when one without weights is dropped.
        if (
            next(layers).keys() != next(layers).keys()
            or not options
            or any(m.ground == Ground.MAP for m in old)
        ):
            continue
        found = [match for match in old if (match.golden, match.test.slots) == (first, second.slots)]
        for match in dict.fromkeys(old):
            matches.remove(match)
        match = matches.pair(
            first, found[0].test if found else options[0], Ground.VALUE if found else Ground.NAME, True
        )
        if is_same_model and not accepts_layouts and (match.test.steps or first.shape != second.shape):
            match.fault = _OTHER_LAYOUT


def _by_ending(golden: Side, test: Side) -> dict[int, int]:
    """Slots of one shape whose names agree from the layer's number on, if no other name ends so."""
    endings: list[dict[tuple[str, int], int]] = []
    for side in (golden, test):
        keys = {
            slot: (it.template.partition(LAYER_MARK)[2], it.number)
            for slot in side.tensor_of
            if (it := side.layers[slot]).number is not None
        }
        counts = Counter(keys.values())
        # A bare `.weight` says nothing of what the weight is.
        endings.append(
            {key: slot for slot, key in keys.items() if counts[key] == 1 and _HAS_MODULE.match(key[0])}
        )
    pairs = ((slot, endings[1][key]) for key, slot in endings[0].items() if key in endings[1])
    return {ours: theirs for ours, theirs in pairs if golden.slots[ours].shape == test.slots[theirs].shape}


def check_stacks(matches: Matches) -> None:
    """Stacked layers or experts must lie in the order of their numbers."""
    stacks: defaultdict[tuple[Tensor, str], list[tuple[Part, Part, Match]]] = defaultdict(list)
    for match in matches:
        for stack, single in ((match.golden, match.test), (match.test, match.golden)):
            if (
                stack.cut
                and stack.cut.stop - stack.cut.start == stack.cut.groups == 1
                and match.ground != Ground.MAP
            ):
                stacks[stack.tensor, NUMBER.sub("", single.name)].append((stack, single, match))
    for members in stacks.values():
        cuts = sorted(stack.cut for stack, _, _ in members if stack.cut)
        members.sort(key=lambda member: natural_key(member[1].name))
        for cut, (stack, single, match) in zip(cuts, members, strict=True):
            if cut != stack.cut:
                moved = stack._replace(
                    steps=tuple(cut if step == stack.cut else step for step in stack.steps)
                )
                golden, test = (moved, single) if stack.side is matches.golden else (single, moved)
                matches.remove(match)
                matches.pair(golden, test, Ground.SIBLINGS, is_certain=True)


def check_square_matrices(matches: Matches, accepts_layouts: bool) -> None:
    """A square matrix loads either way round. The shapes of the others tell which way is meant."""
    matrices = [match for match in matches if _is_matrix(match) and match.ground != Ground.MAP]
    oblong = [match for match in matrices if not _is_square(match)]
    in_layers = [match for match in oblong if match.golden.layer.number is not None]
    ways = {TRANSPOSE in match.test.steps for match in in_layers or oblong}
    for match in filter(_is_square, matrices):
        is_transposed = TRANSPOSE in match.test.steps
        if not ways and is_transposed and not accepts_layouts:
            match.fault = match.fault or _UNPROVEN
        elif ways == {not is_transposed}:
            steps = tuple(step for step in match.test.steps if step != TRANSPOSE) + (TRANSPOSE,) * (
                not is_transposed
            )
            matches.remove(match)
            matches.pair(match.golden, match.test._replace(steps=steps), Ground.SIBLINGS, is_certain=True)


def check_kernels(matches: Matches) -> None:
    """Frameworks order a kernel's axes in many ways, but all have its height before its width."""
    for match in matches:
        shape, step = match.golden.shape, match.test.steps[-1] if match.test.steps else None
        if (
            len(shape) != 4
            or not isinstance(step, Permute)
            or match.test.shape != shape
            or match.ground == Ground.MAP
        ):
            continue
        squares = [at for at in (2, 0) if shape[at] == shape[at + 1]]
        height = min(squares, key=shape.__getitem__, default=None)
        if height is not None and shape[height] > 1 and step.axes[height] > step.axes[height + 1]:
            axes = list(step.axes)
            axes[height : height + 2] = sorted(axes[height : height + 2])
            matches.remove(match)
            test = match.test._replace(steps=(*match.test.steps[:-1], Permute(tuple(axes))))
            matches.pair(match.golden, test, Ground.VALUE, is_certain=True)


def _is_matrix(match: Match) -> bool:
    """An embedding is stored alike everywhere."""
    name = match.golden.name
    is_table = FIRST_OF_A_MODEL.search(name) or may_be_tied(name)
    return (
        len(match.golden.shape) == len(match.test.shape) == 2 and min(match.golden.shape) > 1 and not is_table
    )


def _is_square(match: Match) -> bool:
    return len(set(match.golden.shape)) == 1
