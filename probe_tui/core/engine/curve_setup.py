"""Finds out, before anything is read, whether a comparison is one of training curves."""

from collections.abc import Sequence
from dataclasses import replace

from probe_tui.core.options import Options
from probe_tui.core.table.setup import Setup
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.runs import Run


def with_curves(setup: Setup, runs: Sequence[Run], options: Options) -> Setup:
    """Raises if curves are to be compared with anything else."""
    runs = [*runs, *filter(None, [options.noise])]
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
