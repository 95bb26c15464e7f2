"""Writes small synthetic dumps, and compares them."""

import io
import json
from pathlib import Path

import numpy as np

from probe_tui import compare


def write_arrays(folder: Path, arrays: dict) -> Path:
    """One .npy file for each name, which may hold folders."""
    for name, values in arrays.items():
        path = folder / f"{name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, values)
    return folder


def write_safetensors(stream, arrays: dict, metadata: dict | None = None) -> None:
    table, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, values in arrays.items():
        code = {"bfloat16": "BF16", "float8_e8m0fnu": "F8_E8M0"}.get(values.dtype.name)
        code = code or f"{values.dtype.kind.upper()}{8 * values.itemsize}"
        table[name] = {
            "dtype": code,
            "shape": values.shape,
            "data_offsets": [end, end := end + values.nbytes],
        }
    header = json.dumps(table).encode()
    stream.write(len(header).to_bytes(8, "little") + header + b"".join(a.tobytes() for a in arrays.values()))


def tensor(values=(1.0, 2.0), dtype="float32", **fields) -> dict:
    """A tensor's entry in dump.json, with its statistics."""
    array = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        figures = {
            "Max": array.max(),
            "Min": array.min(),
            "Mean": array.mean(),
            "Norm": np.linalg.norm(array),
        }
    return {
        "type": "torch.Tensor",
        "dtype": f"torch.{dtype}",
        "shape": list(array.shape),
        **figures,
        **fields,
    }


def forward(*inputs, output=None, parameters=None, **keywords) -> dict:
    """A forward entry. The input and the output default to `tensor()`."""
    entry = {
        "input_args": [_value(item) for item in inputs or [tensor()]],
        "input_kwargs": {name: _value(item) for name, item in keywords.items()},
        "output": [tensor() if output is None else output],
    }
    return entry | ({"parameters": parameters} if parameters else {})


def backward(arriving=None, leaving=None) -> dict:
    return {"input": [arriving or tensor()], "output": [leaving or tensor()]}


def _value(item):
    return item if isinstance(item, dict | list) else {"type": type(item).__name__, "value": item}


def calls(*ops: str) -> dict:
    """Forward entries of these ops, numbered as msprobe does."""
    return {f"Torch.{op}.{ops[:place].count(op)}.forward": forward() for place, op in enumerate(ops)}


def write_msprobe(root: Path, data: dict, worker="step0/rank0", level="mix", **other_files) -> Path:
    """One worker's folder. `stack=` and `construct=` give the JSON files of those names."""
    folder = root / worker
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {
        "dump": {"task": "statistics", "level": level, "data": data},
        **other_files,
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return root


def compare_arrays(folder: Path, golden: dict, test: dict, **options):
    return compare(
        write_arrays(folder / "golden", golden), write_arrays(folder / "test", test), jobs=0, **options
    )


def compare_traces(folder: Path, golden: dict, test: dict, **options):
    return compare(
        write_msprobe(folder / "golden", golden), write_msprobe(folder / "test", test), jobs=0, **options
    )


def by_name(comparison) -> dict:
    return {row.name: row for row in comparison.rows}


def failing(comparison) -> dict:
    """The verdict of each failing row."""
    return {row.name: row.verdict for row in comparison.filter("failing")}


def csv_of(comparison) -> bytes:
    """Every column of every row."""
    comparison.rows.export(stream := io.BytesIO())
    return stream.getvalue()
