"""The command line of `probe-record`.

Nothing here imports torch or NumPy: a script may set `OMP_NUM_THREADS` before it imports them itself.
"""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from probe_tui import __version__
from probe_tui.recording.imports import around_import
from probe_tui.recording.script.launch import Script, print_traceback
from probe_tui.recording.script.options import NO_RECORDING, ModelChoice, Numbers, Options, Stop

if TYPE_CHECKING:
    from probe_tui.recording.script.session import Session

_EXAMPLES = """\b
Examples:
  probe-record -o run_a train.py --lr 1e-4
  probe-record -o run_a --steps 10-12 --stop -m package.train
  torchrun --nproc-per-node 2 --no-python probe-record -o run_b train.py
  probe-tui run_a run_b

The exit status is the script's, or 2 if the recording could not be made as asked.
"""


@click.command(
    context_settings={
        "help_option_names": ["-h", "--help"],
        "allow_interspersed_args": False,
        "max_content_width": 100,
    },
    epilog=_EXAMPLES,
)
@click.option("-o", "--output", required=True, metavar="FOLDER", help="Where the recording goes.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as with python -m.")
@click.option("--steps", type=Numbers.parse, metavar="LIST", help="Only these steps: 3, 10-12 or 1,5-9.")
@click.option("--stop", is_flag=True, help="End the script once the last of --steps is written.")
@click.option("--ranks", type=Numbers.parse, metavar="LIST", help="Only these ranks.")
@click.option(
    "--model",
    type=ModelChoice.parse,
    metavar="CLASS",
    help="The model, if there are several. CLASS:2 is the second of its class to be called.",
)
@click.option(
    "--modules", multiple=True, metavar="GLOB", help="Only these modules: 'layers.*.mlp'. Can be repeated."
)
@click.option("--ops", is_flag=True, help="Single ops too.")
@click.option("--statistics-only", is_flag=True, help="Minimum, maximum, mean and norm in place of values.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier recording in FOLDER.")
@click.option(
    "--start-step", type=click.IntRange(0), default=0, metavar="N", help="A resumed run's first step."
)
@click.version_option(__version__, prog_name="probe-record")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    output: str,
    is_module: bool,
    steps: Numbers | None,
    ranks: Numbers | None,
    script: str,
    args: tuple[str, ...],
    **others: Any,
) -> tuple[Script, Options]:
    """Run a PyTorch script, and record its model and optimizer for probe-tui.

    Whatever follows SCRIPT goes to the script. Steps count from 0.
    """
    options = Options(Path(output).expanduser().absolute(), steps or Numbers(), ranks or Numbers(), **others)
    if options.stop and steps is None:
        raise click.UsageError("--stop needs --steps")
    if not options.steps.has_any_from(options.start_step):
        raise click.UsageError(f"all of --steps lie before --start-step {options.start_step}")
    if not is_module and not Path(script).is_file():
        raise click.UsageError(f"{script} is no file; give a Python script, or a module after -m")
    return Script(script, args, is_module), options


def main() -> None:
    try:  # the script must run outside click, which would take its Ctrl+C and its broken pipes
        parsed = command.main(prog_name="probe-record", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    if isinstance(parsed, tuple):  # otherwise the help was shown
        _record(*parsed)


def _record(script: Script, options: Options) -> None:
    sessions: list[Session] = []
    process, stderr = os.getpid(), sys.stderr
    ending = None

    def begin(import_torch: Callable[[], None]) -> None:
        import_torch()
        from probe_tui.recording.script.session import Session

        sessions.append(Session(options))
        undo.enter_context(sessions[0].installed())

    with ExitStack() as undo:
        try:
            undo.enter_context(around_import("torch", begin))
            script.run()
        except BaseException as error:  # noqa: BLE001 - it is raised again below
            ending = error
        if os.getpid() == process and sessions:
            sessions[0].finish(None if isinstance(ending, SystemExit) and not ending.code else ending)
    if ending is not None and not isinstance(ending, SystemExit):
        print_traceback(ending)
    if os.getpid() == process:  # and not a child that the script has forked
        summary = (
            sessions[0].summary() if sessions else "nothing was recorded: the script did not import torch"
        )
        print(f"probe-record: {summary}", file=sys.stderr if stderr.closed else stderr)
        if sessions and sessions[0].problem and (ending is None or isinstance(ending, Stop)):
            sys.exit(NO_RECORDING)
    if ending is not None:
        raise ending
