"""Says in a few words what was done to compare two parts."""

from probe_tui.core.match.ports.matches import Match
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.measure.values import format_shape
from probe_tui.parsers.model.view_steps import Cut, Permute, Steps, steps_text

_IMAGES = {(Permute((0, 3, 1, 2)),): "NHWC → NCHW", (Permute((0, 2, 3, 1)),): "NCHW → NHWC"}


def layout_words(match: Match) -> list[str]:
    golden, test = match.golden, match.test
    words = [sum_words(part) for part in (golden, test) if part.is_sum]
    if golden.steps:
        words.append(f"golden{steps_text(golden.steps)}")
    if test.steps in _IMAGES and not test.tensor.kind.is_weight and test.shape == golden.shape:
        words.append(_IMAGES[test.steps])
    elif test.steps:
        words.append(f"test{steps_text(test.steps)}")
    if test.shape != golden.shape:
        words.append(f"{format_shape(test.shape)} → {format_shape(golden.shape)}")
    return words


def sum_words(part: Part) -> str:
    return " + ".join(part.side.slots[slot].key or part.side.names[slot] for slot in part.slots)


def name_suffix(part: Part) -> str:
    """What sets a part's row apart from the other rows of its tensor."""
    if part.is_sum:
        return " + " + sum_words(part).partition(" + ")[2]
    cuts: Steps = tuple(step for step in part.steps if isinstance(step, Cut))
    return steps_text(cuts)
