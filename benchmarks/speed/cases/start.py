"""How soon the explorer shows something."""

from collections.abc import Iterator

import explorer
from early_fault import FAULTY_MODULE
from programs import Setup, report
from results import Result, slower


def first_screen(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("wide")
    ours, empty = explorer.first_screens(dataset)
    work = "The first screen, {steps} steps × {ranks} ranks".format(**dataset.facts)
    yield slower(work, ours, "an empty Textual app", empty, 1.4)


def first_finding(setup: Setup) -> Iterator[Result]:
    """The whole scan is timed as a report, which is quicker than in the explorer."""
    dataset = setup.warm_dataset("early-fault")
    ours, whole = explorer.first_finding(dataset, FAULTY_MODULE), report(dataset).seconds
    work = "A fault in the first of {steps} steps × {ranks} ranks is on screen".format(**dataset.facts)
    yield slower(work, ours, "the whole scan", whole, 0.05)


CASES = (first_screen, first_finding)
