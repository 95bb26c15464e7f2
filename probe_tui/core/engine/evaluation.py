"""From measured rows to verdicts and blame, in the way of each task."""

import numpy as np

from probe_tui.core.judge.blame import Diagnosis
from probe_tui.core.judge.curves import diagnose_curves
from probe_tui.core.judge.diagnosis import diagnose, diagnose_replay
from probe_tui.core.judge.replicas import diagnose_replicas
from probe_tui.core.judge.verdicts import judge_one_run, judge_replay, judge_two_runs
from probe_tui.core.options import Options
from probe_tui.core.table.setup import Task
from probe_tui.core.table.table import Measurements


def evaluate(measured: Measurements, options: Options, noise: Measurements | None = None) -> Diagnosis:
    with np.errstate(all="ignore"):  # unknown figures are NaN, and some errors infinite
        return _evaluate(measured, options, noise)


def _evaluate(measured: Measurements, options: Options, noise: Measurements | None) -> Diagnosis:
    if measured.setup.has_curves:
        return diagnose_curves(measured, options, noise)
    match measured.setup.task:
        case Task.COMPARE:
            return diagnose(judge_two_runs(measured, options, noise))
        case Task.EXAMINE:
            return diagnose(judge_one_run(measured))
        case Task.REPLICAS:
            return diagnose_replicas(measured, options.tolerance)
        case Task.REPLAY:
            return diagnose_replay(judge_replay(measured, options))
