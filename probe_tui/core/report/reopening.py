"""The command that opens the explorer on one row again."""

import shlex

from probe_tui.core.printable import printable
from probe_tui.core.query.naming import name_to_find
from probe_tui.core.report.results import Results
from probe_tui.parsers.layouts.memory import HeldRun
from probe_tui.parsers.model.runs import Run


def reopening_command(results: Results, row: int | None) -> str:
    """Quoted for a POSIX shell. Empty if a run exists only in this process."""
    if any(isinstance(run, HeldRun) for run in results.dumps):
        return ""
    options = results.options
    flags = [
        ("--format", next((run.format for run in results.runs if run.is_forced), None)),
        ("--step", options.steps),
        ("--rank", options.ranks),
        *(("--category", name) for name in sorted(options.categories)),
        *(
            (f"--{name}", value)
            for name, value in (vars(options.tolerance) if options.tolerance else {}).items()
        ),
        ("--precision", options.precision),
        ("--raw-dtype", options.raw_dtype),
        ("--loss-scale", options.loss_scale),
        ("--noise", options.noise and _path(options.noise)),
        *(("--map", path) for path in options.renames.paths),
        ("--pair", None if options.pair == "auto" else options.pair),
        ("--at", None if row is None else name_to_find(results.table, row)),
    ]
    words = ["probe-tui", *map(_path, results.runs), *["--replay"] * options.replay]
    words += ["--replicas"] * options.replicas
    words += [word for flag, value in flags if value is not None for word in (flag, str(value))]
    return shlex.join(map(printable, words))


def _path(run: Run) -> str:
    return str(run.wrapper or run.path)
