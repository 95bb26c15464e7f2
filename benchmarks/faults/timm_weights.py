"""Loads ResNet weights that have timm's names into transformers' ResNet, so that timm is not needed."""

import re

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import ResNetConfig, ResNetModel

RENAMES = (
    (r"^(conv|bn)1", r"embedder.embedder.\1"),
    (r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers"),
    (r"(conv|bn)(\d)", lambda found: f"layer.{int(found[2]) - 1}.{found[1]}"),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.bn"),
    (r"\.conv\.", ".convolution."),
    (r"\.bn\.", ".normalization."),
)


def resnet(name: str, config: ResNetConfig, prefix: str = "") -> ResNetModel:
    weights = load_file(hf_hub_download(name, "model.safetensors"))
    model = ResNetModel(config)
    model.load_state_dict(
        {
            renamed(key.removeprefix(prefix)): weight
            for key, weight in weights.items()
            if key.startswith(prefix) and not key.startswith("fc.")
        }
    )
    return model.eval()


def renamed(key: str) -> str:
    for pattern, replacement in RENAMES:
        key = re.sub(pattern, replacement, key)
    return key
