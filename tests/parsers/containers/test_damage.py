"""Whatever is done to a file, reading it gives values or a plain error."""

import random
from contextlib import suppress
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pytest

from probe_tui.parsers.containers import read_members
from probe_tui.parsers.errors import DumpError

DATA = Path(__file__).parents[2] / "data" / "containers"
NAMES = [
    *sorted(path.name for path in DATA.iterdir() if path.suffix in (".pt", ".safetensors")),
    *("a.npy", "stored.npz", "deflated.npz", "a.h5"),
]
TRIALS = 100


@pytest.fixture(params=NAMES)
def sample(request, tmp_path):
    path, grid = tmp_path / request.param, np.arange(12.0).reshape(3, 4)
    if path.suffix == ".npy":
        np.save(path, grid)
    elif path.suffix == ".npz":
        (np.savez if path.stem == "stored" else np.savez_compressed)(path, w=grid.T, names=["a", "b"])
    elif path.suffix == ".h5":
        with h5py.File(path, "w", libver="latest") as file:
            file["layer/w"], file["soft"] = grid, h5py.SoftLink("layer/w")
            file.create_dataset("packed", data=grid, compression="gzip")
    else:
        path.write_bytes((DATA / path.name).read_bytes())
    return path


def readable_arrays(path):
    arrays = {}
    with suppress(DumpError, OSError):
        for member in read_members(path, path.parent):
            if member.array is not None:
                with suppress(DumpError, OSError):
                    arrays[member.key] = [chunk.tobytes() for chunk in islice(member.array.chunks(64), 100)]
    return arrays


def test_a_cut_file_never_gives_wrong_values(sample):
    content, whole = sample.read_bytes(), readable_arrays(sample)
    assert whole
    for length in [*range(16), *random.Random(0).choices(range(len(content)), k=TRIALS), len(content) - 1]:
        sample.write_bytes(content[:length])
        assert all(values == whole[key] for key, values in readable_arrays(sample).items()), length


@pytest.mark.filterwarnings("ignore")  # NumPy and Python remark on odd type codes and escapes
def test_a_flipped_bit_raises_only_plain_errors(sample):
    content, chance = sample.read_bytes(), random.Random(0)
    for _ in range(TRIALS):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
        sample.write_bytes(damaged)
        readable_arrays(sample)
