"""From the command's arguments to opened dumps. Another core lists them while this process imports."""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from probe_tui.parsers.worker.errand import Errand
from probe_tui.parsers.worker.forking import can_fork

if TYPE_CHECKING:
    from probe_tui.core.engine.scan import Scan
    from probe_tui.parsers.model.runs import Run

_Opened = tuple[list["Run"], dict[str, Any]]  # golden and test; the choices, with the noise run opened


class Arguments(NamedTuple):
    paths: Sequence[str]  # golden's, and any test's
    dump_format: str | None
    row_filter: str
    choices: dict[str, Any]  # the keywords of `compare`

    @property
    def has_local_workers(self) -> bool:
        return self.choices["jobs"] != 0 and self.choices["scheduler"] is None


class Opening(NamedTuple):
    """What the first screen shows of a scan. Nothing in it takes NumPy, until the scan is made."""

    paths: Sequence[Path]
    reference: str  # what stands in golden's place, where no run does
    has_curves: bool
    places: Sequence[tuple[int | None, int | None]]
    make_scan: Callable[[], "Scan"]

    @classmethod
    def of(cls, scan: "Scan") -> "Opening":
        paths, setup = [run.path for run in scan.runs], scan.results.table.setup
        return cls(paths, setup.reference, setup.has_curves, scan.places, lambda: scan)


def open_for_report(arguments: Arguments) -> _Opened:
    if not arguments.has_local_workers:
        return _open(arguments)
    from probe_tui.core.engine.pool import import_for_workers, start_early

    opened = None
    if can_fork():
        import_for_workers("probe_tui.parsers.registry")
        with Errand(partial(_open, arguments)) as errand:
            import_for_workers()
            import_module("probe_tui.tui.headless")
            opened = errand.result()  # which imports the dumps' formats, for the workers too
    start_early(arguments.choices["jobs"])
    return opened or _open(arguments)


def open_for_explorer(arguments: Arguments) -> "Opening | Scan":
    if arguments.choices["jobs"] != 0:
        with Errand(partial(_survey, arguments)) as errand:
            import_module("probe_tui.tui.launch")
            if opening := errand.result():
                return opening
    return _scan(*_open(arguments))


def _open(arguments: Arguments) -> _Opened:
    from probe_tui.parsers.registry import open_run

    if arguments.row_filter:
        from probe_tui.core.query.filter import parse_filter

        parse_filter(arguments.row_filter)  # a mistake in it is told before any work
    runs = [open_run(path, arguments.dump_format) for path in arguments.paths]
    noise = arguments.choices["noise"]
    return runs, {
        **arguments.choices,
        "noise": None if noise is None else open_run(noise, arguments.dump_format),
    }


def _scan(runs: list["Run"], choices: dict[str, Any]) -> "Scan":
    from probe_tui.core.engine.scan import Scan
    from probe_tui.core.options import make_options

    return Scan(runs[0], runs[1] if len(runs) > 1 else None, make_options(**choices), live=True)


def _survey(arguments: Arguments) -> Opening:
    """Raises what making the scan would, so that a mistake is told before the screen is taken."""
    from probe_tui.core.engine.plan import make_plan
    from probe_tui.core.engine.scan_setup import set_up
    from probe_tui.core.options import make_options

    given, choices = opened = _open(arguments)
    options = make_options(**choices)
    golden, test, setup = set_up(given[0], given[1] if len(given) > 1 else None, options)
    paths, places = [run.path for run in (golden, test) if run], make_plan(golden, test, options).chosen
    make_scan = partial(_scan_packed, arguments, pickle.dumps(opened, pickle.HIGHEST_PROTOCOL))
    return Opening(paths, setup.reference, setup.has_curves, places, make_scan)


def _scan_packed(arguments: Arguments, opened: bytes) -> "Scan":
    if arguments.has_local_workers:
        from probe_tui.core.engine.pool import start_early

        start_early(arguments.choices["jobs"])
    return _scan(*pickle.loads(opened))
