"""Scores probe-tui and `msprobe compare -da` on the pairs that generate.py wrote, as Markdown."""

import argparse
import json
import shutil
import sys
from pathlib import Path

from answers import ask_msprobe, ask_probe_tui
from plan import MODELS
from tables import Result, markdown

TOOLS = {"probe-tui": ask_probe_tui, "msprobe": ask_msprobe}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--tool", choices=TOOLS, help="only this one; each is looked up on PATH")
    options = parser.parse_args()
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

    results = []
    for tool in tools:
        for pair in pairs:
            print(tool, pair["test"], file=sys.stderr)
            results.append(Result(tool, pair, TOOLS[tool](tool, root, pair)))
    print(markdown(results))


if __name__ == "__main__":
    main()
