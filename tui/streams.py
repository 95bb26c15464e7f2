"""The standard streams, which may be closed, full or sent elsewhere without changing the exit status."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import click

from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.tui.glyphs import to_ascii, wants_ascii


def replace_closed_streams() -> None:
    """Python leaves a closed stream as None. Its number would go to the next file or pipe that is opened."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, encoding="utf-8")  # noqa: SIM115, PTH123 - it stays open
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)


def tell(message: str, newline: bool = True) -> None:
    """Write to stderr, if anyone is listening."""
    try:
        click.echo(message, nl=newline, err=True)
    except OSError:
        _discard(sys.stderr)


def print_report(report: str, last_colour: str | None) -> None:
    """Its first line is bold."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if wants_ascii():
        report = to_ascii(report.replace("→", "->"))
    lines = report.split("\n")
    lines[0] = click.style(lines[0], bold=True)
    if last_colour is not None:
        lines[-1] = click.style(lines[-1], None if os.environ.get("NO_COLOR") else last_colour, bold=True)
    click.echo("\n".join(lines))


@contextmanager
def writing_stdout() -> Iterator[None]:
    """`| head` is no error, but a full disk is."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise ProbeError(f"cannot write to stdout: {describe(error)}") from None


def _discard(stream: TextIO) -> None:
    """Or Python flushes it again at exit, fails again, and changes the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
