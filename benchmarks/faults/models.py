"""Pretrained models, trimmed so that a dump stays small, each with one batch and a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from transformers import AutoFeatureExtractor, AutoModel, AutoTokenizer

# Unequal lengths, so that the padding mask matters.
SENTENCES = [
    "The ferry left the harbour at dawn, and the gulls followed it out to sea.",
    "She planted tomatoes behind the old barn.",
]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COMMON_TOKENS = 512
POSITIONS = 32
CLASSES = 10
IGNORED_LABEL = -100


class Classifier(nn.Module):
    """Classifies each token, or each place of a feature map."""

    def __init__(self, backbone: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.loss = nn.CrossEntropyLoss(ignore_index=IGNORED_LABEL)

    def forward(self, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        features = self.backbone(**inputs).last_hidden_state
        if features.ndim == 4:
            features = features.permute(0, 2, 3, 1)
        logits = self.head(features.flatten(0, -2))
        return self.loss(logits.float(), labels.flatten())


@dataclass
class Workload:
    model: Classifier
    inputs: dict[str, Tensor]
    labels: Tensor

    @property
    def head_width(self) -> int:
        config = self.model.backbone.config
        return config.hidden_size // config.num_attention_heads if hasattr(config, "hidden_size") else 0


def load(model: str) -> Workload:
    torch.manual_seed(0)
    workload = BUILDERS[model]()
    workload.model.eval()
    return workload


def distilgpt2(blocks: int = 3) -> Workload:
    """Its first blocks, of 6."""
    name = "distilbert/distilgpt2"
    backbone = pretrained(name, n_layer=blocks, use_cache=False, attn_implementation="eager")
    inputs = sentences_with_trimmed_vocabulary(name, backbone)
    backbone.wpe = kept_rows(backbone.wpe, torch.arange(POSITIONS))
    return predicting_next_token(backbone, inputs)


def smollm2(layers: int = 4) -> Workload:
    """A Llama's first layers, of 30."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    backbone = pretrained(name, num_hidden_layers=layers, use_cache=False, attn_implementation="eager")
    return predicting_next_token(backbone, sentences_with_trimmed_vocabulary(name, backbone))


def minilm() -> Workload:
    """The first 4 of 6 layers."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    backbone = pretrained(name, num_hidden_layers=4, add_pooling_layer=False, attn_implementation="eager")
    inputs = sentences_with_trimmed_vocabulary(name, backbone)
    return with_random_head(backbone, inputs, width=384, places=inputs["input_ids"].numel())


def resnet50() -> Workload:
    """The stem and the first 2 of 4 stages."""
    backbone = pretrained("microsoft/resnet-50")
    backbone.encoder.stages = backbone.encoder.stages[:2]
    return with_random_head(backbone, photographs(64), width=512, places=2 * 8 * 8)


def resnet50_full() -> Workload:
    return with_random_head(pretrained("microsoft/resnet-50"), photographs(96), width=2048, places=2 * 3 * 3)


def dinov2() -> Workload:
    """The first 4 of 12 layers."""
    backbone = pretrained("facebook/dinov2-small", attn_implementation="eager")
    backbone.encoder.layer = backbone.encoder.layer[:4]
    return with_random_head(backbone, photographs(56), width=384, places=2 * (4 * 4 + 1))


def t5() -> Workload:
    """The first 2 of the encoder's 6 blocks."""
    name = "google-t5/t5-small"
    backbone = pretrained(name, attn_implementation="eager").encoder
    backbone.block = backbone.block[:2]
    inputs = sentences_with_trimmed_vocabulary(name, backbone)
    return with_random_head(backbone, inputs, width=512, places=inputs["input_ids"].numel())


def whisper() -> Workload:
    """The first 2 of the encoder's 4 layers, on 0.4 seconds of sound instead of 30."""
    name, positions = "openai/whisper-tiny", 20
    backbone = pretrained(name, attn_implementation="eager").encoder
    backbone.layers = backbone.layers[:2]
    backbone.config.max_source_positions = positions
    backbone.embed_positions = kept_rows(backbone.embed_positions, torch.arange(positions))
    backbone.embed_positions.requires_grad_(False)
    return with_random_head(backbone, hums(name, frames=2 * positions), width=384, places=2 * positions)


BUILDERS: dict[str, Callable[[], Workload]] = {
    **{build.__name__: build for build in (distilgpt2, resnet50, minilm, dinov2, t5, whisper, smollm2)},
    "distilgpt2_full": lambda: distilgpt2(blocks=6),
    "resnet50_full": resnet50_full,
    "smollm2_full": lambda: smollm2(layers=30),
}


def pretrained(name: str, **options: Any) -> Any:
    return AutoModel.from_pretrained(name, dtype=torch.float32, **options)


def with_random_head(backbone: nn.Module, inputs: dict[str, Tensor], width: int, places: int) -> Workload:
    return Workload(
        Classifier(backbone, nn.Linear(width, CLASSES)), inputs, torch.randint(CLASSES, (places,))
    )


def predicting_next_token(backbone: Any, inputs: dict[str, Tensor]) -> Workload:
    embedding = backbone.get_input_embeddings()
    head = nn.Linear(embedding.embedding_dim, embedding.num_embeddings, bias=False)
    head.weight = nn.Parameter(embedding.weight.detach().clone())
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, IGNORED_LABEL).roll(-1, 1)
    labels[:, -1] = IGNORED_LABEL
    return Workload(Classifier(backbone, head), inputs, labels)


def kept_rows(embedding: nn.Embedding, rows: Tensor) -> nn.Embedding:
    return nn.Embedding.from_pretrained(embedding.weight.detach()[rows], freeze=False)


def sentences_with_trimmed_vocabulary(name: str, backbone: Any) -> dict[str, Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    kept = torch.cat([torch.arange(COMMON_TOKENS), batch["input_ids"].flatten()]).unique()
    backbone.set_input_embeddings(kept_rows(backbone.get_input_embeddings(), kept))
    return {
        "input_ids": torch.searchsorted(kept, batch["input_ids"]),
        "attention_mask": batch["attention_mask"],
    }


def photographs(side: int) -> dict[str, Tensor]:
    """The temple and the flower that ship with scikit-learn."""
    pixels = torch.stack([torch.tensor(image) for image in load_sample_images().images]) / 255
    pixels = (pixels - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    small = nn.functional.interpolate(pixels.permute(0, 3, 1, 2), size=(side, side), mode="area")
    return {"pixel_values": small.contiguous()}


def hums(name: str, frames: int) -> dict[str, Tensor]:
    """Log-mel features of two synthetic voices, one rising and one falling, over faint noise."""
    extractor = AutoFeatureExtractor.from_pretrained(name)
    rate, samples = extractor.sampling_rate, frames * extractor.hop_length
    pitch = torch.stack([torch.linspace(110, 160, samples), torch.linspace(240, 190, samples)])
    phase = 2 * torch.pi * pitch.cumsum(1) / rate
    voices = torch.stack([(harmonic * phase).sin() / harmonic for harmonic in range(1, 21)]).sum(0)
    sound = 0.1 * voices * torch.hann_window(samples) + 0.002 * torch.randn(2, samples)
    batch = extractor(sound.numpy(), sampling_rate=rate, max_length=samples, return_tensors="pt")
    return {"input_features": batch["input_features"]}
