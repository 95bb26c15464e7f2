"""The command of 0.1.0. The flags that are also keywords of `compare` are in test_options.py."""

import json
import signal
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

import probe_tui


def test_the_console_script(pair):
    (script,) = entry_points(group="console_scripts", name="probe-tui")
    code = f"import sys, {script.module} as module; sys.exit(module.{script.attr}())"
    result = subprocess.run([sys.executable, "-c", code, *pair, "--json"], capture_output=True)
    assert (result.returncode, json.loads(result.stdout)["failing"]) == (1, 1)


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help(command, flag):
    result = command(flag)
    assert result.status == 0 and "--export" in result.out


def test_version(command):
    result = command("--version")
    assert result.status == 0 and probe_tui.__version__ in result.out


def test_tab_completion(command, monkeypatch):
    monkeypatch.setenv("_PROBE_TUI_COMPLETE", "zsh_source")
    result = command()
    assert result.status == 0 and "probe-tui" in result.out


def test_the_report_is_the_default_without_a_terminal(command, pair):
    result = command(*pair, "--report")
    assert "off" in result.out
    assert command(*pair) == result


def test_format(command, format_and_pair):
    name, runs = format_and_pair
    assert command(*runs, "--format", name).status == 1
    assert command(*runs, "--format", "recsdk" if name == "paddle" else "paddle").status == 2


def test_export_combines_with_the_reports(command, pair, tmp_path):
    assert json.loads(command(*pair, "--export", tmp_path / "a.csv", "--json").out)["status"] == "fail"
    assert command(*pair, "--export", tmp_path / "b.csv", "--report") == command(*pair, "--report")
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes() != b""


def test_filter_does_not_change_the_status(command, pair):
    result = command(*pair, "--filter", "!failing", "--export", "-")
    _, line = result.out.splitlines()
    assert result.status == 1 and ",same," in line


def test_plots(command, samples, tmp_path):
    pytest.importorskip("matplotlib", reason="needs the extra `plot`")
    runs = samples / "grad_probe" / "golden", samples / "grad_probe" / "test"
    assert command(*runs, "--filter", "rank:1 name:head.bias", "--plots", tmp_path).status == 1
    assert (tmp_path / "rank1" / "head.bias.png").read_bytes().startswith(b"\x89PNG")


def test_status_0_and_1(command, pair, samples):
    golden, test = pair
    assert command(golden, golden).status == command(test).status == 0
    assert command(golden, test).status == command(samples / "paddle" / "test").status == 1


def test_status_2(command, pair, tmp_path):
    for arguments in (
        [],
        [*pair, "--no-such-flag"],
        [tmp_path / "absent"],
        [tmp_path],
        [*pair, "--category", "no_such_category"],
        [*pair, "--export", pair[0] / "inside.csv"],
    ):
        result = command(*arguments)
        assert result.status == 2 and result.err, arguments


def test_status_130(sample_pair):
    with subprocess.Popen(
        [sys.executable, "-m", "probe_tui", *sample_pair, "--jobs", "0", "--export", "-"],
        stdout=subprocess.PIPE,
        # A background job would pass on that SIGINT is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # The export is larger than a pipe holds, so the command cannot end before the signal.
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130
