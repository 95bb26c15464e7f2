"""A small transformer to record, with faults to plant. As a script, it is one rank of a run."""

import os
import signal
import sys

import torch
from torch import nn

import probe_tui

FAULTY = "encoder.layers.1.linear1"


class Tagger(nn.Module):
    def __init__(self, dropout=0.1):
        super().__init__()
        self.embed = nn.Embedding(20, 16)
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(16, 20, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, padding=None):
        return self.head(self.encoder(self.embed(tokens), src_key_padding_mask=padding))


class _SteeperBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 1.5


def tagger(fault=None, path=FAULTY):
    torch.manual_seed(0)
    model = Tagger()
    module = model.get_submodule(path)
    healthy = module.forward
    if fault == "forward":
        module.forward = lambda values: healthy(values) * 1.05
    elif fault == "backward":
        module.forward = lambda values: healthy(_SteeperBackward.apply(values))
    return model


def train(model, recorder=None, steps=2, seed=1):
    """Every loss and gradient, and the random state at the end."""
    torch.manual_seed(seed)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    results = []
    for _ in range(steps):
        tokens = torch.randint(20, (2, 6))
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.roll(1, 1).flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        results += [loss.detach(), *(weight.grad for weight in model.parameters())]
        if recorder:
            recorder.save("loss", loss)
            recorder.step()
    return [*results, torch.get_rng_state()]


def recorded(model, folder, **options):
    with probe_tui.record(model, folder, **options) as recorder:
        train(model, recorder)
    return folder


def run_rank(folder, rank):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for name, fault in (("golden", None), ("test", "forward" if rank == 1 else None)):
        model = nn.parallel.DistributedDataParallel(tagger(fault))
        with probe_tui.record(model, f"{folder}/{name}") as recorder:
            train(model, recorder, seed=rank)
    torch.distributed.destroy_process_group()


def run_until_killed(folder):
    model = tagger()
    with probe_tui.record(model, folder) as recorder:
        train(model, recorder)
        recorder.save("large enough to be written at once", torch.ones(1 << 18))
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    torch.set_num_threads(1)
    if len(sys.argv) > 2:
        run_rank(sys.argv[1], int(sys.argv[2]))
    else:
        run_until_killed(sys.argv[1])
