import pytest
from rich.cells import cell_len

from probe_tui.tui.names import Shortener

NAMES = [
    f"Module.model.layers.{layer}.self_attn.{part}.Linear.{direction}.0.output.0"
    for layer in range(12)
    for part in ("q_proj", "k_proj")
    for direction in ("forward", "backward")
]


@pytest.mark.parametrize("width", [24, 30, 45])
def test_shortened_names_still_differ(width):
    shorten = Shortener(NAMES)
    short = [shorten(name, width) for name in NAMES]
    assert len(set(short)) == len(NAMES)
    assert max(map(cell_len, short)) <= width


@pytest.mark.parametrize("width", range(1, 20))
def test_wide_characters_fit(width):
    assert cell_len(Shortener([])("模型.权重权重权重权重.0.偏置", width)) <= width
