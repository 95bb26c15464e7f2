"""The settings of both runs, side by side. A changed one is named, but never fails."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.settings import Excerpted, Restated


class Setting(NamedTuple):
    name: str
    golden: str | None
    test: str | None
    changed: bool


def compare_settings(sides: Sequence[Mapping[str, str]], of_one_format: bool) -> tuple[Setting, ...]:
    """The differences first, and last those that were not compared."""
    golden, test = sides[0], sides[1] if len(sides) > 1 else {}
    restates = [any(isinstance(value, Restated) for value in side.values()) for side in (golden, test)]
    if restates == [True, False]:
        golden = _under_source_names(golden, test)
    elif restates == [False, True]:
        test = _under_source_names(test, golden)
    # Each format has settings of its own. A converter keeps only some, and adds others.
    lone_counts = len(sides) > 1 and of_one_format and restates[0] == restates[1]
    lone_counts &= not any(isinstance(value, Excerpted) for side in sides for value in side.values())
    values = ((name, golden.get(name), test.get(name)) for name in {**golden, **test})
    settings = (
        Setting(name, ours, theirs, lone_counts if ours is None or theirs is None else _differ(ours, theirs))
        for name, ours, theirs in values
    )
    return tuple(
        sorted(settings, key=lambda it: (not it.changed, not it.changed and None in (it.golden, it.test)))
    )


def _under_source_names(restated: Mapping[str, str], source: Mapping[str, str]) -> dict[str, str]:
    """The source's names start with the folder of their file."""
    stated = {name.rpartition("/")[2]: name for name, value in reversed([*source.items()]) if value != "null"}
    renamed = {}
    for name, value in restated.items():
        names = value.source_names if isinstance(value, Restated) else ()
        renamed[next((stated[known] for known in names if known in stated), name)] = value
    return renamed


def _differ(golden: str, test: str) -> bool:
    """One writer's `10000` is another's `10000.0`."""
    if golden.removesuffix(".0") == test.removesuffix(".0"):
        return False
    if isinstance(golden, Restated) != isinstance(test, Restated):
        with suppress(ValueError), np.errstate(over="ignore"):
            return bool(np.float32(golden) != np.float32(test))
    return True
