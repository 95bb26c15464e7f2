"""Ten times the work."""

from collections.abc import Iterator

from programs import Setup, cached_report
from results import Result, seconds

# Data set, what grows, and the facts that count it.
_SCALING = (
    ("npy-small", "small .npy files", "tensors"),
    ("msprobe-statistics", "msprobe calls", "calls"),
    ("msprobe-ragged", "msprobe calls that align badly", "calls"),
    ("paddle", "Paddle lines", "test_lines"),
    ("paddle-ragged", "Paddle lines that align badly", "test_lines"),
)


def scaling(setup: Setup) -> Iterator[Result]:
    # Start-up pads the smaller run and so flatters the ratio, which is therefore given both ways.
    start_up = cached_report(setup, "npy-small", 1e-5 / setup.scale).seconds
    for name, things, fact in _SCALING:
        small, large = (cached_report(setup, name, share).seconds for share in (0.1, 1))
        few, many = (setup.dataset(name, share).facts[fact] for share in (0.1, 1))
        ratio = f"{large / small:.1f}× the time"
        if min(small, large) > 1.1 * start_up:
            ratio += f", {(large - start_up) / (small - start_up):.1f}× without start-up"
        beside = f"{few:,}: {seconds(small)}"
        yield Result(f"{many:,} {things}", seconds(large), beside, ratio, "at most 12×", large <= 12 * small)


CASES = (scaling,)
