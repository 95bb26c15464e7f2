"""Random batches and losses that several architectures share."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

VOCABULARY = 64
CLASSES = 10


def tokens(generator: Generator) -> tuple[Tensor, ...]:
    """Some tokens are far more common than others, as in text, so there is something to learn."""
    frequencies = 1 / torch.arange(1.0, VOCABULARY + 1)
    text = torch.multinomial(frequencies, 4 * 9, replacement=True, generator=generator).view(4, 9)
    return text[:, :-1].contiguous(), text[:, 1:].contiguous()


def images(generator: Generator) -> tuple[Tensor, ...]:
    labels = torch.randint(CLASSES, (8,), generator=generator)
    return torch.randn(8, 3, 12, 12, generator=generator) + labels.view(8, 1, 1, 1) / CLASSES, labels


def cross_entropy(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    output = model(inputs)
    logits = output if isinstance(output, Tensor) else output.logits
    return functional.cross_entropy(logits.float().flatten(0, -2), labels.flatten())
