"""Replay says how to install torch, and the script can be written without it."""

import asyncio
import sys

import pytest
from click.testing import CliRunner
from explorer import SAMPLE_PAIR, exploring

from probe_tui.tui.cli import main

ADVICE = "pip install 'probe-tui[torch]'"


@pytest.fixture(autouse=True)
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def test_the_command_exits_2():
    result = CliRunner().invoke(main, [str(SAMPLE_PAIR[0]), "--replay", "--report"])
    assert result.exit_code == 2
    assert ADVICE in result.output


def test_the_keys(tmp_path):
    async def walk():
        async with exploring(*SAMPLE_PAIR, steps=0, ranks=0) as driver:
            await driver.answer("/", "Module.")
            assert "A module cannot be replayed" in await driver.press("r")
            await driver.answer("/", "Functional.gelu.0.forward")
            assert ADVICE in await driver.press("r")
            await driver.answer("x", str(tmp_path / "gelu.py"))

    asyncio.run(walk())
    assert "torch.nn.functional.gelu" in (tmp_path / "gelu.py").read_text()
