"""Records a running script: follows its model, and begins and ends its steps."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from traceback import walk_stack
from typing import Any, NamedTuple

import torch
from torch import nn

from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.parsers.layouts.recording.files import step_path
from probe_tui.recording import graph
from probe_tui.recording.compiled import watching_compiled_code
from probe_tui.recording.folder import claim_folder
from probe_tui.recording.modules import bare_model
from probe_tui.recording.patches import watching
from probe_tui.recording.ranks import rank_and_count
from probe_tui.recording.script.models import Models
from probe_tui.recording.script.optimizers import Optimizers
from probe_tui.recording.script.options import NO_RECORDING, Options, Stop
from probe_tui.recording.sites import is_plumbing
from probe_tui.recording.tensors import unobserved
from probe_tui.recording.tracer import Tracer


class _Depth(threading.local):
    modules = 0


class _Call(NamedTuple):
    """A module, by id, and the place in the code that calls it."""

    module: int
    code: object
    instruction: int


class Session:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._tracer = Tracer(list(options.modules) or None, options.ops, options.statistics_only)
        self._models = Models(options.model)
        self._optimizers = Optimizers(self._notice_unseen_work, self._notice_step_over)
        self._depth, self._process = _Depth(), os.getpid()
        self._rank, self._rank_count = rank_and_count()
        self._model: nn.Module | None = None
        self._step = options.start_step
        self._written: list[int] = []
        self._first_call = _Call(0, None, 0)  # without an optimizer, the step ends when it comes again
        self._is_training = False  # the optimizers count the steps
        self._is_in_step = False
        self._is_due = False  # the step ends before the next call
        self._is_over = self._has_stopped = self._has_searched = self._ran_compiled = False
        self._has_evaluated = False
        self.problem = ""

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._stopping_on_problems():
            self._claim_folder(self._options.overwrite)  # before the script spends minutes on loading
        with (
            watching(nn.Module, "__call__", self._call_module),
            watching_compiled_code(self._enter_compiled_code),
            self._optimizers.around(self._tracer.installed()),
        ):
            yield

    def finish(self, error: BaseException | None) -> None:
        """`error` is what ended the script, if anything."""
        with suppress(Stop), self._stopping_on_problems():
            self._write_step(error)
        self._is_over = True

    def summary(self) -> str:
        rank = f"rank {self._rank}: " * (self._rank_count > 1)
        if not self._written:
            return f"{rank}nothing was recorded: {self.problem or self._why_nothing()}"
        names = self._models.names
        name = names[id(self._model)]
        parts = [f"{rank}recorded {_listed(self._written)} of {name} in {self._options.folder}", self.problem]
        if self._has_stopped:
            parts.append("stopped the script")
        if self._options.model is None and (others := [it for it in names.values() if it != name]):
            parts.append(f"--model can choose {', '.join(others[:3])} instead")
        return "; ".join(filter(None, parts))

    def _why_nothing(self) -> str:
        if self._rank not in self._options.ranks:
            return "it is not among --ranks"
        if self._model is None and self._has_evaluated:
            return "the script has an optimizer, but only evaluated its model"
        if self._options.model and self._model is None:
            called = ", ".join(list(self._models.names.values())[:5]) or "none"
            return f"no {self._options.model} was called; the models that were: {called}"
        if self._model is None and self._ran_compiled:
            return (
                "no module was called outside compiled code; compile the model, and not a function around it"
            )
        if self._model is None:
            return "this process called no torch.nn.Module with weights; start several ranks with torchrun"
        ran = range(self._options.start_step, self._step + self._is_in_step)
        if not any(step in self._options.steps for step in ran):
            return f"the script ended after {len(ran)} step{'s' * (len(ran) != 1)}, before any of --steps"
        return "no chosen module was called in those steps"

    def _is_top_level(self) -> bool:
        """A backward pass calls modules too, to recompute them."""
        is_ours = os.getpid() == self._process and not self._is_over
        return is_ours and not self._depth.modules and graph.backward_pass() < 0

    def _call_module(self, run: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_top_level() and not getattr(module, "_is_replica", False):  # one of DataParallel's
            with self._stopping_on_problems():
                self._notice_call(module)
        self._depth.modules += 1
        try:
            return run(module, *args, **kwargs)
        finally:
            self._depth.modules -= 1

    def _notice_call(self, module: nn.Module) -> None:
        if (model := self._models.model_of(module)) is None or self._is_evaluation(model):
            return
        self._consider(model)
        if not self._is_training and self._is_in_step and self._repeats_first_call(module, model):
            self._is_due = True
        if self._is_due:
            self._end_step()
        if self._begin_step():
            self._first_call = _call_of(module)

    def _is_evaluation(self, model: nn.Module | None) -> bool:
        """One between two steps begins none. It could be far longer than they, and come at other times."""
        is_idle = model is not None and not model.training and not torch.is_grad_enabled()
        self._has_evaluated |= is_idle and self._optimizers.exist
        return is_idle and self._optimizers.exist

    def _repeats_first_call(self, module: nn.Module, model: nn.Module) -> bool:
        """A model's parts, called one by one, are one step until the same line calls the first again."""
        if bare_model(module) is model is self._model and self._first_call.module == id(module):
            return True
        return self._first_call == _call_of(module)

    def _enter_compiled_code(self) -> None:
        self._ran_compiled = True
        if not self._is_evaluation(self._model):
            self._notice_unseen_work()

    def _notice_unseen_work(self) -> None:
        """Compiled code or an update, which no call of a module need have come before."""
        if not self._is_top_level() or not self._optimizers.exist:
            return
        with self._stopping_on_problems():
            if not self._is_settled() and not self._has_searched:
                self._has_searched = True
                if (model := self._models.model_with(self._optimizers.weights())) is not None:
                    self._consider(model)
            if self._is_due:
                self._end_step()
            self._begin_step()

    def _notice_step_over(self) -> None:
        if os.getpid() != self._process or self._is_over:
            return
        self._is_due = True
        if self._is_top_level():  # an optimizer can also step inside the backward pass
            with self._stopping_on_problems():
                self._end_step()

    def _is_settled(self) -> bool:
        """Once a step has ended, the model stays."""
        is_counted_anew = self._optimizers.exist and not self._is_training
        return self._model is not None and self._step > self._options.start_step and not is_counted_anew

    def _consider(self, model: nn.Module) -> None:
        """What ran before there was an optimizer is dropped, as is the beginning of a lesser model."""
        if self._is_settled():
            return
        best = self._models.preferred(self._model, model, self._optimizers.weights())
        if best is None or (best is self._model and self._is_training == self._optimizers.exist):
            return
        self._tracer.discard_step()
        self._rank, self._rank_count = rank_and_count()
        self._claim_folder(self._options.overwrite or self._model is not None)
        if not self._is_training and self._model is not None:
            self._step = self._options.start_step
        self._model, self._is_training = best, self._optimizers.exist
        self._written, self._is_in_step, self._is_due = [], False, False

    def _claim_folder(self, overwrite: bool) -> None:
        options = self._options
        claim_folder(
            options.folder, self._rank, self._rank_count, overwrite, options.start_step, "--overwrite"
        )

    def _begin_step(self) -> bool:
        """Returns whether a step began, recorded or not."""
        if self._is_in_step or self._model is None:
            return False
        self._is_in_step, options = True, self._options
        if self._rank in options.ranks and self._step in options.steps:
            self._tracer.follow(self._model)
            self._tracer.begin_step(step_path(options.folder, self._step, self._rank), options.start_step)
        return True

    def _end_step(self) -> None:
        self._write_step()
        self._step += 1
        self._is_in_step = self._is_due = False
        if self._options.stop and not self._options.steps.has_any_from(self._step):
            self._is_over = self._has_stopped = True
            raise Stop(0)

    def _write_step(self, error: BaseException | None = None) -> None:
        if self._tracer.finish_step(error):
            self._written.append(self._step)

    @contextmanager
    def _stopping_on_problems(self) -> Iterator[None]:
        try:
            with unobserved():
                yield
        except (ProbeError, OSError) as error:
            is_worded = isinstance(error, ProbeError)
            self.problem = str(error) if is_worded else f"{self._options.folder}: {describe(error)}"
            self._is_over = True
            raise Stop(NO_RECORDING) from None


def _call_of(module: nn.Module) -> _Call:
    frame = next(frame for frame, _ in walk_stack(sys._getframe()) if not is_plumbing(frame.f_code))
    return _Call(id(module), frame.f_code, frame.f_lasti)


def _listed(steps: list[int]) -> str:
    """As `--steps` takes them."""
    runs = [[step for _, step in run] for _, run in groupby(enumerate(steps), lambda it: it[1] - it[0])]
    spans = ",".join(str(run[0]) + f"-{run[-1]}" * (len(run) > 1) for run in runs)
    return f"step{'s' * (len(steps) > 1)} {spans}"
