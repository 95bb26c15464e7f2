"""--replay, and the keys r and x."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from explorer import SAMPLES, exploring
from replay.calls import Dump, normal, torch

from probe_tui.tui.cli import main

GELU = "Functional.gelu.0.forward"


@pytest.fixture
def pair(tmp_path):
    """The test run's GELU is 5% off."""
    for side, factor in (("golden", 1.0), ("test", 1.05)):
        dump = Dump(tmp_path / side)
        x = normal(8, 16)
        dump.call("Functional.gelu", x, output=torch.nn.functional.gelu(x) * factor)
        dump.call("Torch.tanh", torch.nn.functional.gelu(x) * factor)
        dump.write()
    return tmp_path / "golden", tmp_path / "test"


def run(*arguments, jobs=0):
    return CliRunner().invoke(main, [*map(str, arguments), "--replay", "--json", f"--jobs={jobs}"])


def test_one_run_needs_no_golden(pair):
    assert run(pair[0]).exit_code == 0
    result = run(pair[1], jobs=1)
    assert result.exit_code == 1
    assert [row["name"] for row in json.loads(result.stdout)["suspects"]] == [f"{GELU}.output.0"]


def test_two_runs_say_which_is_wrong(pair):
    assert json.loads(run(*pair).stdout)["summary"].startswith("The test run is wrong")
    assert json.loads(run(*reversed(pair)).stdout)["summary"].startswith("The golden run is wrong")
    assert run(*pair, "--category", "golden").exit_code == 0


def test_a_real_dump_passes():
    result = run(SAMPLES / "run_a", "--step", "0")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["counts"]["unchecked"] == 2  # each rank's all_reduce


def test_a_format_without_calls_exits_2():
    result = run(next((SAMPLES / "grad_probe").iterdir()))
    assert result.exit_code == 2
    assert "records no single ops" in result.output


@pytest.mark.parametrize("replay", [False, True])
def test_r_says_which_side_is_wrong(pair, replay):
    async def walk():
        async with exploring(*pair, replay=replay) as driver:
            text = await driver.press("s", "r")
            assert "The test side is wrong." in text
            assert "error 0.05" in text
            if not replay:
                assert "Both sides are right" in await driver.press("escape", "G", "r")

    asyncio.run(walk())


def test_x_writes_a_script_that_needs_no_dump(pair, tmp_path):
    # Neither the name of a call nor a text argument may become code.
    hostile = "0'''\"\"\"\n);raise SystemExit(7)#"
    index = pair[0] / "step0" / "rank0" / "dump.json"
    index.write_text(index.read_text().replace("gelu.0", "gelu." + json.dumps(hostile)[1:-1]))
    script = tmp_path / "report.py"

    async def walk():
        async with exploring(*pair) as driver:
            await driver.press("s")
            assert "part of the dump" in await driver.answer("x", str(pair[1] / "a.py"))
            await driver.press("escape")
            await driver.answer("x", str(script))

    asyncio.run(walk())
    for path in pair:
        path.rename(path.with_suffix(".gone"))
    assert "probe_tui" not in script.read_text()
    output = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert "SystemExit(7)" in output
    golden, test = map(float, re.findall(r"error of the dump: (\S+)", output))
    assert golden < 1e-6
    assert test == pytest.approx(0.05, rel=0.01)
    assert all(float(error) < 1e-6 for error in re.findall(r"error on cpu: (\S+)", output))
