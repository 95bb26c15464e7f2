"""When writing fails, or the program itself does."""

import contextlib
import errno
import gc
import io
import os
import signal
import subprocess
import sys

import pytest
from damage import SAMPLES

import probe_tui
from probe_tui import ProbeError, open_run
from probe_tui.core.engine.scan import Scan
from probe_tui.core.options import make_options
from probe_tui.core.report.sheets import make_sheet
from probe_tui.core.report.xlsx import write_xlsx
from probe_tui.parsers import registry
from probe_tui.tui.app import Explorer
from probe_tui.tui.launch import explore

# To a writer, a limit on file size is a full disk, and it binds root too.
WITH_FULL_DISK = """
import resource
from probe_tui.tui.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))
main()
"""


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
def test_a_full_disk_leaves_the_earlier_export_whole(tmp_path, name):
    path = tmp_path / name
    path.write_text("earlier")
    arguments = [SAMPLES["paddle"], "--jobs", "0", "--no-cache", "--export", path]
    result = subprocess.run(
        [sys.executable, "-B", "-c", WITH_FULL_DISK, *arguments], capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr) == (2, f"probe-tui: cannot write {path}: file too large\n")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


@pytest.mark.parametrize("room", [0, 1000, 5000])
def test_a_workbook_that_fails_midway_is_silent_when_collected(monkeypatch, room):
    class Filling(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    noise = []
    monkeypatch.setattr(sys, "unraisablehook", noise.append)
    table = probe_tui.compare(SAMPLES["paddle"], jobs=0).rows._table
    with Filling() as file, pytest.raises(OSError, match="no space left"):
        write_xlsx(make_sheet("tensors", table, table.position), file)
    gc.collect()
    assert not noise


def test_a_file_without_write_permission_is_kept(command, tmp_path, monkeypatch):
    path = tmp_path / "rows.csv"
    path.write_text("earlier")
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # root is not bound by permissions
    result = command(SAMPLES["paddle"], "--export", path)
    assert (result.exit_code, path.read_text()) == (2, "earlier")
    assert "not a writable file" in result.output


def test_an_export_to_a_symlink_loop_is_refused(command, tmp_path):
    (tmp_path / "rows.csv").symlink_to("rows.csv")
    result = command(SAMPLES["paddle"], "--export", tmp_path / "rows.csv")
    assert result.exit_code == 2
    assert "cannot write" in result.output


@pytest.mark.skipif(sys.flags.dev_mode, reason="development mode shows the traceback")
@pytest.mark.parametrize(
    ("owner", "name"), [(registry, "open_run"), (Scan, "_evaluate"), (probe_tui.Comparison, "report")]
)
def test_an_unexpected_error_is_one_line_and_status_2(command, monkeypatch, owner, name):
    def broken(*_):
        raise KeyError("lost")

    monkeypatch.setattr(owner, name, broken)
    result = command(SAMPLES["paddle"])
    assert result.exit_code == 2
    (line,) = result.output.splitlines()
    assert "KeyError: 'lost'" in line


def test_an_interrupt_that_a_library_swallows_is_still_status_130(command, monkeypatch):
    def report(_):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return "first line\nlast line"

    monkeypatch.setattr(probe_tui.Comparison, "report", report)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        assert command(SAMPLES["paddle"]).exit_code == 130
    finally:
        signal.signal(signal.SIGINT, inherited)


def test_the_explorer_hands_on_an_error_without_a_traceback(monkeypatch, capfd):
    def unreachable(_):
        raise ProbeError("the scheduler does not answer")

    run = Explorer.run
    monkeypatch.setattr(Explorer, "run", lambda app, loop: run(app, headless=True))
    monkeypatch.setattr(Scan, "_make_executor", unreachable)
    scan = Scan(open_run(SAMPLES["paddle"]), None, make_options(jobs=0), live=True)
    with pytest.raises(ProbeError, match="does not answer"):
        explore(scan, "tensors", "", None)
    assert "Traceback" not in "".join(capfd.readouterr())
