"""Writes the dumps of nine ports, healthy and with bugs, and for each port a manifest with the answers.

The final outputs vouch for each answer, without probe-tui: a healthy port agrees with its reference, and a
bug moves the output well beyond the healthy error of its precision. A port's earlier dumps are replaced.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from dinov2 import Dinov2
from gemma import Gemma
from minilm import MiniLM
from mixtral import Mixtral
from mpnet import MPNet
from resnet import ResNet
from study import Converted, Port
from swin import Swin
from t5 import T5
from whisper import Whisper

PORTS: dict[str, Callable[[], Port]] = {
    "minilm": MiniLM,
    "dinov2": Dinov2,
    "t5": T5,
    "resnet": ResNet,
    "mixtral": Mixtral,
    "whisper": Whisper,
    "gemma": Gemma,
    "swin": Swin,
    "mpnet": MPNet,
}
PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16"}
# How many times the healthy error a bug must reach.
MARGINS = {torch.float32: 30, torch.bfloat16: 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ports", nargs="+", choices=PORTS, default=list(PORTS))
    options = parser.parse_args()
    # One thread keeps sums repeatable.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    # Cutting layers off a checkpoint is reported weight by weight.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in options.ports:
        folder = options.folder / name
        manifest = folder / "manifest.json"
        if manifest.exists():
            shutil.rmtree(folder)
        elif folder.exists():
            parser.error(f"{folder} exists, and is not from an earlier run")
        folder.mkdir(parents=True)
        # Marks the folder as ours, should this run be cut short.
        manifest.write_text("[]")
        port = PORTS[name]()
        pairs = runs(name, port, folder)
        if isinstance(port, Converted):
            pairs += checkpoints(f"{name}-checkpoint", port, folder)
        manifest.write_text(json.dumps(pairs, indent=1))


def plan(answers: dict[str, tuple[bool, str]]) -> list[tuple[str, str, torch.dtype, str | None]]:
    """Each pair's name, bug, precision and answer. The healthy ones, which have no answer, come first."""
    pairs = [("", dtype, None) for dtype in PRECISIONS]
    pairs += [(bug, torch.bfloat16 if bf16 else torch.float32, to) for bug, (bf16, to) in answers.items()]
    return [(f"{bug or 'healthy'}_{PRECISIONS[dtype]}", bug, dtype, answer) for bug, dtype, answer in pairs]


def runs(name: str, port: Port, folder: Path) -> list[dict[str, Any]]:
    golden = f"golden{port.suffix}"
    expected = port.golden(folder / golden)
    pairs, healthy = [], {}
    for case, bug, dtype, suspect in plan({bug.name: (bug.bf16, bug.suspect) for bug in port.bugs}):
        test = case + port.suffix
        output = port.test(folder / test, bug, dtype).float()
        error = float((output - expected).norm() / expected.norm())
        print(f"{name}/{case}: the output is off by {error:.1e}", flush=True)
        if not bug:
            healthy[dtype] = error
            if dtype == torch.float32:
                torch.testing.assert_close(output, expected, rtol=0, atol=2e-5 * float(expected.abs().max()))
        elif not error > MARGINS[dtype] * healthy[dtype]:
            raise SystemExit(f"{name}/{case} is too close to the healthy port to count as a bug")
        pairs.append({"port": name, "case": case, "golden": golden, "test": test, "suspect": suspect})
    return pairs


def checkpoints(name: str, port: Any, folder: Path) -> list[dict[str, Any]]:
    """The very weights that the runs loaded, so their outputs vouch for these pairs too."""
    golden = "checkpoint_golden"
    port.reference.save_pretrained(folder / golden)
    pairs = []
    for case, bug, dtype, suspect in plan({b.name: (b.bf16, b.weight) for b in port.bugs if b.weight}):
        test = f"checkpoint_{case}"
        (folder / test).mkdir()
        port.save_converted(folder / test / "model.safetensors", bug, dtype)
        pairs.append({"port": name, "case": case, "golden": golden, "test": test, "suspect": suspect})
    return pairs


if __name__ == "__main__":
    main()
