"""Shows whether a change altered any result: compares what two commits export for the same dumps.

    python tools/compare_exports.py OLD [NEW] [--dumps FOLDER ...]

Without NEW, the working tree is compared with OLD. The dumps are those in sample_dumps/ and tests/data/,
and in each FOLDER. The exit status is 1 if any report, export or exit status differs by a byte.
"""

import argparse
import difflib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path

from click.testing import CliRunner

ROOT = Path(__file__).resolve().parents[1]
_LINES_SHOWN = 6

# The ratio view has every column of a row.
_ALL_COLUMNS = ("--view", "ratio", "--export", "-")
_OUTPUTS = (
    ("--report",),
    ("--json",),
    _ALL_COLUMNS,
    ("--view", "trend", "--export", "-"),
    ("--view", "settings", "--export", "-"),
)
_OPTIONS = (("--rtol", "1e-3"), ("--precision", "bf16", "--loss-scale", "1024"), ("--category", "backward"))

Command = tuple[Path, tuple[str, ...]]  # the working folder and the arguments


def find_pairs(folders: list[Path]) -> Iterator[Command]:
    yield ROOT / "sample_dumps", ("run_a", "run_b")
    for folder in (ROOT / "sample_dumps", ROOT / "tests/data", *folders):
        for answer in sorted(folder.rglob("answer.json")):
            yield from ((answer.parent, tuple(run["args"])) for run in json.loads(answer.read_text()))
        for golden in sorted(folder.rglob("golden")):
            if (golden.parent / "test").exists():
                yield golden.parent, ("golden", "test")


def list_commands(folders: list[Path]) -> Iterator[Command]:
    for folder, arguments in dict.fromkeys(find_pairs(folders)):
        yield from ((folder, (*arguments, *output)) for output in _OUTPUTS)
        if len(arguments) == 2:
            golden, test = arguments
            variants = [(test,), (test, golden), (golden, test, "--noise", golden), (*arguments, "--replay")]
            for variant in (*variants, *((*arguments, *options) for options in _OPTIONS)):
                yield from ((folder, (*variant, *output)) for output in (("--json",), _ALL_COLUMNS))


def run_commands(commands: list[Command]) -> dict[str, str]:
    """The exit status and output of each, from whichever probe_tui this process imports."""
    main = entry_points(group="console_scripts")["probe-tui"].load()
    outputs = {}
    for folder, arguments in commands:
        os.chdir(folder)
        result = CliRunner().invoke(main, [*arguments, "--jobs", "0", "--no-cache"])
        outputs[f"{folder}: {' '.join(arguments)}"] = f"exit status {result.exit_code}\n{result.output}"
    return outputs


def start_commit(commit: str | None, scratch: Path, folders: list[Path]) -> subprocess.Popen[bytes]:
    tree = ROOT
    if commit is not None:
        tree = Path(tempfile.mkdtemp(dir=scratch))
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    command = [sys.executable, __file__, "--print", "--dumps", *map(str, folders)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(tree)})


def report_differences(old: dict[str, str], new: dict[str, str]) -> int:
    changed = [command for command in old if old[command] != new[command]]
    for command in changed:
        lines = difflib.unified_diff(old[command].splitlines(), new[command].splitlines(), n=0, lineterm="")
        print(command, *list(lines)[2 : 2 + _LINES_SHOWN], "", sep="\n")
    print(f"{len(changed):,} of {len(old):,} outputs differ")
    return 1 if changed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old", nargs="?", default="HEAD", metavar="OLD")
    parser.add_argument("new", nargs="?", metavar="NEW")
    parser.add_argument("--dumps", nargs="*", type=Path, default=[], metavar="FOLDER")
    parser.add_argument("--print", action="store_true", help="print the outputs of one tree, as JSON")
    options = parser.parse_args()
    folders = [folder.resolve() for folder in options.dumps]
    if options.print:
        print(json.dumps(run_commands(list(list_commands(folders)))))
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        processes = [start_commit(commit, Path(scratch), folders) for commit in (options.old, options.new)]
        old, new = (json.loads(process.communicate()[0]) for process in processes)
    return report_differences(old, new)


if __name__ == "__main__":
    sys.exit(main())
