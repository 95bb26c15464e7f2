"""Scores probe-tui and `msprobe compare -da` on the pairs that generate.py wrote, as Markdown."""

import argparse
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from answers import Pair, ask_msprobe, ask_probe_tui
from plan import CALIBRATION_MODELS, MODELS
from tables import Result, markdown

TOOLS = {"probe-tui": ask_probe_tui, "msprobe": ask_msprobe}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=CALIBRATION_MODELS,
        help="default: all but the held-out",
    )
    parser.add_argument("--tool", choices=TOOLS, help="only this one; each is looked up on PATH")
    parser.add_argument("--jobs", type=int, default=1, help="pairs to compare at a time")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    root = options.folder.resolve()

    tools = [options.tool] if options.tool else list(TOOLS)
    for tool in tools:
        if not shutil.which(tool):
            parser.error(f"{tool} is not on PATH")
    pairs = []
    for model in options.models:
        manifest = root / model / "manifest.json"
        if not manifest.exists():
            parser.error(f"{manifest} is missing: run generate.py for {model}")
        pairs += json.loads(manifest.read_text())

    def ask(question: tuple[str, Pair]) -> Result:
        tool, pair = question
        sys.stderr.write(f"{tool} {pair['test']}\n")
        return Result(tool, pair, TOOLS[tool](tool, root, pair))

    # msprobe reads only its own dumps.
    questions = [
        (tool, pair) for tool in tools for pair in pairs if tool != "msprobe" or pair["dumper"] == "msprobe"
    ]
    with ThreadPoolExecutor(options.jobs) as pool:
        print(markdown(list(pool.map(ask, questions))))


if __name__ == "__main__":
    main()
