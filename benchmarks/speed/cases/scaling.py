"""Ten times the work may cost twelve times the time. Start-up would flatter the ratio, and is left out."""

from collections.abc import Iterator, Sequence
from statistics import median

from datasets import Dataset
from programs import Setup, report_once
from results import Result, seconds

# Data set, what grows, and the facts that count it.
_SCALING = (
    ("npy-small", "small .npy files", "tensors"),
    ("msprobe-statistics", "msprobe calls", "calls"),
    ("msprobe-ragged", "msprobe calls that align badly", "calls"),
    ("paddle", "Paddle lines", "test_lines"),
    ("paddle-ragged", "Paddle lines that align badly", "test_lines"),
)
_TIME_PER_WORK = 1.2
_LEAST_SCALE = 1e-5  # each data set then has its smallest size, whose time is the start-up
_MOST_RUNS, _ENOUGH_SECONDS = 11, 30


def scaling(setup: Setup) -> Iterator[Result]:
    for name, things, fact in _SCALING:
        datasets = [setup.warm_dataset(name, share) for share in (_LEAST_SCALE / setup.scale, 0.1, 1)]
        least, few, many = (dataset.facts[fact] for dataset in datasets)
        start_up, small, large = _typical_seconds(datasets)
        figures = (
            f"{many:,} {things}",
            seconds(large),
            f"{few:,}: {seconds(small)}; {least:,}: {seconds(start_up)}",
        )
        if few <= least or small <= start_up:
            yield Result(*figures, "too small to tell from start-up", is_met=False)
            continue
        work, time = (many - least) / (few - least), (large - start_up) / (small - start_up)
        ratio, limit = f"{time:.1f}× the time for {work:.1f}× the work", _TIME_PER_WORK * work
        yield Result(*figures, ratio, f"at most {limit:.1f}×", time <= limit)


def _typical_seconds(datasets: Sequence[Dataset]) -> list[float]:
    """They take turns, as the machine's speed drifts. A best time would favour those run most often."""
    times: list[list[float]] = [[] for _ in datasets]
    for _ in range(_MOST_RUNS):
        for dataset, own in zip(datasets, times, strict=True):
            if sum(own) < _ENOUGH_SECONDS:
                own.append(report_once(dataset).seconds)
    return list(map(median, times))


CASES = (scaling,)
