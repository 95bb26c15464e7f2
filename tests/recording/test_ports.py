"""Recordings of a small language model and of its ports."""

import copy

import numpy as np
import pytest

import probe_tui

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
WIDTH, SHARED = 32, 16
IDS = torch.randint(50, (2, 7), generator=torch.Generator().manual_seed(0))
MASK = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])


class Attention(nn.Module):
    eager, scale, fill = True, SHARED**-0.5, None

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(WIDTH, SHARED), nn.Linear(WIDTH, SHARED), nn.Linear(WIDTH, 24)
        self.o = nn.Linear(24, WIDTH)

    def forward(self, x, cache, attention_mask):
        q, k, v = self.q(x), self.k(x), self.v(x)
        if cache is not None:
            k, v = cache.held[self] = [
                torch.cat(it, 1)
                for it in zip(cache.held.get(self, (k[:, :0], v[:, :0])), (k, v), strict=True)
            ]
        allowed = torch.ones(q.shape[1], k.shape[1], dtype=bool).tril(k.shape[1] - q.shape[1])
        weights = (q @ k.mT * self.scale).masked_fill(~allowed, -torch.inf).softmax(-1)
        mixed = weights @ v
        if self.fill is not None:
            mixed = mixed.masked_fill(attention_mask[..., None] == 0, self.fill)
        return self.o(mixed), weights if self.eager else None


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(WIDTH), Attention()
        nn.init.normal_(self.norm.weight, 1, 0.2)

    def forward(self, x, cache, attention_mask):
        return x + self.attention(self.norm(x), cache, attention_mask=attention_mask)[0]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(50, WIDTH), nn.Linear(WIDTH, 50)
        self.layers = nn.ModuleList(Layer() for _ in range(3))

    def forward(self, ids, cache=None, attention_mask=None):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x, cache, attention_mask)
        return self.head(x)


class Block(nn.Module):
    """Flat tokens, and q, k and v in one."""

    scale = SHARED**-0.5

    def __init__(self, layer):
        super().__init__()
        parts = layer.attention.q, layer.attention.k, layer.attention.v
        self.ln, self.qkv, self.out = (
            copy.deepcopy(layer.norm),
            nn.Linear(WIDTH, 56),
            copy.deepcopy(layer.attention.o),
        )
        self.qkv.weight.data, self.qkv.bias.data = (
            torch.cat([getattr(p, it) for p in parts]) for it in ("weight", "bias")
        )

    def forward(self, x, lengths):
        samples = (it[None].split([SHARED, SHARED, 24], -1) for it in self.qkv(self.ln(x)).split(lengths))
        mixed = [
            functional.scaled_dot_product_attention(*it, is_causal=True, scale=self.scale)[0]
            for it in samples
        ]
        return self.out(torch.cat(mixed)), x


class Engine(nn.Module):
    def __init__(self):
        super().__init__()
        model = Model()
        self.table, self.blocks, self.final = model.embed, nn.ModuleList(map(Block, model.layers)), model.head

    def forward(self, ids, lengths):
        x = self.table(ids)
        for block in self.blocks:
            x = torch.add(*block(x, lengths))
        return self.final(x)


def against(engine, x=IDS, inputs=None):
    return probe_tui.compare_models(Model(), engine, x, test_inputs=inputs or (IDS.flatten(), [7, 7]), jobs=0)


def record(folder, model, run):
    with probe_tui.record(model, folder):
        run(model)
    return folder


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_engine_passes_and_its_bugs_are_placed(dtype):
    engine = Engine().to(dtype)
    healthy = against(engine)
    healthy.check()
    assert healthy.filter("module:layers.1.attention.v role:parameter")[0].layout == "test[32:56]"
    for block in engine.blocks:
        block.scale = 1
    assert against(engine).suspects[0].module == "layers.0.attention"


def test_a_dropped_bias_is_named():
    engine = Engine()
    for block in engine.blocks:
        block.out.bias = None
    comparison = against(engine)
    assert comparison.suspects[0].module == "layers.0.attention.o"
    assert "no tensor of the test pairs with its bias" in comparison.as_dict()["summary"]


def test_a_weight_that_is_wrong_in_every_layer_is_blamed():
    engine = Engine()
    for block in engine.blocks:
        nn.init.normal_(block.out.weight, std=0.1)
    suspect = against(engine).suspects[0]
    assert (suspect.module, suspect.role) == ("layers.0.attention.o", "parameter")


def test_only_eager_attention_shows_its_weights():
    fused = Model()
    for layer in fused.layers:
        layer.attention.eager = False
    comparison = probe_tui.compare_models(Model(), fused, IDS, jobs=0)
    assert comparison.passed and comparison.counts["only_golden"] == 3


def test_padded_pairs_with_unpadded():
    comparison = against(Engine(), {"ids": IDS, "attention_mask": MASK}, (IDS[MASK > 0], [7, 4]))
    assert comparison.passed
    assert comparison.filter("module:head role:output")[0].layout == "golden.unpadded"


def test_padded_positions_are_left_out_and_counted():
    test, x = Model(), {"ids": IDS, "attention_mask": MASK}
    for layer in test.layers:
        layer.attention.fill = torch.nan
    test.layers[0].attention.fill = test.layers[1].attention.fill = 0
    comparison = probe_tui.compare_models(Model(), test, x, jobs=0)
    assert comparison.passed and "3 padded positions left out" in comparison.as_dict()["summary"]
    assert np.isnan(comparison.filter("module:head role:output")[0].load()[1][1, 4:]).all()
    hides_more = {"ids": IDS, "attention_mask": MASK * torch.tensor([1] * 6 + [0])}
    assert not probe_tui.compare_models(Model(), test, x, test_inputs=hides_more, jobs=0).passed


@pytest.mark.parametrize("forgets", [False, True])
def test_a_prefill_and_decode_calls_are_one_pass(tmp_path, forgets):
    def decode(model):
        cache = type("Cache", (), {"held": {}})()
        for part in IDS.split([4, 1, 1, 1], 1):
            model(part, cache)
            if forgets:
                del cache.held[model.layers[1].attention]

    runs = record(tmp_path / "a", Model(), lambda model: model(IDS)), record(tmp_path / "b", Model(), decode)
    for comparison in (probe_tui.compare(*runs, jobs=0), probe_tui.compare(*runs[::-1], jobs=0)):
        assert comparison.passed != forgets
        assert not forgets or "layers.1.attention" in (line := comparison.as_dict()["summary"])
        assert not forgets or "from token 4 on" in line


def test_gradients_pair_as_their_weights_do(tmp_path):
    golden = record(tmp_path / "a", Model(), lambda model: model(IDS).square().mean().backward())

    def trained(name, engine, backward=True):
        def run(model):
            loss = model(IDS.flatten(), [7, 7]).square().mean()
            return backward and loss.backward()

        return probe_tui.compare(golden, record(tmp_path / name, engine, run), jobs=0)

    trained("good", Engine()).check()
    wrong, frozen = Engine(), Engine()
    wrong.blocks[1].out.weight.register_hook(lambda gradient: gradient.flip(0))
    suspect = trained("wrong", wrong).suspects[0]
    assert (suspect.module, suspect.category) == ("layers.1.attention.o", "gradients")
    frozen.blocks[2].out.weight.requires_grad_(False)
    assert "no gradient for this parameter" in trained("frozen", frozen).as_dict()["summary"]
    assert "no backward pass" in trained("forward", Engine(), backward=False).as_dict()["summary"]


def test_a_wrappers_prefix_falls_away_in_a_trace():
    wrapper = type("Wrapper", (nn.Module,), {"forward": lambda self, x: self.module(x)})()
    wrapper.module = Model()
    comparison = probe_tui.compare_models(Model(), wrapper, IDS, pair="names", jobs=0)
    assert comparison.passed and comparison.counts["only_golden"] == 0


def test_a_quantised_model_is_ranked_and_its_first_layer_not_blamed():
    test = Model()
    for name, weight in test.named_parameters():
        if weight.ndim == 2:
            step = weight.abs().max() / (3 if name == "layers.2.attention.k.weight" else 15)
            weight.data = (weight / step).round() * step
    comparison = probe_tui.compare_models(Model(), test, IDS, jobs=0)
    assert comparison.suspects[0].module == "layers.2.attention.k"
    assert comparison.as_dict()["summary"].startswith("14 weights differ by noise")


@pytest.mark.parametrize(
    ("ending", "passes"),
    [
        (lambda x: x / 8, False),
        (lambda x: x[:, :9], False),
        (lambda x: x[[0, 7]], False),
        (lambda x: x[[6, 13]], True),
        (lambda x: x.argmax(-1), True),
    ],
)
def test_what_the_port_returns_must_be_goldens_output(ending, passes):
    engine = Engine()
    engine.forward = lambda *inputs: ending(Engine.forward(engine, *inputs))
    assert against(engine).passed == passes


def test_a_wrong_head_is_blamed_and_not_the_model_that_returns_its_result():
    engine = Engine()
    engine.final = nn.Linear(WIDTH, 50)
    assert against(engine).suspects[0].module == "head"


def test_the_decode_calls_may_lie_inside_one_call():
    class Generator(nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder = Model()

        def forward(self, ids):
            cache = type("Cache", (), {"held": {}})()
            return torch.cat([self.decoder(part, cache) for part in ids.split([4, 1, 1, 1], 1)], 1)

    comparison = probe_tui.compare_models(Model(), Generator(), IDS, jobs=0)
    assert comparison.passed
    assert comparison.filter("module:layers.1 role:output")[0].layout == "the test's 4 calls joined"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_factor_that_the_next_norm_hides_is_blamed_where_it_starts(dtype):
    engine = Engine().to(dtype)
    table = engine.table.forward
    engine.table.forward = lambda ids: table(ids) * 6
    comparison = against(engine)
    assert comparison.suspects[0].module == "embed"
    assert "test = golden × " in comparison.as_dict()["summary"]


def test_a_skipped_norm_and_its_missing_gradients_are_not_taken_for_a_port(tmp_path, monkeypatch):
    monkeypatch.setattr("probe_tui.core.match.ports.porting.pair_port", lambda *_: pytest.fail("tried"))
    for run in ("golden", "test"):
        torch.manual_seed(0)
        model, x = torch.nn.TransformerDecoderLayer(32, 4, 64, dropout=0), torch.randn(6, 2, 32)
        if run == "test":
            model.norm1.forward = lambda x: x
        with probe_tui.record(model, tmp_path / run, ops=True):
            model(x, x.flip(0)).mul(x).sum().backward()
    assert probe_tui.compare(tmp_path / "golden", tmp_path / "test", jobs=0).suspects[0].module == "norm1"
