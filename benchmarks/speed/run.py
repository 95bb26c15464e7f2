"""Measures probe-tui beside its peers, and prints the table as Markdown. Needs Linux.

The data is generated on first use and kept in FOLDER: about 20 GB, and 8 GB for each huge pair.
msprobe and Paddle write their own dumps, so --no-peers finds them only in this interpreter.
The exit status is 1 if a case could not be measured. A missed target only shows in the table.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from cases import CASES
from processes import BenchmarkError
from programs import Setup, compile_package
from results import HEADING, Result, describe_machine


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=1, help="of the data; the targets are meant for 1")
    parser.add_argument("--no-peers", action="store_true", help="skip msprobe and Paddle")
    for peer in ("msprobe", "paddle"):
        where = f"the interpreter that has {peer}, if not this one"
        parser.add_argument(f"--{peer}-python", type=Path, default=Path(sys.executable), help=where)
    return parser.parse_args()


def main() -> int:
    options = parse_options()

    def peer_python(peer: str) -> Path | None:
        is_needed = not options.no_peers and any(case.startswith((peer, "scaling")) for case in options.cases)
        return getattr(options, f"{peer}_python").absolute() if is_needed else None

    setup = Setup(options.folder.resolve(), options.scale, peer_python("msprobe"), peer_python("paddle"))
    try:
        print(describe_machine(setup.msprobe_python, setup.paddle_python))
    except (OSError, subprocess.CalledProcessError):
        sys.exit("A peer is missing. Install requirements.txt, name its interpreter, or give --no-peers.")
    compile_package()
    print(f"\n{HEADING}", flush=True)
    status = 0
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # the user's stored results are neither used nor pushed out
        for name in options.cases:
            try:
                for result in CASES[name](setup):
                    print(result.markdown(), flush=True)
            except BenchmarkError as error:
                print(Result(name, "not measured", is_met=False).markdown(), flush=True)
                print(f"{name}: {error}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
