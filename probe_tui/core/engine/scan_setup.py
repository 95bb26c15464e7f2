"""Finds out, before anything is read, what kind of comparison it is and whether it can be made."""

from collections.abc import Sequence
from dataclasses import replace

from probe_tui.core.engine.inner_runs import choose_sides
from probe_tui.core.options import Options
from probe_tui.core.replay import require_torch
from probe_tui.core.table.columns import SIDES
from probe_tui.core.table.setup import Setup, Task, run_labels
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.runs import Run


def set_up(golden: Run, test: Run | None, options: Options) -> tuple[Run, Run | None, Setup]:
    """Also the runs, since one dump may hold both."""
    golden, test = choose_sides(golden, test)
    if options.noise is not None and test is None:
        raise ProbeError("--noise needs a test run to judge; give GOLDEN TEST --noise RUN")
    if options.replay:
        require_torch()
    runs = (golden,) if test is None else (golden, test)
    return golden, test, _with_curves(_make_setup(len(runs), options), runs, options)


def _make_setup(run_count: int, options: Options) -> Setup:
    setup = Setup(
        tolerance=str(options.tolerance or ""),
        has_noise=options.noise is not None,
        precision=options.precision or "",
    )
    if options.replicas:
        return replace(setup, task=Task.REPLICAS, reference="another rank")
    if options.replay:
        chosen = tuple(side for side in SIDES if side in (options.categories or SIDES))
        return replace(
            setup, task=Task.REPLAY, reference="float64", replayed_runs=chosen if run_count > 1 else ()
        )
    return replace(setup, task=Task.COMPARE if run_count > 1 else Task.EXAMINE, labels=run_labels(run_count))


def _with_curves(setup: Setup, runs: Sequence[Run], options: Options) -> Setup:
    """Raises if curves are to be compared with anything else."""
    runs = options.dumps(runs)
    if not (curves := [run for run in runs if run.holds_curves]):
        return setup
    if other := next((run for run in runs if not run.holds_curves), None):
        raise ProbeError(
            f"{curves[0].path} holds training curves, but {other.path} opens as tensors ({other.format}). "
            "If that holds curves too, add --format curves"
        )
    if options.replay:
        raise ProbeError("--replay needs a dump of calls, and these are training curves")
    return replace(setup, has_curves=True)
