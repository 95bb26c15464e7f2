"""Writes Polygraphy's JSON and the nodes of an .onnx file, without either library."""

import base64
import io
import json

import numpy as np
from damage import SAMPLE_FOLDER

SAMPLE = SAMPLE_FOLDER / "polygraphy"


def saved(array, save=np.save):
    save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def encoded(array):
    return {"array": base64.b64encode(saved(array)).decode(), "polygraphy_class": "ndarray"}


def write_outputs(path, runners, encode=encoded):
    """`runners` is a dict of lists of dicts of arrays, or one dict of arrays."""
    if not isinstance(next(iter(runners.values())), list):
        runners = {"onnxrt-runner": [runners]}
    entries = [
        [
            f"{name}-N0-01/02/26-03:04:05",
            [{"outputs": {key: {"values": encode(it)} for key, it in one.items()}} for one in iterations],
        ]
        for name, iterations in runners.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"lst": entries, "polygraphy_class": "RunResults"}, indent=4))
    return path


def sample_tensors(run):
    outputs = json.loads((SAMPLE / run / "outputs.json").read_text())["lst"][0][1][0]["outputs"]
    return {key: np.load(io.BytesIO(base64.b64decode(it["values"]["array"]))) for key, it in outputs.items()}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    content = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | 2) + varint(len(content)) + content


def node(op, inputs, output, modules=None, more=b""):
    content = b"".join(field(1, name) for name in inputs.split()) + field(2, output) + field(4, op)
    if modules is not None:
        scopes = repr(["", *modules.split(), output])
        content += field(9, field(1, "pkg.torch.onnx.name_scopes") + field(2, scopes))
    return field(1, content + more)


def write_model(path, nodes, results="y"):
    ends = field(11, field(1, "x")) + b"".join(field(12, field(1, name)) for name in results.split())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x08\x0a" + field(7, b"".join(nodes) + ends))
    return path
