import shutil

import pytest
from click.testing import CliRunner
from damage import SAMPLES

from probe_tui.tui.cli import main


@pytest.fixture
def command():
    def invoke(*arguments):
        return CliRunner().invoke(
            main, ["--jobs", "0", "--no-cache", *map(str, arguments)], catch_exceptions=False
        )

    return invoke


@pytest.fixture
def copy_of(tmp_path):
    return lambda sample, name="copy": shutil.copytree(SAMPLES[sample], tmp_path / name)
