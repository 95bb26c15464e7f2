"""Change any one stored tensor of a run grossly: the comparison fails, or says that it did not judge it.

The tensors are found and changed without our own readers, which would not find what they overlook.
"""

import csv
import io
import json
import random
import re
import shutil
import struct
import zipfile
import zlib
from functools import partial
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from builders import write_safetensors
from damage import SAMPLES, files_by_kind
from rounds import rounds

from probe_tui import compare

DATA = Path(__file__).parents[1] / "data"
TRIALS = rounds(6)  # for each container, and for each kind of file in a sample
DTYPES = ["f8", "f4", "f2", ml_dtypes.bfloat16, "i8", "i4", "u1"]


def gross(values):
    return ~values if values.dtype == bool else (3 * values + 5).astype(values.dtype)


def assert_noticed(before, after, what):
    assert before.passed
    assert not after.passed or after.counts["unchecked"] > before.counts["unchecked"], what
    assert "identical" not in after.as_dict()["summary"], what


def each(save):
    """Saves the arrays one after the other into the same open file."""

    def write(path, arrays):
        with path.open("wb") as stream:
            for name, values in arrays.items():
                save(stream, {name: values})

    return write


def at_once(save):
    def write(path, arrays):
        with path.open("wb") as stream:
            save(stream, arrays)

    return write


def as_tensors(arrays):
    torch = pytest.importorskip("torch")
    return {
        name: torch.from_numpy(values.astype("f8")).to(getattr(torch, values.dtype.name))
        for name, values in arrays.items()
    }


def save_torch(stream, arrays, **options):
    first, *others = as_tensors(arrays).values()
    if others:
        first.attached = others.pop()
    pytest.importorskip("torch").save({"first": first, "nested": [(t, 1) for t in others]}, stream, **options)


def save_fields(stream, arrays):
    record = np.zeros((), [(name, values.dtype, values.shape) for name, values in arrays.items()])
    for name, values in arrays.items():
        record[name] = values
    np.save(stream, record)


def write_hdf5(path, arrays, attributes=False, **options):
    with h5py.File(path, "w") as file:
        file["anchor"] = 0
        for number, (name, values) in enumerate(arrays.items()):
            values = values.view("V2") if values.dtype.name == "bfloat16" else values
            if attributes:
                file["anchor" if number % 2 else "/"].attrs[name] = values
            else:
                file.create_dataset(f"group{number % 2}/{name}", data=values, **options)


def write_distcp(path, arrays):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    checkpoint.save(as_tensors(arrays), checkpoint_id=path, no_dist=True)


save_legacy = partial(save_torch, _use_new_zipfile_serialization=False)
CONTAINERS = {
    "npy, appended": each(lambda stream, arrays: np.save(stream, *arrays.values())),
    "npy, fields": at_once(save_fields),
    "npz": at_once(lambda stream, arrays: np.savez(stream, **arrays)),
    "npz, appended": each(lambda stream, arrays: np.savez_compressed(stream, **arrays)),
    "torch": at_once(save_torch),
    "torch, appended": each(save_torch),
    "legacy torch": at_once(save_legacy),
    "legacy torch, appended": each(save_legacy),
    "distcp": write_distcp,
    "safetensors": at_once(write_safetensors),
    "safetensors, appended": each(write_safetensors),
    "hdf5": write_hdf5,
    "hdf5, gzip": partial(write_hdf5, compression="gzip"),
    "hdf5, attributes": partial(write_hdf5, attributes=True),
}


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("seed", range(TRIALS))
def test_in_every_container(tmp_path, container, seed):
    chance = np.random.default_rng([seed, zlib.crc32(container.encode())])
    arrays = {
        f"t{n}": chance.uniform(1, 50, chance.integers(2, 6, chance.integers(1, 4))).astype(
            DTYPES[chance.integers(len(DTYPES))]
        )
        for n in range(chance.integers(2, 6))
    }
    CONTAINERS[container](golden := tmp_path / "golden", arrays)
    before = compare(golden, golden, jobs=0)
    for name, values in arrays.items():
        CONTAINERS[container](tmp_path / name, arrays | {name: gross(values)})
        assert_noticed(before, compare(golden, tmp_path / name, jobs=0), name)


def overwrite(path, start, size):
    """With bytes that are large and finite in every float type."""
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\x5a" * size)


def change_npy(path, chance):
    np.save(path, gross(np.load(path)))


def change_torch(path, chance):
    with zipfile.ZipFile(path) as archive:
        entry = chance.choice([entry for entry in archive.infolist() if "/data/" in entry.filename])
    lengths = struct.unpack_from("<HH", path.read_bytes(), entry.header_offset + 26)
    overwrite(path, entry.header_offset + 30 + sum(lengths), entry.file_size)


def change_raw(path, chance):
    size = path.stat().st_size
    overwrite(path, chance.randrange(size // 8) * 8, 8)


def change_table(path, chance):
    overwrite(path, 0, path.stat().st_size)


def change_op_file(path, chance):
    """The tensor that the op looked up or added. A notice says that its offsets and shards are left out."""
    content = path.read_bytes()
    converted = next(
        path.parent.glob(f"*/{path.name}.{'output.0' if 'Gather' in path.name else 'input.2'}.npy")
    )
    stored = np.load(converted).tobytes()
    overwrite(path, content.rindex(stored), len(stored))


def change_recording(path, chance):
    with h5py.File(path, "r+") as file:
        entry = chance.choice(json.loads(zlib.decompress(file["trace"][:].tobytes()))["tensors"])
        (segment, start), size = (
            entry["at"],
            np.prod(entry["shape"], dtype=int) * np.dtype(entry["dtype"]).itemsize,
        )
        file[f"segments/{segment}"][start : start + size] = 0x5A


def change_losses(path, chance):
    losses = json.loads(path.read_text())
    losses[chance.choice(list(losses))] += 5
    path.write_text(json.dumps(losses))


def change_summary(path, chance):
    rows = list(csv.reader(io.StringIO(path.read_text("utf-8"))))
    row = chance.choice(rows[1:])
    row[1:4] = (str(3 * float(figure)) for figure in row[1:4])
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def change_log(path, chance):
    figure = re.compile(r"(?<=value = )\S+|(?<=max=)[^,]+")
    lines = path.read_text().splitlines(keepends=True)
    at = chance.choice([n for n, line in enumerate(lines) if figure.search(line)])
    lines[at] = figure.sub(lambda found: f"{3 * abs(float(found[0])) + 5:e}", lines[at])
    path.write_text("".join(lines))


CHANGES = {
    ".npy": change_npy,
    ".pt": change_torch,
    "model-.data--of-": change_raw,
    "slice.data": change_table,
    "op file": change_op_file,
    "rank.h": change_recording,
    "_rank_loss.json": change_losses,
    "grad_summary_.csv": change_summary,
    "worker_cpu": change_log,
    "engine.log": change_log,
}
WITHOUT_TENSORS = {"dump.json", "stack.json", "construct.json", "dump_info.json", "slice.attribute"}
WITHOUT_TENSORS |= {"checkpoint", "model-.index", "model-.meta"}
RUNS = SAMPLES | {"recsdk": SAMPLES["recsdk"].with_name("test"), "tensorflow": DATA / "tf_checkpoint/golden"}


@pytest.mark.parametrize("sample", RUNS)
def test_in_every_sample(tmp_path, sample):
    copy, chance = shutil.copytree(RUNS[sample], tmp_path / "copy"), random.Random(sample)
    before = compare(RUNS[sample], copy, jobs=0)
    kinds = {kind: paths for kind, paths in files_by_kind(copy).items() if kind not in WITHOUT_TENSORS}
    assert kinds
    for kind, paths in kinds.items():
        # A converted op file is a copy of the raw one beside it.
        for path in chance.choices([path for path in paths if path.parent.name != "dump_op_np"], k=TRIALS):
            whole = path.read_bytes()
            CHANGES[kind](path, chance)
            assert path.read_bytes() != whole
            assert_noticed(before, compare(RUNS[sample], copy, jobs=0), path)
            path.write_bytes(whole)
