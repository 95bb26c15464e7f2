"""Traces with values, in which each tensor is off by exactly as much as a test asks for."""

from dataclasses import dataclass

import numpy as np
from builders import tensor, write_msprobe

from probe_tui import compare

FP16_EPS = 2.0**-10


@dataclass
class Both:
    """A tensor in both runs."""

    golden: np.ndarray
    test: np.ndarray

    def changed(self, where, factor):
        test = self.test.copy()
        test[where] *= factor
        return Both(self.golden, test)

    def times(self, factor):
        return Both(self.golden * factor, self.test * factor)


def off(error=0.0, slope=0.0, seed=0, shape=(1, 32, 256), dtype=np.float32, size=1.0):
    """Each row has this much noise, which has no direction, and this much slope."""
    chance = np.random.default_rng(seed)
    golden, noise = chance.normal(size=(2, *shape)) * size
    noise -= golden * (noise * golden).sum(-1, keepdims=True) / (golden**2).sum(-1, keepdims=True)
    noise *= np.linalg.norm(golden, axis=-1, keepdims=True) / np.linalg.norm(noise, axis=-1, keepdims=True)
    return Both(golden.astype(np.float32), (golden * (1 + slope) + error * noise).astype(dtype))


def compare_values(folder, data, construct=None, **options):
    """`data` is that of a dump.json, with a `Both` for each tensor."""
    for side in ("golden", "test"):
        files = folder / side / "step0/rank0/dump_tensor_data"
        files.mkdir(parents=True)
        extra = {"construct": construct} if construct else {}
        write_msprobe(folder / side, _saved(data, side, files, "t"), **extra)
    return compare(folder / "golden", folder / "test", jobs=0, **options)


def _saved(item, side, folder, name):
    if isinstance(item, Both):
        np.save(folder / f"{name}.npy", values := getattr(item, side))
        return tensor(values, values.dtype.name, data_name=f"{name}.npy")
    if isinstance(item, dict):
        return {key: _saved(part, side, folder, f"{name}.{key}") for key, part in item.items()}
    if isinstance(item, list):
        return [_saved(part, side, folder, f"{name}.{at}") for at, part in enumerate(item)]
    return item


def call(*inputs, output):
    return {"input_args": list(inputs), "input_kwargs": {}, "output": [output]}


def gradient(arriving, leaving):
    return {"input": [arriving], "output": [leaving]}


def chain(*tensors, op="Functional.linear"):
    """Each call makes a tensor from the one before."""
    return {f"{op}.{at}.forward": call(tensors[at], output=made) for at, made in enumerate(tensors[1:])}


def sources(comparison):
    return [row.name for row in comparison.suspects if row.cause == "source"]


def compare_sets(folder, tensors, **options):
    """One file a side, which keeps the order of the dict."""
    for side in ("golden", "test"):
        np.savez(folder / f"{side}.npz", **{name: getattr(both, side) for name, both in tensors.items()})
    return compare(folder / "golden.npz", folder / "test.npz", jobs=0, **options)
