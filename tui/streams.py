"""The standard streams, which may be closed, full or sent elsewhere without changing the exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import click

from probe_tui.parsers.errors import ProbeError, describe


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
