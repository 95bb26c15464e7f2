"""Writes what SGLang's dumper and its pass hooks would, and has a small model to write it of."""

from collections import Counter
from itertools import product

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn


class Dumper:
    """All ranks of one run. `groups` gives each group's size; the first changes fastest."""

    def __init__(self, folder, framework="sglang", **groups):
        self.folder, self.framework, self.groups = folder, framework, groups
        places = product(*map(range, reversed(groups.values())))
        self.places = [dict(zip(reversed(groups), place, strict=True)) for place in places]
        self.step, self.counts = 0, Counter()
        folder.mkdir(parents=True)

    def dump(self, name, value, dims=None, **tags):
        """`value` may be a function of a rank's place in each group, which gives None to write nothing."""
        for rank, place in enumerate(self.places):
            if (own := value(**place) if callable(value) else value) is None:
                continue
            self.counts[rank] += 1
            named = {"step": self.step, "rank": rank, "dump_index": self.counts[rank], "name": name}
            named |= {"recompute_status": "disabled", **tags}
            info = {f"{group}_rank": at for group, at in place.items()}
            info |= {f"{group}_size": size for group, size in self.groups.items()}
            meta = named | {"world_size": len(self.places), f"{self.framework}_parallel_info": info}
            own = own.clone() if isinstance(own, torch.Tensor) else own
            file = "___".join(f"{key}={text}" for key, text in named.items()) + ".pt"
            torch.save({"value": own, "meta": meta | ({"dims": dims} if dims else {})}, self.folder / file)
        return self


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


WIDTH, KEYS, INNER, WORDS, LAYERS = 16, 8, 24, 40, 3
TOKENS = torch.tensor([3, 17, 9, 30, 22, 5, 11])
PASSES = (slice(0, 5), slice(5, 6), slice(6, 7))


class Layer(nn.Module):
    """Without attention, so that a token's results are the same in a pass of its own."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(WIDTH, it, False) for it in (WIDTH, KEYS, KEYS))
        self.o_proj = nn.Linear(WIDTH, WIDTH, False)
        self.up_proj, self.down_proj = nn.Linear(WIDTH, INNER, False), nn.Linear(INNER, WIDTH, False)

    def project(self, x):
        return self.q_proj(x), self.k_proj(x), self.v_proj(x)

    def forward(self, x):
        q, k, v = self.project(self.norm(x))
        x = x + self.o_proj(q + (k * v).repeat_interleave(WIDTH // KEYS, -1))
        return x + self.down_proj(self.up_proj(x).tanh())


class FusedLayer(Layer):
    def __init__(self, layer):
        nn.Module.__init__(self)
        self.norm, self.o_proj = layer.norm, layer.o_proj
        self.up_proj, self.down_proj = layer.up_proj, layer.down_proj
        self.qkv_proj = nn.Linear(WIDTH, WIDTH + 2 * KEYS, False)
        self.qkv_proj.weight.data = torch.cat([layer.q_proj.weight, layer.k_proj.weight, layer.v_proj.weight])

    def project(self, x):
        return self.qkv_proj(x).split([WIDTH, KEYS, KEYS], -1)


class Decoder(nn.Module):
    def __init__(self, is_fused):
        super().__init__()
        self.embed_tokens = nn.Embedding(WORDS, WIDTH)
        layers = [Layer() for _ in range(LAYERS)]
        with torch.random.fork_rng():
            self.layers = nn.ModuleList(map(FusedLayer, layers) if is_fused else layers)

    def forward(self, tokens):
        x = self.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x)
        return x


class Model(nn.Module):
    def __init__(self, is_fused=False, scaled=None):
        """The weight of the module `scaled` is 5% too large."""
        super().__init__()
        torch.manual_seed(0)
        self.model, self.lm_head = Decoder(is_fused), nn.Linear(WIDTH, WORDS, False)
        self.requires_grad_(False)
        if scaled:
            self.get_submodule(scaled).weight *= 1.05

    def forward(self, tokens):
        return self.lm_head(self.model(tokens))


def _held(model, path, side, x, result, size):
    """What each rank of tensor parallelism has there. The all-reduce comes after a row-parallel module."""
    own = path.rpartition(".")[2]
    tensor = x if side == "inputs.0" else result
    if own in ("o_proj", "down_proj"):
        shards, weights = x.chunk(size, -1), model.get_submodule(path).weight.chunk(size, -1)
        return shards if side == "inputs.0" else [a @ b.T for a, b in zip(shards, weights, strict=True)]
    if own == "qkv_proj" and side == "output":
        parts = [part.chunk(size, -1) for part in tensor.split([WIDTH, KEYS, KEYS], -1)]
        return [torch.cat(it, -1) for it in zip(*parts, strict=True)]
    return tensor.chunk(size, -1) if own.endswith("_proj") and side == "output" else [tensor] * size


def watch(model, size, passes):
    """For each pass: the path, the side and each rank's tensor of all that hooks see."""
    seen = []
    for path, module in model.named_modules():

        def see(side, x, result=None, path=path):
            seen[-1].append((path, side, _held(model, path, side, x, result, size)))

        module.register_forward_pre_hook(lambda _, x, see=see: see("inputs.0", x[0]))
        module.register_forward_hook(lambda _, x, result, see=see: see("output", x[0], result))
    for span in passes:
        seen.append([])
        model(TOKENS[span])
    return seen


def write_hooks(folder, model, size=1, passes=PASSES):
    dumper = Dumper(folder, tp=size)
    for dumper.step, seen in enumerate(watch(model, size, passes)):
        for path, side, held in seen:
            dumper.dump("non_intrusive__" + f"{path}.{side}".lstrip("."), lambda tp, held=held: held[tp])
    return folder


def write_passes(folder, model, size=1, passes=PASSES):
    hooked = {
        path for path, module in model.named_modules() if path == "model" or not list(module.children())
    }
    steps = watch(model, size, passes)
    for rank in range(size):
        (process := folder / f"TP{rank}_PP0_Rank{rank}_pid{len(folder.name)}").mkdir(parents=True)
        outputs = {}
        for step, seen in enumerate(steps):
            for path, side, held in seen:
                if (path, side) == ("model", "output"):
                    torch.save(outputs, process / f"Pass{step:05}.pt")
                    outputs = {}
                if side == "output" and path in hooked:
                    outputs[path] = held[rank].clone()
    return folder
