"""Pretrained models, trimmed so that a dump stays small, each with one batch and a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm_weights
import torch
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from transformers import AutoFeatureExtractor, AutoModel, AutoTokenizer, DetrConfig, ResNetConfig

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


def wav2vec2() -> Workload:
    """All 8 convolutions and the first 2 of 12 layers, on 0.4 seconds of sound."""
    name, rate = "facebook/wav2vec2-base-960h", 16_000
    backbone = pretrained(name, num_hidden_layers=2, mask_time_prob=0.0, attn_implementation="eager")
    extractor = AutoFeatureExtractor.from_pretrained(name)
    batch = extractor(voices(rate, samples=6400).numpy(), sampling_rate=rate, return_tensors="pt")
    return with_random_head(backbone, {"input_values": batch["input_values"]}, width=768, places=2 * 19)


def detr() -> Workload:
    """The first 2 of 6 layers on each side, with 20 of 100 queries. Its own ResNet computes the input."""
    name, queries = "facebook/detr-resnet-50", 20
    config = DetrConfig(backbone_config=ResNetConfig(), encoder_layers=2, decoder_layers=2)
    backbone = pretrained(name, config=config, attn_implementation="eager")
    resnet = timm_weights.resnet(name, ResNetConfig(), prefix="model.backbone.conv_encoder.model.")
    with torch.no_grad():
        features = backbone.input_projection(resnet(**photographs(160)).last_hidden_state)
    del backbone.backbone, backbone.input_projection
    backbone.query_position_embeddings = kept_rows(backbone.query_position_embeddings, torch.arange(queries))
    inputs = {"inputs_embeds": features.flatten(2).transpose(1, 2).contiguous()}
    return with_random_head(backbone, inputs, width=256, places=2 * queries)


def bart() -> Workload:
    """The first of 12 layers on each side."""
    name = "facebook/bart-large-mnli"
    backbone = pretrained(
        name, encoder_layers=1, decoder_layers=1, use_cache=False, attn_implementation="eager"
    )
    inputs = sentences_with_trimmed_vocabulary(name, backbone)
    for side in (backbone.encoder, backbone.decoder):
        side.embed_positions.weight = nn.Parameter(side.embed_positions.weight.detach()[:POSITIONS].clone())
    return with_random_head(backbone, inputs, width=1024, places=inputs["input_ids"].numel())


def mpnet() -> Workload:
    """The first 3 of 12 layers."""
    name = "sentence-transformers/all-mpnet-base-v2"
    backbone = pretrained(name, num_hidden_layers=3, add_pooling_layer=False)
    inputs = sentences_with_trimmed_vocabulary(name, backbone)
    return with_random_head(backbone, inputs, width=768, places=inputs["input_ids"].numel())


def resnet18() -> Workload:
    """Whole. Its blocks and weights differ from ResNet-50's, but its kinds of layer do not."""
    config = ResNetConfig(layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])
    backbone = timm_weights.resnet("timm/resnet18.a1_in1k", config)
    return with_random_head(backbone, photographs(96), width=512, places=2 * 3 * 3)


BUILDERS: dict[str, Callable[[], Workload]] = {
    **{build.__name__: build for build in (distilgpt2, resnet50, minilm, dinov2, t5, whisper, smollm2)},
    **{build.__name__: build for build in (wav2vec2, detr, bart, mpnet, resnet18)},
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
    """Log-mel features of the voices."""
    extractor = AutoFeatureExtractor.from_pretrained(name)
    rate, samples = extractor.sampling_rate, frames * extractor.hop_length
    batch = extractor(
        voices(rate, samples).numpy(), sampling_rate=rate, max_length=samples, return_tensors="pt"
    )
    return {"input_features": batch["input_features"]}


def voices(rate: int, samples: int) -> Tensor:
    """Two synthetic voices, one rising and one falling, over faint noise."""
    pitch = torch.stack([torch.linspace(110, 160, samples), torch.linspace(240, 190, samples)])
    phase = 2 * torch.pi * pitch.cumsum(1) / rate
    tones = torch.stack([(harmonic * phase).sin() / harmonic for harmonic in range(1, 21)]).sum(0)
    return 0.1 * tones * torch.hann_window(samples) + 0.002 * torch.randn(2, samples)
