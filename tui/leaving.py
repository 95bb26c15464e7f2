"""Ends the process without taking the interpreter apart, which would free each object in turn."""

import atexit
import contextlib
import os
import sys
from typing import Any

import click


class Program(click.Command):
    """Calling it, as the installed script does, is all that the process is for."""

    _status: int | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        atexit.register(self._leave)  # so it runs after the exit handlers of all that the command uses
        try:
            return super().__call__(*arguments, **keywords)
        except SystemExit as end:
            self._status = end.code if isinstance(end.code, int) else None
            raise

    def _leave(self) -> None:
        if self._status is not None:
            with contextlib.suppress(OSError, ValueError):  # Python then says what could not be written
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(self._status)
