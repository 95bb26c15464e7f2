"""Writes sample_dumps/polygraphy. It needs polygraphy, onnx, onnxruntime and onnxscript."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from polygraphy.json import save_json
from torch import nn

import probe_tui

FOLDER = Path(__file__).parent.parent / "sample_dumps" / "polygraphy"
WIDTH = 16


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(x).split(WIDTH, -1)
        return self.proj((query @ key.transpose(1, 2)).softmax(-1) @ value)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(4, WIDTH, 3), nn.BatchNorm1d(WIDTH), nn.ReLU())
        self.stem[1].running_var.uniform_(0.1, 0.3)
        self.attn, self.mix, self.head = Attention(), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x).transpose(1, 2)
        return self.head(self.mix(self.mix(x + self.attn(x))))


def export(model: Model, x: torch.Tensor, path: Path, dynamo: bool) -> onnx.ModelProto:
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], dynamo=dynamo)
    exported = onnx.load(path)
    for node in exported.graph.node:  # the others hold paths of this machine
        kept = [entry for entry in node.metadata_props if entry.key.endswith("name_scopes")]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    return exported


def run(model: onnx.ModelProto, name: str, inputs: Path) -> None:
    (folder := FOLDER / name).mkdir()
    onnx.save(model, folder / "model.onnx")
    command = [sys.executable, Path(sys.executable).with_name("polygraphy"), "run", "model.onnx", "--onnxrt"]
    command += ["--onnx-outputs", "mark", "all", "--load-inputs", inputs, "--save-outputs", "outputs.json"]
    subprocess.run(command, cwd=folder, check=True)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    torch.manual_seed(0)
    model, x = Model().eval(), torch.randn(1, 4, 10)
    with torch.no_grad(), probe_tui.record(model, FOLDER / "torch"):
        model(x)
    with tempfile.TemporaryDirectory() as scratch:
        save_json([{"x": x.numpy()}], str(inputs := Path(scratch, "inputs.json")))
        run(export(model, x, Path(scratch, "dynamo.onnx"), dynamo=True), "dynamo", inputs)
        run(traced := export(model, x, Path(scratch, "traced.onnx"), dynamo=False), "golden", inputs)
        softmax = next(node for node in traced.graph.node if node.op_type == "Softmax")
        softmax.attribute[0].i = 1  # the fault
        run(convert_float_to_float16(traced, keep_io_types=True), "test", inputs)


if __name__ == "__main__":
    main()
