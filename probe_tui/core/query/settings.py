"""The settings of both runs, side by side. A changed one is named, but never fails."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Setting(NamedTuple):
    name: str
    golden: str | None
    test: str | None
    changed: bool


def compare_settings(sides: Sequence[Mapping[str, str]]) -> tuple[Setting, ...]:
    """The differences first."""
    golden, test = sides[0], sides[1] if len(sides) > 1 else {}
    both = len(sides) > 1
    settings = (
        Setting(name, golden.get(name), test.get(name), both and _differ(golden.get(name), test.get(name)))
        for name in {**golden, **test}
    )
    return tuple(sorted(settings, key=lambda setting: not setting.changed))


def _differ(golden: str | None, test: str | None) -> bool:
    """One writer's `10000` is another's `10000.0`."""
    return (golden and golden.removesuffix(".0")) != (test and test.removesuffix(".0"))
