"""Asks each tool about a pair, through its command line, and brings the answers into one form."""

import json
import os
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

Pair = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    fails: bool = False
    # The top suspect, as the test's dump names it, or golden's if the test has no such row.
    test_name: str = ""
    golden_name: str = ""
    module: str = ""
    sources: int = 0
    error: str = ""


def ask_probe_tui(command: str, root: Path, pair: Pair) -> Answer:
    done = run([command, root / pair["golden"], root / pair["test"], "--json", "--no-cache"])
    if done.returncode not in (0, 1) or not done.stdout:
        return broken(done)
    suspects = json.loads(done.stdout)["suspects"]
    top = suspects[0] if suspects else {}
    return Answer(
        fails=done.returncode == 1,
        test_name=top.get("test_name") or "",
        golden_name=top.get("name") or "",
        module=top.get("module") or "",
        sources=sum(suspect["cause"] == "source" for suspect in suspects),
    )


def ask_msprobe(command: str, root: Path, pair: Pair) -> Answer:
    # Inside the dump, so that a dump made again loses the old answer.
    stored = root / pair["test"] / "msprobe_answer.json"
    if stored.exists():
        return Answer(**json.loads(stored.read_text()))
    answer = first_difference(command, root / pair["golden"] / "step0", root / pair["test"] / "step0")
    if not answer.error:
        stored.write_text(json.dumps(asdict(answer)))
    return answer


def first_difference(command: str, golden: Path, test: Path) -> Answer:
    """msprobe's exit status carries no verdict. It writes `diff_analyze` only if it finds a difference."""
    with tempfile.TemporaryDirectory() as output:
        done = run([command, "compare", "-gp", golden, "-tp", test, "-o", output, "-da"])
        if done.returncode or not any(Path(output).glob("compare_result_rank0*.json")):
            return broken(done)
        for findings in Path(output).glob("diff_analyze_*.json"):
            nodes = json.loads(findings.read_text())["rank_0"]
            return Answer(fails=True, test_name=nodes[0]["op_name"], sources=len(nodes))
    return Answer()


def run(command: list[str | Path]) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def broken(done: subprocess.CompletedProcess[str]) -> Answer:
    last_line = (done.stderr or done.stdout).strip().rpartition("\n")[2]
    return Answer(error=f"exit {done.returncode}: {last_line}")
