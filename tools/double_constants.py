"""Doubles each constant of the judge in turn, and lists those for which no test fails.

It works on a copy of the tree. A run takes some minutes, so it is no part of `.ci/run`.
"""

import ast
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = ("judge/*.py", "flow/order.py", "measure/rows.py", "measure/widened.py")
TESTS = (
    "growth",
    "sets",
    "rows",
    "first_line",
    "study",
    "verdicts",
    "diagnosis",
    "exactness",
    "ranks",
    "kinds",
    "ports",
    "checkpoints",
    "curves",
    "training",
    "equivalent_models",
    "replicas",
)
# These bound the cost of a run, or only have to be large. No verdict depends on their value.
BOUNDS = (
    "_MOST_DAMAGED_FILES",
    "_MAX_FOLLOWED",
    "_MOST_SETTINGS",
    "_MOST_SUMS",
    "_FLAT_WIDTH",
    "_SAMPLE",
    "_MOST",
    "NONFINITE",
)


def constants(source: str) -> Iterator[ast.Constant]:
    """The numbers in the assignments at a module's top level. Of `2**20` or `1 / 3`, only the first."""

    def numbers(node: ast.AST) -> Iterator[ast.Constant]:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float) and node.value:
            yield node
        for child in [node.left] if isinstance(node, ast.BinOp) else ast.iter_child_nodes(node):
            yield from numbers(child)

    for node in ast.walk(ast.parse(source)):
        is_top = isinstance(node, ast.Assign) and node.col_offset == 0
        if is_top and ast.unparse(node.targets[0]) not in BOUNDS:
            yield from numbers(node.value)


def doubled(source: str, number: ast.Constant) -> str:
    lines = source.encode().splitlines(keepends=True)
    line = lines[number.lineno - 1]
    value = repr(2 * ast.literal_eval(number)).encode()
    lines[number.lineno - 1] = line[: number.col_offset] + value + line[number.end_col_offset :]
    return b"".join(lines).decode()


def passes(tree: Path) -> bool:
    command = [sys.executable, "-B", "-m", "pytest", "-qx", *(f"tests/core/test_{name}.py" for name in TESTS)]
    return not subprocess.run(command, cwd=tree, capture_output=True, check=False).returncode


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        ignored = shutil.ignore_patterns(".*", "__pycache__")
        tree = shutil.copytree(ROOT, Path(folder) / "tree", symlinks=True, ignore=ignored)
        if not passes(tree):
            sys.exit("the tests fail before anything is doubled")
        untested = total = 0
        for path in sorted(path for pattern in SOURCES for path in tree.glob(f"probe_tui/core/{pattern}")):
            source = path.read_text()
            for number in constants(source):
                path.write_text(doubled(source, number))
                total += 1
                if passes(tree):
                    untested += 1
                    print(
                        f"{path.name}:{number.lineno}: no test fails if {number.value} is doubled", flush=True
                    )
            path.write_text(source)
    print(f"{total - untested} of {total} constants have a test")
    return bool(untested)


if __name__ == "__main__":
    sys.exit(main())
