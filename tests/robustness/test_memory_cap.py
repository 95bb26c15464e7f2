"""Files that claim or unpack to far more than they hold are refused by a process that has little memory."""

import gzip
import json
import os
import struct
import subprocess
import sys

import h5py
import numpy as np
import pytest
from builders import calls, write_msprobe

CAP_BYTES = 1 << 30
CAPPED = (
    f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({CAP_BYTES}, {CAP_BYTES}));"
    "from probe_tui.tui.cli import main; main()"
)


def lying_npy(folder):
    with (folder / "w.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
        )


def lying_safetensors(folder):
    (folder / "w.safetensors").write_bytes(struct.pack("<Q", 1 << 50) + b'{"w": {}}')


def json_bomb(folder):
    write_msprobe(folder, calls("add"))
    (folder / "step0/rank0/dump.json").write_bytes(gzip.compress(b" " * (1 << 24)) * 128)


def huge_json(folder):
    write_msprobe(folder, calls("add"))
    os.truncate(folder / "step0/rank0/dump.json", 1 << 36)


def endless_line(folder):
    line = "[PRECISION] in [device=cpu, op=add, tensor=, dtype=fp32], numel=1, num_zero=0, "
    (folder / "worker_cpu").write_text(line + "max=1.0e+00, min=1.0e+00, mean=1.0e+00\n")
    os.truncate(folder / "worker_cpu", 1 << 36)


@pytest.mark.parametrize("write", [lying_npy, lying_safetensors, json_bomb, huge_json, endless_line])
def test_it_costs_one_row_with_its_cause(tmp_path, write):
    write(tmp_path)
    command = [sys.executable, "-c", CAPPED, tmp_path, "--json", "--no-cache", "--jobs", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    assert report["counts"]["unreadable"] == 1
    assert "MemoryError" not in report["summary"]


def test_millions_of_unwritten_hdf5_chunks_are_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("w", (1 << 21,), "f4", chunks=(1,), fillvalue=2)[77] = np.nan
    command = [sys.executable, "-c", CAPPED, tmp_path, "--json", "--no-cache", "--jobs", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    (row,) = json.loads(done.stdout)["suspects"]
    assert (row["verdict"], row["golden_nan"], row["golden_mean"]) == ("nonfinite", 1, 2)
