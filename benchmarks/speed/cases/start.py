"""How soon the explorer shows something."""

from collections.abc import Iterator

import explorer
from programs import Setup
from results import Result, slower


def first_screen(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("wide")
    ours, empty = explorer.first_screens(dataset)
    work = "The first screen, {steps} steps × {ranks} ranks".format(**dataset.facts)
    yield slower(work, ours, "an empty Textual app", empty, 2)


CASES = (first_screen,)
