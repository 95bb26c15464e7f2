"""Short training runs of a small model, with a switch for each healthy difference and each fault."""

import copy
import os
from contextlib import nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
from torch import nn

import probe_tui
from probe_tui.recording.updates import UpdateWatcher

STEPS = 4


class Net(nn.Module):
    """BatchNorm cancels the bias before it, whose gradient is therefore mere rounding."""

    def __init__(self, batch_norm=False):
        super().__init__()
        self.embed, self.fc = nn.Embedding(24, 32), nn.Linear(32, 32)
        self.norm = nn.BatchNorm1d(32) if batch_norm else nn.LayerNorm(32)
        self.head = nn.Linear(32, 24, bias=False)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.2)

    def forward(self, tokens):
        return self.head(self.norm(self.fc(self.embed(tokens))).tanh())


class SlowAdamW(torch.optim.AdamW):
    """States the usual settings, and goes only part of the way."""

    def step(self):
        for group in self.param_groups:
            group["lr"] *= 0.98
        super().step()
        for group in self.param_groups:
            group["lr"] /= 0.98


class Wrapped(torch.optim.Optimizer):
    """Keeps its state in another optimizer, as ZeroRedundancyOptimizer does."""

    def __init__(self, groups, **settings):
        self.inner = torch.optim.AdamW(groups, **settings)
        super().__init__(self.inner.param_groups, self.inner.defaults)

    def step(self):
        self.inner.step()


class Sign(torch.optim.Optimizer):
    """One whose formula probe-tui does not know."""

    decays = True

    def __init__(self, groups, lr, weight_decay):
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                decay = self.decays * group["weight_decay"] * weight.data
                weight.data -= group["lr"] * (weight.grad.sign() + decay)


class SignWithoutDecay(Sign):
    decays = False


@dataclass(frozen=True)
class Run:
    autocast: torch.dtype | None = None
    reordered: bool = False  # `fc` adds up in two halves
    batch_norm: bool = False
    optimizer: type = torch.optim.AdamW
    settings: dict = field(default_factory=dict)
    max_norm: float | None = 0.5
    loss_scale: float | None = None
    scales_by_hand: bool = False
    micro_batches: int = 1
    ranks: int = 1
    in_turn: bool = False  # the ranks take the samples as DistributedSampler deals them
    masters: bool = False  # the model is in bf16, and the optimizer has copies in fp32
    hides_optimizer: bool = False  # as in a dump of msprobe, or one of version 1
    statistics_only: bool = False
    ops: bool = False
    first_step: int = 0
    fault: str = ""
    start: int = 0

    def record(self, folder):
        for rank in range(self.ranks):
            with (
                patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(self.ranks)),
                patch.object(UpdateWatcher, "installed", nullcontext)
                if self.hides_optimizer
                else nullcontext(),
            ):
                _Rank(self, rank).train(folder)
        return folder


class _Rank:
    """Works out the other ranks' gradients by itself, so that no second process is needed."""

    def __init__(self, run, rank):
        self.run, self.rank, self.step = run, rank, 0
        torch.manual_seed(0)
        self.model = Net(run.batch_norm)
        self.weights = list(self.model.parameters())
        self.updated = [nn.Parameter(it.data.clone()) for it in self.weights] if run.masters else self.weights
        self.model.to(torch.bfloat16 if run.masters else torch.float32)
        groups = [
            {"params": [it for it in self.updated if it.ndim == 2]},
            {"params": [it for it in self.updated if it.ndim == 1], "weight_decay": 0.1 * self.has("decay")},
        ]
        if self.has("left out"):
            groups[0]["params"].pop()
        self.optimizer = run.optimizer(groups, **{"lr": 0.01, "weight_decay": 0.1} | run.settings)
        is_scaled = bool(run.loss_scale) and not run.scales_by_hand
        self.scaler = torch.amp.GradScaler("cpu", run.loss_scale or 1, growth_interval=2, enabled=is_scaled)

    def has(self, fault):
        return self.run.fault == fault and self.step >= self.run.start

    def train(self, folder):
        run, batches = self.run, torch.randint(24, (STEPS, 2, 16))
        for self.step in range(run.first_step):
            self.take_step(batches[self.step])
        options = {"statistics_only": run.statistics_only, "start_step": run.first_step, "ops": run.ops}
        with probe_tui.record(self.model, folder, **options) as recorder:
            for self.step in range(run.first_step, STEPS):
                self.take_step(batches[self.step])
                recorder.step()

    def take_step(self, batch):
        run = self.run
        if not self.has("not zeroed"):
            self.model.zero_grad()
        shares = [batch[:, rank :: run.ranks] for rank in range(run.ranks)]
        shares = shares if run.in_turn else batch.chunk(run.ranks, 1)
        models = [self.model if at == self.rank else copy.deepcopy(self.model) for at in range(run.ranks)]
        for model, share in zip(models, shares, strict=True):
            self.backward(model, share)
        if run.ranks > 1 and not self.has("not reduced"):
            for copies in zip(*(model.parameters() for model in models), strict=True):
                total = sum(it.grad for it in copies)
                copies[self.rank].grad = total if self.has("summed") else total / run.ranks
        self.update()

    def backward(self, model, share):
        run, fc = self.run, model.fc
        if run.reordered:
            fc.forward = lambda x: x[:, 16:] @ fc.weight[:, 16:].T + fc.bias + x[:, :16] @ fc.weight[:, :16].T
        if self.has("forward"):
            model.head.forward = lambda x: 1.01 * x @ model.head.weight.T
        for tokens, labels in share.chunk(run.micro_batches, 1):
            with torch.autocast("cpu", run.autocast, enabled=run.autocast is not None):
                loss = nn.functional.cross_entropy(model(tokens).float(), labels)
            loss = loss if self.has("undivided") else loss / run.micro_batches
            (loss * run.loss_scale if run.scales_by_hand else self.scaler.scale(loss)).backward()

    def update(self):
        run = self.run
        for weight, updated in zip(self.weights, self.updated, strict=True):
            updated.grad = weight.grad.div_(run.loss_scale if run.scales_by_hand else 1).float()
        if not self.has("clipped first"):
            self.scaler.unscale_(self.optimizer)
        if run.max_norm and not self.has("not clipped"):
            nn.utils.clip_grad_norm_(self.updated, run.max_norm)
        if self.has("state lost") and self.step == run.start:
            self.optimizer.state.clear()
        if self.has("learning rate") and self.step == run.start:
            for group in self.optimizer.param_groups:
                group["lr"] *= 2
        if not (self.has("skipped") and self.step == run.start):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        for weight, updated in zip(self.weights, self.updated, strict=True):
            weight.data.copy_(updated.data)
