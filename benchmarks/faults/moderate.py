"""The moderate faults. Each multiplies one kernel's result by a factor for each element."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Factors = NDArray[np.float32]
ALL = slice(None)
# In the first sample, past its first token and clear of any padding.
ONE_TOKEN, SIX_TOKENS = slice(3, 4), slice(2, 8)
OFF = 1.15


@dataclass(frozen=True)
class Layout:
    channels_first: bool
    head_width: int


def all_channels(count: int, head_width: int) -> slice:
    return ALL


def second_head(count: int, head_width: int) -> slice:
    return slice(head_width, 2 * head_width)


def an_eighth(count: int, head_width: int) -> slice:
    return slice(count // 4, count // 4 + count // 8)


def a_hundredth(count: int, head_width: int) -> slice:
    """Zeroing this many takes about 10% off a row."""
    return slice(count // 4, count // 4 + max(1, round(count / 100)))


@dataclass(frozen=True)
class Fault:
    """In a feature map, a token is one line of pixels or one time step."""

    factor: float = 1.0
    noise: float = 0.0
    tokens: slice = field(default_factory=lambda: ALL)
    channels: Callable[[int, int], slice] = all_channels

    def factors(self, shape: tuple[int, ...], layout: Layout) -> Factors:
        factors = np.ones(shape, np.float32)
        by_token = np.moveaxis(factors, 1, -1) if layout.channels_first else np.atleast_2d(factors)
        if self.tokens != ALL and by_token.ndim > 2:
            by_token = by_token[0]
        chosen = by_token[self.tokens, ..., self.channels(by_token.shape[-1], layout.head_width)]
        chosen *= self.factor + self.noise * np.random.default_rng(0).standard_normal(chosen.shape)
        return factors


OUTPUT_FAULTS = {
    "output_3_up": Fault(1.03),
    "output_5_up": Fault(1.05),
    "output_10_down": Fault(0.9),
    "one_token_off": Fault(OFF, tokens=ONE_TOKEN),
    "six_tokens_off": Fault(OFF, tokens=SIX_TOKENS),
    "one_head_off": Fault(OFF, channels=second_head),
    "channels_zeroed": Fault(0.0, channels=a_hundredth),
    "channels_off": Fault(OFF, channels=an_eighth),
    "noisy_output": Fault(noise=0.12),
}
INPUT_GRADIENT_FAULTS = {
    "gradient_5_up": Fault(1.05),
    "gradient_15_up": Fault(1.15),
    "tokens_without_gradient": Fault(0.0, tokens=slice(3, 5)),
    "noisy_gradient": Fault(noise=0.15),
    "gradient_channels_off": Fault(OFF, channels=an_eighth),
}
WEIGHT_GRADIENT_FAULTS = {"weight_gradient_10_up": Fault(1.1)}
GRADIENT_FAULTS = INPUT_GRADIENT_FAULTS | WEIGHT_GRADIENT_FAULTS
MODERATE_FAULTS = OUTPUT_FAULTS | GRADIENT_FAULTS
