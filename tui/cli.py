"""The command line: its flags, and its exit statuses."""

import gc
import os
import sys
from typing import Any, NoReturn

import click

from probe_tui import __version__
from probe_tui.core.printable import printable
from probe_tui.parsers.errors import ProbeError, as_fatal, describe, has_room
from probe_tui.tui.interrupts import remembering_interrupts
from probe_tui.tui.leaving import Program
from probe_tui.tui.streams import replace_closed_streams, tell

NO_COMPARISON = 2
INTERRUPTED = 130
_NUMPY_BYTES = 1 << 27  # with less, its BLAS library ends the process with status 1 as it loads

_EXAMPLES = """\b
Examples:
  probe-tui run_a run_b                    explore; it opens on the fault
  probe-tui run_a run_b --report           the report, without the explorer
  probe-tui run_a run_b --filter failing --export failing.csv
  probe-tui fp32/ bf16/ --precision bf16 --step 0-3 --json
  probe-tui run_b                          one run: where is the first NaN?
  probe-tui run_b --replay                 one run: which kernel is wrong?
  probe-tui run_b --replicas               one run: do its ranks hold the same weights?

\b
Exit status without the explorer:
  0 nothing fails, 1 a row fails, 2 no comparison could be made
"""


def _complete_format(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from probe_tui.parsers.registry import Registry

    return [name for name in Registry().names() if name.startswith(typed)]


def _show_version(context: click.Context, option: click.Parameter, is_asked: bool) -> None:
    if is_asked and not context.resilient_parsing:
        from probe_tui.core.measure import native

        click.echo(f"probe-tui, version {__version__}\n{native.describe()}")
        context.exit()


@click.command(
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_EXAMPLES,
)
@click.argument("golden", type=click.Path(readable=False))
@click.argument("test", type=click.Path(readable=False), required=False)
@click.option("--report", is_flag=True, help="Print the report. The default when stdout is no terminal.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option(
    "--export",
    type=click.Path(),
    metavar="FILE",
    help="Write the view to a .csv or .xlsx file, or to - for stdout; the finding to a .md file; "
    "or the pairing to a .map file.",
)
@click.option(
    "--plots", type=click.Path(), metavar="DIR", help="Write a PNG for each line of the trend view."
)
@click.option(
    "--view",
    type=click.Choice(["tensors", "ratio", "trend", "settings"]),
    default="tensors",
    help="The view to show or export.",
)
@click.option("--filter", "row_filter", metavar="EXPR", default="", help="Show or export only these rows.")
@click.option("--at", metavar="NAME", help="Open on this row. Before it may stand step:N and rank:N.")
@click.option("--step", "steps", metavar="1,5-9", help="Compare only these steps.")
@click.option("--rank", "ranks", metavar="0-7", help="Compare only these ranks.")
@click.option(
    "--category", "categories", metavar="NAME", multiple=True, help="Compare only this category. Repeatable."
)
@click.option(
    "--rtol", type=float, metavar="X", help="Judge floats element by element, as numpy.isclose does."
)
@click.option("--atol", type=float, metavar="X", help="Likewise. Whichever of the two is left out is 0.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "tf32", "fp16", "bf16", "fp8"]),
    help="What the runs computed in, where the dump hides it.",
)
@click.option("--loss-scale", type=float, metavar="X", help="The test run's loss scale. Default: detected.")
@click.option(
    "--noise",
    type=click.Path(readable=False),
    metavar="RUN",
    help="A healthy third run, which sets each budget.",
)
@click.option(
    "--map",
    "maps",
    type=click.Path(),
    metavar="FILE",
    multiple=True,
    help="Rename or rearrange the test's tensors to pair with golden's. Repeatable.",
)
@click.option(
    "--pair",
    type=click.Choice(["auto", "names", "values"]),
    default="auto",
    help="What pairs tensors. Default: their names, and their values where names fail.",
)
@click.option(
    "--format",
    "dump_format",
    metavar="NAME",
    shell_complete=_complete_format,
    help="The dumps' format, if it is not recognised.",
)
@click.option(
    "--raw-dtype",
    metavar="NAME",
    help="The element type of headerless files, such as float32, where the other run does not give it.",
)
@click.option("--replay", is_flag=True, help="Judge each op against a float64 rerun of its own inputs.")
@click.option("--replicas", is_flag=True, help="With one run: check that its ranks hold the same weights.")
@click.option("--jobs", type=click.IntRange(0), metavar="N", help="Worker processes. Default: one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option(
    "--version",
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_show_version,
    help="Show the version and the measuring loop, and exit.",
)
def main(
    golden: str,
    test: str | None,
    report: bool,
    as_json: bool,
    export: str | None,
    plots: str | None,
    view: str,
    row_filter: str,
    at: str | None,
    dump_format: str | None,
    no_cache: bool,
    **choices: Any,
) -> None:
    """Compare the tensor dumps of a GOLDEN and a TEST run, or examine one run.

    Each is a folder or a file, and is recognised by its content.
    """
    replace_closed_streams()
    if export == "-" and (as_json or report):
        raise click.UsageError("--export - and the report would both go to stdout; export to a file")
    # NumPy's thread pool takes long to start, and the work is spread over processes anyway.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    choices["cache"] = not no_cache
    if choices["scheduler"] is not None:
        _silence_dask()
    writes_files = export is not None or plots is not None
    headless = report or as_json or writes_files or not (sys.stdout.isatty() and sys.stdin.isatty())
    gc.disable()  # until the scan starts: starting makes many objects and no garbage
    try:
        if not has_room(_NUMPY_BYTES):
            raise MemoryError
        from probe_tui.tui.opening import Arguments, open_for_explorer, open_for_report

        arguments = Arguments([golden] if test is None else [golden, test], dump_format, row_filter, choices)
        if headless:
            runs, choices = open_for_report(arguments)
            from probe_tui.tui.headless import Outputs, run_headless

            outputs = Outputs(report or not writes_files, as_json, export, plots, view, row_filter, at)
            gc.enable()
            with remembering_interrupts():
                status = run_headless(runs, outputs, **choices)
            sys.exit(status)
        opening = open_for_explorer(arguments)
        from probe_tui.tui.launch import explore

        explore(opening, view, row_filter, at)
    except ProbeError as error:
        _give_up(str(error))
    except Exception as error:  # uncaught, it would exit with 1, which says that a row fails
        if fatal := as_fatal(error):
            _give_up(str(fatal))
        if sys.flags.dev_mode:
            raise
        _give_up(f"unexpected error ({describe(error)}); PYTHONDEVMODE=1 shows where")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.enable()


def _give_up(message: str) -> NoReturn:
    tell(f"probe-tui: {printable(message)}")
    sys.exit(NO_COMPARISON)


def _silence_dask() -> None:
    """It logs and warns to stderr, across the screen. What matters of that reaches us as an error."""
    import logging
    import warnings

    logging.disable()
    warnings.simplefilter("ignore")
