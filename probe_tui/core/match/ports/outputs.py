"""The model's outputs. Nothing after them could vouch for them, so they must pair, and with each other."""

import re

from probe_tui.core.match.names import names_output
from probe_tui.core.match.ports.candidates import last_tokens, uncut_parts
from probe_tui.core.match.ports.guesser import Guesser
from probe_tui.core.match.ports.matches import Ground
from probe_tui.core.match.ports.parts import Part, whole_part
from probe_tui.core.match.ports.tensors import RESULT, Side, Tensor

_SIDE_OUTPUT = re.compile(r"pooler|past_key|cache|attentions")
_LAST = 4  # of a set's tensors, among which its output is looked for


def find_outputs(side: Side) -> list[Tensor]:
    """The main one first. In a set, that is the last result, unless a name outside the layers tells."""
    if returned := _returned(side):
        return returned
    results = [
        it for it in side.results() if it.size > 1 and not _SIDE_OUTPUT.search(whole_part(side, it).name)
    ]
    named = [
        it
        for it in results
        if whole_part(side, it).layer.number is None and names_output(whole_part(side, it).name)
    ]
    return named[-1:] + results[-1:]


def pair_main_output(guesser: Guesser) -> None:
    """Before the order is asked, since a fault may have made that lose its way."""
    for output in _main_output(guesser) if not _returned(guesser.test) else ():
        if not guesser.matches.of(output):
            last = [*find_outputs(guesser.test), *reversed(guesser.test.results()[-_LAST:])]
            _pair(
                output,
                [part for tensor in last for part in guesser.open_parts(guesser.test, tensor)],
                guesser,
            )


def pair_returned(guesser: Guesser) -> None:
    """A test that scales its logits after the head has the right ones too, but does not return them."""
    matches, theirs = guesser.matches, _returned(guesser.test)
    for output in _main_output(guesser) if theirs else ():
        found = matches.of(output)
        if any(match.ground == Ground.MAP or match.test.tensor in theirs for match in found):
            continue
        for match in found:
            matches.remove(match)
        options = [
            part for tensor in theirs for part in _with_last_tokens(guesser.test, tensor, guesser.golden)
        ]
        _pair(output, options, guesser)


def pair_what_follows(guesser: Guesser) -> None:
    """In a set, a loss or the chosen tokens come after the output."""
    sides = guesser.golden, guesser.test
    if any(side.block.is_trace or not side.is_ordered or not find_outputs(side) for side in sides):
        return
    ours, theirs = (side.tensors[find_outputs(side)[-1].position + 1 :] for side in sides)
    for tensor in ours:
        if not guesser.matches.of(tensor) and (tensor.size == 1 or not tensor.kind.is_float):
            options = [whole_part(guesser.test, other) for other in theirs if not guesser.matches.of(other)]
            guesser.take_best(guesser.choices([whole_part(guesser.golden, tensor)], options), Ground.ORDER)


def _main_output(guesser: Guesser) -> list[Tensor]:
    is_shown = not (guesser.golden.block.lacks_output or guesser.test.block.lacks_output)
    return find_outputs(guesser.golden)[:1] if is_shown else []


def _returned(side: Side) -> list[Tensor]:
    tensors = (side.tensor_of[slot] for slot in side.returned if slot in side.tensor_of)
    return [tensor for tensor in tensors if tensor.kind == RESULT]


def _with_last_tokens(side: Side, tensor: Tensor, other: Side) -> list[Part]:
    return uncut_parts(side, tensor) + list(map(whole_part(side, tensor).then, last_tokens(tensor, other)))


def _pair(output: Tensor, options: list[Part], guesser: Guesser) -> None:
    choices = guesser.choices(_with_last_tokens(guesser.golden, output, guesser.test), options)
    whole = [choice for choice in choices if choice.golden.size == output.size]
    guesser.take_best(whole or choices, Ground.ORDER)
