"""The installed command in a real pseudo-terminal."""

import fcntl
import os
import pty
import select
import shlex
import signal
import socket
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pyte
import pytest
from explorer import SAMPLE_PAIR, sample

COMMAND = Path(sys.executable).with_name("probe-tui")
PATIENCE = 60  # seconds; only a hang takes this long
NO_WORKERS = ("--jobs", "0")  # where all that is tested comes after the scan


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # it is ignored if the tests run under nohup


class Terminal:
    def __init__(self, *arguments, stderr=None, command=COMMAND, **environment):
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        self.screen, self.received = pyte.Screen(80, 24), b""
        self._stream = pyte.ByteStream(self.screen)
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("LC_", "COLUMNS", "LINES", "NO_COLOR"))
        }
        self.process = subprocess.Popen(
            [command, *arguments],
            stdin=self.slave,
            stdout=self.slave,
            stderr=stderr or self.slave,
            env=inherited | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | environment,
            start_new_session=True,
            preexec_fn=take_terminal,
        )

    def read(self, seconds=0.1):
        data = os.read(self.master, 1 << 16) if select.select([self.master], [], [], seconds)[0] else b""
        self.received += data
        self._stream.feed(data)
        return data

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.screen.display)
            self.read()

    def expect(self, text, typed=""):
        os.write(self.master, typed.encode())
        self.until(lambda: text in "\n".join(self.screen.display))

    def exit_status(self):
        self.until(lambda: self.process.poll() is not None)
        while self.read(0):
            pass
        return self.process.returncode

    def workers(self):
        return [
            pid
            for file in Path(f"/proc/{self.process.pid}/task").glob("*/children")
            for pid in file.read_text().split()
        ]


@pytest.fixture
def launch():
    terminals = []
    yield (
        lambda *arguments, **environment: (
            terminals.append(Terminal(*arguments, **environment)) or terminals[-1]
        )
    )
    for terminal in terminals:
        terminal.process.kill()
        terminal.process.wait()


@pytest.mark.parametrize("prompt", [">>>", "In [1]"])
def test_to_the_fault_into_python_and_back(launch, tmp_path, prompt):
    if prompt == ">>>":
        (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['IPython'] = None")
    else:
        pytest.importorskip("IPython")
    terminal = launch(*SAMPLE_PAIR, PYTHONPATH=str(tmp_path), IPYTHONDIR=str(tmp_path / "profile"))
    terminal.expect("Starts at blocks.0.ln2")
    terminal.expect("-2.6699574 → -2.6438098", "s")
    terminal.expect("Ctrl+D goes back", "p")
    terminal.expect(prompt)
    terminal.expect("worst 261", "print('worst', int(1e4 * np.abs(test - golden).max()))\r")
    terminal.expect("Ctrl+D shows them", "mine = golden * 3; show(golden, mine)\r")
    terminal.screen.reset()
    terminal.expect("test = golden × 3", "exit()\r")
    terminal.screen.reset()
    terminal.expect(prompt if prompt == ">>>" else "In [", "p")
    terminal.expect("kept True", "print('kept', (mine == test).all())\r")
    terminal.screen.reset()
    terminal.expect("paired by hand", "exit()\r")
    terminal.expect("Trend", "j")
    while terminal.read(1):
        pass
    assert terminal.read(1.5) == b""  # an idle screen sends nothing
    os.write(terminal.master, b"q")
    assert terminal.exit_status() == 0
    scrollback = terminal.received.rpartition(b"\x1b[?1049l")[2].decode()
    assert "Starts at blocks.0.ln2" in scrollback and "To come back: probe-tui" in scrollback


def test_E_opens_the_editor_at_the_call_site(launch, tmp_path):
    source = tmp_path / "transformers/models/llama/modeling_llama.py"
    source.parent.mkdir(parents=True)
    source.touch()
    editor = f"sh -c 'echo \"$@\" > {tmp_path}/opened' editor"
    terminal = launch(*sample("llama"), *NO_WORKERS, VISUAL=editor, PYTHONPATH=str(tmp_path))
    terminal.expect("o_proj.Linear.forward")
    os.write(terminal.master, b"E")
    terminal.until((tmp_path / "opened").exists)
    terminal.screen.reset()
    terminal.expect("Starts at model")
    assert (tmp_path / "opened").read_text() == f"+270 {source}\n"


def test_ctrl_z_goes_to_the_shell_and_fg_comes_back(launch):
    terminal = launch("--norc", "-i", command="bash", PS1="ready> ")
    terminal.expect("from 17 on", shlex.join(map(str, (COMMAND, *sample("llama")))) + "\r")
    terminal.screen.reset()
    terminal.expect("Stopped", "\x1a")
    terminal.screen.reset()
    terminal.expect("Starts at model", "fg\r")
    terminal.expect("expected 1", "3")
    terminal.expect("To come back", "q")


def test_the_prompt_gets_bf16_as_float32(launch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['IPython'] = None")
    np.save(tmp_path / "w.npy", np.linspace(0.3, 1, 4000).astype(ml_dtypes.bfloat16))
    terminal = launch(tmp_path / "w.npy", tmp_path / "w.npy", *NO_WORKERS, PYTHONPATH=str(tmp_path))
    terminal.expect("The runs are identical")
    terminal.expect("Widened from bfloat16", "p")
    terminal.expect(">>>")
    terminal.expect("mean 0.65", "print(f'mean {abs(test).mean():.2f}')\r")


def test_under_lang_c_and_no_color_it_is_plain_ascii(launch):
    terminal = launch(*SAMPLE_PAIR, *NO_WORKERS, LANG="C", NO_COLOR="1")
    terminal.expect("Starts at blocks.0.ln2")
    for key, text in zip(
        "s23450", ("-2.6699574", "13.856", "test / golden", "step", "starts here", "Verdicts"), strict=True
    ):
        terminal.expect(text, key)
    assert terminal.received.isascii()
    assert {cell.fg for line in terminal.screen.buffer.values() for cell in line.values()} == {"default"}


def test_with_stderr_in_a_file_the_explorer_is_on_the_terminal(launch, tmp_path):
    with (tmp_path / "errors.txt").open("wb") as errors:
        terminal = launch(*SAMPLE_PAIR, stderr=errors)
    terminal.expect("Starts at blocks.0.ln2")
    os.write(terminal.master, b"q")
    assert terminal.exit_status() == 0
    assert (tmp_path / "errors.txt").read_bytes() == b""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="finds the workers through /proc")
@pytest.mark.parametrize("way", ["q", "\x03", signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_leaving_during_a_scan_leaves_no_worker(launch, tmp_path, way):
    for side in "ab":  # sparse files of 256 GB, which take minutes to read
        np.lib.format.open_memmap(tmp_path / f"{side}.npy", "w+", np.float32, (1 << 18, 1 << 18))
    terminal = launch(tmp_path / "a.npy", tmp_path / "b.npy")
    terminal.expect("not measured yet")
    workers = terminal.workers()
    assert workers
    if isinstance(way, str):
        os.write(terminal.master, way.encode())
    else:
        terminal.process.send_signal(way)
    terminal.exit_status()
    terminal.until(lambda: not any(map(is_alive, workers)))
    if way not in (signal.SIGHUP, signal.SIGKILL):
        assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
        assert terminal.received.rindex(b"\x1b[?1049l") > terminal.received.rindex(b"\x1b[?1049h")


def test_q_leaves_while_a_scheduler_keeps_silent(launch):
    pytest.importorskip("distributed", reason="needs the extra `cluster`")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        terminal = launch(*SAMPLE_PAIR, "--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        terminal.until(lambda: select.select([silent], [], [], 0)[0] and b"run_a" in terminal.received)
        os.write(terminal.master, b"q")
        assert terminal.exit_status() == 0
    assert b"Traceback" not in terminal.received


def test_an_unusable_cluster_ends_the_explorer_with_a_plain_message(launch):
    terminal = launch(*SAMPLE_PAIR, "--scheduler", "nonsense://127.0.0.1")
    assert terminal.exit_status() == 2
    assert "probe-tui: the cluster at nonsense" in "".join(terminal.screen.display)
    assert b"Traceback" not in terminal.received


def test_keys_that_arrive_together_keep_their_order(launch, tmp_path):
    terminal = launch(*SAMPLE_PAIR)
    terminal.expect("Starts at blocks.0.ln2")
    terminal.expect("Exported", f"/gelZ\x7fu\roerror\re\x15{tmp_path}/mine.csv\r")
    names = [line.split(",")[3] for line in (tmp_path / "mine.csv").read_text().splitlines()[1:]]
    assert names and all("gelu" in name.lower() for name in names)


EXPLORING = """
import asyncio, gc, signal, sys, termios, threading
import probe_tui

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    streams = sys.stdout, sys.stderr, sys.__stderr__
    return handlers, streams, termios.tcgetattr(0), gc.get_freeze_count(), sys.getswitchinterval()

async def from_a_coroutine():
    comparison.explore()
    await asyncio.sleep(0)

signal.signal(signal.SIGWINCH, lambda *_: None)
comparison = probe_tui.compare({"first": [1.0, 2.0]}, {"first": [1.0, 3.0]}, jobs=0)
before = state()
comparison.explore()
input("again? ")
asyncio.run(from_a_coroutine())
print("as before:", state() == before, comparison.passed)
"""


def test_a_script_explores_twice_and_goes_on_as_it_was(launch, tmp_path):
    terminal = launch("-c", EXPLORING, command=sys.executable, TMPDIR=str(tmp_path))
    terminal.expect("Starts at first")
    terminal.expect("Reading the dumps again", "R")
    terminal.expect("again?", "q")
    terminal.screen.reset()
    terminal.expect("Starts at first", "\r")
    terminal.expect("as before: True False", "q")
    assert terminal.exit_status() == 0


@pytest.mark.parametrize(
    "moment, way",
    [
        ("app.Explorer.compose", "signal.raise_signal(signal.SIGTERM)"),
        ("opening._scan", "signal.raise_signal(signal.SIGTERM)"),
        ("opening._scan", "signal.raise_signal(signal.SIGINT)"),
        ("opening._scan", "active_app.get().post_message(Key('ctrl+c', None))"),
    ],
)
def test_leaving_before_the_first_screen_is_filled_in_restores_the_terminal(launch, moment, way):
    script = f"""
import signal
from textual.app import active_app
from textual.events import Key
from probe_tui.tui import app, cli, opening

def leave_first(*arguments, go_on={moment}):
    {way}
    return go_on(*arguments)

{moment} = leave_first
signal.signal(signal.SIGINT, signal.default_int_handler)
cli.main()
"""
    terminal = launch("-c", script, *SAMPLE_PAIR, "--jobs", "1", command=sys.executable)
    assert terminal.exit_status() in (0, 130), terminal.received[-300:]
    assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    assert terminal.received.rindex(b"\x1b[?1049l") > terminal.received.rindex(b"\x1b[?1049h")
