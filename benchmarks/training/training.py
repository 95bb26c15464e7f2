"""One short training run, written as a user would write it, with a switch for each fault."""

import io
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from layers import plant, split_sums
from parallel import clip, distribute, local
from plan import STEPS, Architecture, Run
from torch import Tensor, distributed, nn

import probe_tui

WARM_UP = 4
WEIGHT_DECAY = {"AdamW": 0.1, "Adam": 0.01, "SGD": 0.01}


@dataclass
class Trace:
    """What vouches for a pair's answer without probe-tui. Each list has an entry for each step."""

    losses: list[float] = field(default_factory=list)
    gradients: list[Tensor] = field(default_factory=list)
    updates: list[Tensor] = field(default_factory=list)
    # The optimizer's running averages. Adam's second has a list of its own, since it is far smaller.
    momenta: list[Tensor] = field(default_factory=list)
    variances: list[Tensor] = field(default_factory=list)
    clipped: list[bool] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)


def flat(tensors: Any) -> Tensor:
    return torch.cat([local(tensor).detach().float().flatten() for tensor in tensors])


class Training:
    def __init__(self, architecture: Architecture, run: Run) -> None:
        self.architecture, self.run, self.options = architecture, run, run.options
        self.step = 0
        self.trace = Trace()
        torch.manual_seed(0)
        self.module = architecture.build().train()
        self.dtype = torch.bfloat16 if "bf16weights" in self.options else torch.float32
        self.module.to(self.dtype)
        if "kernel" in self.options:
            architecture.kernel(self.module)
        if "split" in self.options:
            split_sums(self.module)
        if run.fault in ("forward", "backward"):
            factor = 1.05 if self.options & {"bf16", "fp16", "bf16weights"} else 1.01
            site = self.module.get_submodule(architecture.site)
            plant(site, run.fault, factor, lambda: self.step >= run.start)
        self.model = distribute(self.module, architecture, run)
        scale, interval = (1024, 4) if "rescaled" in self.options else (256, 3)
        self.scaler = torch.amp.GradScaler(
            "cpu", init_scale=scale, growth_interval=interval, enabled="fp16" in self.options
        )
        self.make_optimizer()

    def make_optimizer(self) -> None:
        run, kind = self.run, self.architecture.optimizer
        left_out = f"{self.architecture.site}.weight" if run.has("left_out") else None
        parameters = [value for name, value in self.module.named_parameters() if name != left_out]
        decay = 0.0 if run.has("no_decay") else WEIGHT_DECAY[kind]
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": decay},
            {
                "params": [p for p in parameters if p.ndim < 2],
                "weight_decay": decay if run.has("decay_on_norms") else 0.0,
            },
        ]
        settings: dict[str, Any] = {"lr": self.architecture.learning_rate}
        settings |= {"fused": True} if "fused" in self.options else {"foreach": "foreach" in self.options}
        if kind == "SGD":
            settings["momentum"] = 0.9
        else:
            settings["eps"] = 1e-6 if run.has("eps") else 1e-8
            settings["betas"] = (0.9, 0.999 if run.has("beta2") else 0.95)
        self.optimizer = getattr(torch.optim, "Adam" if run.has("adam_for_adamw") else kind)(
            groups, **settings
        )
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: self.schedule(step))

    def schedule(self, step: int) -> float:
        factor = 2 if self.run.has("learning_rate", step) else 1
        step += self.run.has("schedule_ahead", step)
        return factor * min((step + 1) / WARM_UP, 1 - (step + 1 - WARM_UP) / (2 * STEPS))

    def resume(self) -> None:
        """The model object stays, since one `with` block records the whole run."""
        parts = ("module", "optimizer", "scheduler", "scaler")
        file = io.BytesIO()
        torch.save({part: getattr(self, part).state_dict() for part in parts}, file)
        file.seek(0)
        checkpoint = torch.load(file)
        if self.run.has("state_lost", self.step):
            checkpoint["optimizer"]["state"] = {}
        self.make_optimizer()
        for part in parts:
            getattr(self, part).load_state_dict(checkpoint[part])

    def backward(self, batch: tuple[Tensor, ...]) -> float:
        if self.options & {"ddp", "fsdp"}:
            batch = tuple(tensor.chunk(2)[distributed.get_rank()] for tensor in batch)
        count = 2 if "accumulate" in self.options else 1
        dtype = torch.float16 if "fp16" in self.options else torch.bfloat16
        # From the first step, it is one weight that DDP ignores. From a later step, it is all of them.
        unreduced = self.run.start > 0 and self.run.has("not_reduced", self.step)
        total = 0.0
        for number, part in enumerate(zip(*(tensor.chunk(count) for tensor in batch), strict=True)):
            unsynced = "ddp" in self.options and (number < count - 1 or unreduced)
            with self.model.no_sync() if unsynced else nullcontext():
                with torch.autocast("cpu", dtype, enabled=bool(self.options & {"bf16", "fp16"})):
                    loss = self.architecture.loss(self.model, *part)
                total += loss.item() / count
                if count > 1 and not self.run.has("undivided", self.step):
                    loss = loss / count
                self.scaler.scale(loss).backward()
        return total

    def update(self) -> None:
        run, step = self.run, self.step
        if not run.has("clipped_before_unscaling", step):
            self.scaler.unscale_(self.optimizer)
        if "unclipped" not in self.options and not run.has("not_clipped", step):
            limit = self.architecture.max_norm * (0.5 if run.has("clip_norm", step) else 1)
            self.trace.clipped.append(clip(list(self.module.parameters()), limit) > limit)
        if not (run.fault == "skipped" and step == run.start):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()

    def train(self, folder: Path | None, statistics_only: bool) -> Trace:
        """Without a folder, nothing is recorded."""
        generator = torch.Generator().manual_seed(1)
        resume_at = STEPS // 2 if "resume" in self.options else None
        if self.run.fault == "state_lost":
            resume_at = self.run.start
        recording = folder and probe_tui.record(
            self.model, folder, overwrite=True, statistics_only=statistics_only
        )
        with recording or nullcontext() as recorder:
            for step in range(STEPS):
                self.step = step
                if step == resume_at:
                    self.resume()
                before = flat(self.module.parameters())
                if not self.run.has("not_zeroed", step):
                    self.model.zero_grad()
                batch = self.architecture.batch(generator)
                loss = self.backward(tuple(x.to(self.dtype) if x.is_floating_point() else x for x in batch))
                self.update()
                if recorder:
                    recorder.step()
                self.observe(loss, before)
        return self.trace

    def observe(self, loss: float, before: Tensor) -> None:
        trace, parameters = self.trace, list(self.module.parameters())

        def state(*keys: str) -> Tensor:
            def of(parameter: nn.Parameter) -> Tensor:
                held = self.optimizer.state.get(parameter, {})
                return next((held[key] for key in keys if key in held), torch.zeros_like(local(parameter)))

            return flat(map(of, parameters))

        trace.losses.append(loss)
        trace.gradients.append(flat(p.grad for p in parameters if p.grad is not None))
        trace.updates.append(flat(parameters) - before)
        trace.momenta.append(state("exp_avg", "momentum_buffer"))
        trace.variances.append(state("exp_avg_sq"))
        trace.scales.append(self.scaler.get_scale())
