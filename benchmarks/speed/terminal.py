"""A program in a pseudo-terminal. Output is matched raw, since emulating a screen adds delay."""

import codecs
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
import pyte
from processes import BenchmarkError, Command, family

COLUMNS, LINES = 160, 48

_PATIENCE_SECONDS = 900
_STYLE = re.compile(r"\x1b\[[\d;]*m")


def unstyled(text: str) -> str:
    return _STYLE.sub("", text)


class Terminal:
    def __init__(self, command: Command) -> None:
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        variables = {**inherited, "TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._received: list[str] = []
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command, stdin=slave, stdout=slave, stderr=slave, env=variables, start_new_session=True
        )
        os.close(slave)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        # Workers too, so that none takes a core from the next measurement.
        for process in family(self.process.pid):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        os.close(self._master)

    def press(self, key: str) -> None:
        os.write(self._master, key.encode())

    def read(self, timeout: float) -> str:
        """What arrives next, or nothing if the time is up first."""
        if time.perf_counter() - self.started > _PATIENCE_SECONDS:
            raise BenchmarkError("the screen never showed what was awaited:\n" + "\n".join(self.screen()))
        if not select.select([self._master], [], [], max(0, timeout))[0]:
            return ""
        try:
            text = self._decoder.decode(os.read(self._master, 2**16))
        except OSError:
            raise BenchmarkError("the program ended: " + unstyled("".join(self._received))[-600:]) from None
        self._received.append(text)
        return text

    def wait_for(self, has_arrived: Callable[[str], object]) -> float:
        """Returns the seconds since the start."""
        recent = ""
        while not has_arrived(unstyled(recent)):
            recent = recent[-2000:] + self.read(1)
        return time.perf_counter() - self.started

    def wait_until_idle(self) -> None:
        busy_before = -1.0
        while (busy := self._cpu_seconds()) - busy_before > 0.05:
            busy_before, end = busy, time.perf_counter() + 1
            while (left := end - time.perf_counter()) > 0:
                self.read(left)

    def screen(self) -> list[str]:
        screen = pyte.Screen(COLUMNS, LINES)
        pyte.Stream(screen).feed("".join(self._received[-500:]))
        return screen.display

    def _cpu_seconds(self) -> float:
        """Of the main process, in which the panes do their reading."""
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])
