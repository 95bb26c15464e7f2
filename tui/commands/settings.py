"""Changing how the runs are judged, and reading them again."""

from dataclasses import replace

from probe_tui.core.engine.scan import Scan
from probe_tui.core.options import Options, Tolerance
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.memory import HeldRun
from probe_tui.parsers.registry import open_run
from probe_tui.tui.commands.host import Host
from probe_tui.tui.widgets.bottom import Question

_NAMES = ("rtol", "atol", "precision", "loss_scale")


def ask_tolerances(app: Host) -> None:
    def answer(text: str) -> None:
        app.restart(app.scan.revised(_parse(text, app.scan.options)))

    options, tolerance = app.scan.options, app.scan.options.tolerance
    values = (
        tolerance and tolerance.rtol,
        tolerance and tolerance.atol,
        options.precision,
        options.loss_scale,
    )
    current = " ".join(
        f"{name}={value}" for name, value in zip(_NAMES, values, strict=True) if value is not None
    )
    examples = "rtol=1e-3 atol=1e-5 precision=bf16 loss_scale=1024, or empty for the defaults"
    app.bottom.ask(Question("tolerances", examples, answer, current, complete=_complete))


def _complete(text: str) -> list[str]:
    before, space, word = text.rpartition(" ")
    return [f"{before}{space}{name}=" for name in _NAMES if word and name.startswith(word)]


def _parse(text: str, options: Options) -> Options:
    given = {}
    for term in text.replace(",", " ").split():
        name, equals, value = term.partition("=")
        if not equals or (name := name.strip("-").replace("-", "_")) not in _NAMES:
            raise ProbeError(f"{term!r}: write NAME=VALUE, with NAME one of {', '.join(_NAMES)}")
        given[name] = value
    precision = given.pop("precision", None)
    try:
        numbers = {name: float(value) for name, value in given.items()}
    except ValueError as error:
        raise ProbeError(f"not a number: {str(error).rpartition(': ')[2]}") from None
    loss_scale = numbers.pop("loss_scale", None)
    return replace(
        options,
        tolerance=Tolerance(**numbers) if numbers else None,
        precision=precision,
        loss_scale=loss_scale,
    )


def reload(app: Host) -> None:
    old = app.scan
    golden, test, noise = (
        run
        if run is None or isinstance(run, HeldRun)
        else replace(open_run(run.wrapper or run.path, run.format), is_forced=run.is_forced)
        for run in (old.golden, old.test, old.options.noise)
    )
    assert golden is not None
    app.restart(Scan(golden, test, replace(old.options, noise=noise), live=True))
    app.bottom.say("Reading the dumps again")
