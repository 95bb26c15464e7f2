"""The lines of the table, and the Markdown that is printed."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from probe_tui.core.measure import native

_VERSIONS = """
import sys
from importlib.metadata import version
print(", ".join(f"{name} {version(name)}" for name in sys.argv[1:]))
"""


@dataclass(frozen=True)
class Result:
    work: str
    ours: str
    beside: str = ""
    ratio: str = ""
    target: str = ""
    is_met: bool | None = None  # None without a target, or without the peer's figure

    def markdown(self) -> str:
        met = {True: "yes", False: "**no**", None: ""}[self.is_met]
        return f"| {' | '.join((self.work, self.ours, self.beside, self.ratio, self.target, met))} |"


HEADING = "| Work | probe-tui | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|"


def seconds(value: float) -> str:
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.{2 if value < 10 else 1}f} s"


def megabytes(value: float) -> str:
    return f"{value / 1e6:,.0f} MB"


def faster(work: str, ours: float, peer: str, theirs: float | None, factor: float) -> Result:
    target = f"{factor:g}× faster"
    if theirs is None:
        return Result(work, seconds(ours), f"{peer}: not run", "", target)
    beside, ratio = f"{peer}: {seconds(theirs)}", theirs / ours
    return Result(
        work, seconds(ours), beside, f"{ratio:.{1 if ratio >= 10 else 2}f}× faster", target, ratio >= factor
    )


def slower(work: str, ours: float, peer: str, theirs: float, limit: float | None) -> Result:
    target, is_met = (f"at most {limit:g}×", ours <= limit * theirs) if limit else ("", None)
    beside = f"{peer}: {seconds(theirs)}"
    return Result(work, seconds(ours), beside, f"{ours / theirs:#.3g}× the time", target, is_met)


def leaner(ours: int, theirs: int | None, limit: float | None) -> Result:
    work, target = "… its memory", f"at most {limit:.2f}×" if limit else ""
    if theirs is None:
        return Result(work, megabytes(ours), "not run", "", target)
    is_met = ours <= limit * theirs if limit else None
    return Result(
        work, megabytes(ours), megabytes(theirs), f"{ours / theirs:.2f}× the memory", target, is_met
    )


def within_memory(work: str, ours: int, limit: float) -> Result:
    return Result(work, megabytes(ours), "", "", f"under {megabytes(limit)}", ours < limit)


def within_time(work: str, ours: float, limit: float) -> Result:
    return Result(work, seconds(ours), "", "", f"under {seconds(limit)}", ours < limit)


def describe_machine(msprobe_python: Path | None, paddle_python: Path | None) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory = psutil.virtual_memory().total / 2**30
    environments = [
        (sys.executable, "probe-tui", "numpy", "textual", "h5py"),
        (msprobe_python, "mindstudio-probe", "torch", "pandas"),
        (paddle_python, "paddlepaddle", "xlsxwriter"),
    ]
    versions = [
        subprocess.check_output([python, "-c", _VERSIONS, *names], text=True).strip()
        for python, *names in environments
        if python
    ]
    return (
        f"{models[0]}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB; "
        f"{platform.system()} {platform.release()}; load {os.getloadavg()[0]:.1f} at the start.\n"
        f"Python {platform.python_version()}; {'; '.join(versions)}; {native.describe()}."
    )
