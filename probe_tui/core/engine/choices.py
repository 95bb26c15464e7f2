"""Holds `--step` and `--rank` against what the dumps have, so that a pass covers what it seems to."""

from collections.abc import Collection, Iterator

from probe_tui.core.options import Options
from probe_tui.core.phrases import format_numbers
from probe_tui.parsers.errors import ProbeError

AXES = ("step", "rank")
Places = Collection[tuple[int | None, int | None]]


def require_chosen(options: Options, places: Places) -> None:
    """What has no step or rank survives a choice, but cannot stand in for what was asked for."""
    chosen = [place for place in places if options.wants(*place)]
    for axis, choice in enumerate((options.steps, options.ranks)):
        if choice is None or (0 in choice and not _numbers(places, axis)):  # a lone process is rank 0
            continue
        if all(place[axis] is None for place in chosen):
            raise nothing_chosen(places)


def nothing_chosen(places: Places) -> ProbeError:
    offers = [
        f"{name}s {format_numbers(numbers)}" if (numbers := _numbers(places, axis)) else f"no {name}s"
        for axis, name in enumerate(AXES)
    ]
    return ProbeError(f"--step and --rank leave nothing to compare; the dumps have {' and '.join(offers)}")


def absent_choices(options: Options, places: Places) -> Iterator[str]:
    """A notice for each part of a choice that no run has."""
    for axis, choice in enumerate((options.steps, options.ranks)):
        if choice is not None and (found := _numbers(places, axis)):
            for first, last in choice.spans:
                if not any(first <= number <= last for number in found):
                    yield f"--{AXES[axis]} asks for {first}, but the dumps have only {format_numbers(found)}"


def _numbers(places: Places, axis: int) -> set[int]:
    return {number for place in places if (number := place[axis]) is not None}
