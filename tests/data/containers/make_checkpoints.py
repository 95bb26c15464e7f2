"""Writes the checkpoints beside this file. Needs torch and NumPy; the tests do not run it."""

import argparse
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch


def checkpoint() -> dict[str, object]:
    weight = torch.arange(12.0).reshape(3, 4)
    return {
        "model": OrderedDict([("fc.weight", torch.nn.Parameter(weight)), ("fc.bias", weight[1].bfloat16())]),
        "optimizer": {
            "state": {0: {"step": torch.tensor(7)}},
            "groups": [{"lr": 0.01, "betas": (0.9, 0.99)}],
        },
        "column": weight[:, 2],
        "negated": torch.complex(weight, weight).conj().imag,
        "empty": torch.zeros(0, 3),
        "epoch": 3,
        "done": False,
        "best": None,
        "seed": 1 << 100,
        "losses": [step / 4 for step in range(20)],
        "size": weight.shape,
        "device": torch.device("cuda", 1),
        "dtype": torch.float16,
        "args": argparse.Namespace(name="权重"),
        "numpy": np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)),
        "numpy_scalar": np.float32(1.5),
        "sparse": torch.eye(2).to_sparse(),
        "last": torch.tensor([True, False]),
    }


if __name__ == "__main__":
    folder = Path(__file__).parent
    torch.save(checkpoint(), folder / "checkpoint.pt")
    torch.save(checkpoint(), folder / "checkpoint_protocol5.pt", pickle_protocol=5)
    torch.save(checkpoint(), folder / "checkpoint_legacy.pt", _use_new_zipfile_serialization=False)
