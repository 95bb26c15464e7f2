"""What a user would write in place of a tool. Each loop prints the number of pairs that it accepts."""

import mmap
import sys
from pathlib import Path

import numpy as np


def allclose(golden: Path, test: Path) -> int:
    return sum(np.allclose(np.load(test / path.name), np.load(path)) for path in golden.iterdir())


def read(golden: Path, test: Path) -> int:
    # It starts on a page. A large bytearray starts just after one, and some CPUs copy slowly to there.
    buffer = mmap.mmap(-1, 2**20, access=mmap.ACCESS_COPY)

    def size(path: Path) -> int:
        with path.open("rb", buffering=0) as file:
            return sum(iter(lambda: file.readinto(buffer), 0))

    return sum(size(path) > 0 < size(test / path.name) for path in golden.iterdir())


if __name__ == "__main__":
    loop = {"allclose": allclose, "read": read}[sys.argv[1]]
    print(loop(Path(sys.argv[2]), Path(sys.argv[3])))
