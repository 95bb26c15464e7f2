"""Logs of Paddle, beside `compare_accuracy`."""

import json
from collections.abc import Iterator

import programs
from paddle_runs import FAULTY_ROW
from processes import require
from programs import Setup, cached_report
from results import Result, faster, leaner


def paddle(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("paddle")
    report, export = cached_report(setup, "paddle", 1), programs.export(dataset)
    for run in (report, export):
        blamed = [(suspect["step"], suspect["name"]) for suspect in json.loads(run.output)["suspects"]]
        require(blamed == [(0, FAULTY_ROW)], f"{FAULTY_ROW} is wrong from step 0 on, but we blame {blamed}")
    peer = programs.compare_accuracy(dataset, setup.paddle_python) if setup.paddle_python else None
    work = "Faulty Paddle logs, {golden_lines:,} and {test_lines:,} lines, to the report".format(
        **dataset.facts
    )
    for label, ours, factor in ((work, report, 40), ("The same, to a full CSV", export, 10)):
        yield faster(label, ours.seconds, "`compare_accuracy`", peer and peer.seconds, factor)
        yield leaner(ours.total_bytes, peer and peer.total_bytes, 1 / 3)


CASES = (paddle,)
