"""`probe-record`: the command as a process, and the finding of models and steps within this one."""

import copy
import os
import signal
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest

import probe_tui
from probe_tui.recording.script.options import ModelChoice, Numbers, Options, Stop

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from probe_tui.recording.script.session import Session  # noqa: E402

COMMAND = [sys.executable, "-m", "probe_tui.recording.script"]


def run(folder, *command, **environment):
    options = {"capture_output": True, "text": True, "cwd": folder, "timeout": 600}
    return subprocess.run(command, env=os.environ | environment, **options)


def steps_in(folder):
    return sorted(int(path.parent.name[4:]) for path in folder.glob("step*/rank0.h5"))


def assert_same(golden, test):
    comparison = probe_tui.compare(golden, test, jobs=0, pair="names")
    assert {row.verdict for row in comparison.rows} == {"identical"}
    assert steps_in(golden) == steps_in(test)


SELF_PORTRAIT = """
import atexit, sys
import __main__
atexit.register(lambda: print(sys.modules["__main__"] is __main__))
print(sys.argv, sys.path[0], __name__, __file__, __package__)
print(sorted(vars(__main__).keys() - {"__annotations__"}))
print({"numpy", "torch"} & set(sys.modules), input.__module__)
def end(how):
    exec(how)
end(sys.argv[1])
"""


@pytest.mark.parametrize("target", [["code/tool.py"], ["-m", "code_folder.tool"]], ids=["file", "module"])
@pytest.mark.parametrize(
    "ending", ["pass", "sys.exit(7)", "sys.exit('why')", "1 / 0", "raise KeyboardInterrupt"]
)
def test_a_script_runs_and_ends_as_under_python(target, ending, tmp_path):
    for folder in ("code", "code_folder"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "tool.py").write_text(SELF_PORTRAIT)
    arguments = [*target, ending, "-o", "--steps", "--", "-m", "--help"]
    plain, recorded = (
        run(tmp_path, *start, *arguments) for start in ([sys.executable], [*COMMAND, "-o", "run"])
    )
    assert (recorded.returncode, recorded.stdout) == (plain.returncode, plain.stdout)
    line = "probe-record: nothing was recorded: the script did not import torch\n"
    assert line in recorded.stderr and recorded.stderr.replace(line, "") == plain.stderr
    assert plain.returncode in (0, 1, 7, -signal.SIGINT) and plain.stdout.endswith("True\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.py", "Missing option '-o'"),
        ("-o run absent.py", "absent.py is no file"),
        ("-o run --steps 5-3 train.py", "'5-3' is not like 3, 10-12 or 1,5-9"),
        ("-o run --stop train.py", "--stop needs --steps"),
        ("-o run --steps 3 --start-step 4 train.py", "before --start-step 4"),
        ("-o run --model a.b train.py", "not a class's name"),
    ],
)
def test_a_wrong_command_line_runs_nothing(arguments, message, tmp_path):
    (tmp_path / "train.py").write_text("print('ran')")
    result = run(tmp_path, *COMMAND, *arguments.split())
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr


TRAINING = """
import contextlib, os, sys
import torch
from torch import nn
import probe_tui

if is_parallel := "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")

def train(folder=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    if is_parallel:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    recording = probe_tui.record(model, folder, steps=range(1, 3)) if folder else contextlib.nullcontext()
    with recording as recorder:
        for step in range(3):
            optimizer.zero_grad()
            loss = nn.MSELoss()(model(torch.randn(5, 4) + int(os.environ.get("RANK", 0))), torch.ones(5, 1))
            loss.backward()
            optimizer.step()
            if recorder:
                recorder.step()

if __name__ == "__main__":
    train(*sys.argv[1:])
    print("the end")
    nn.Linear(2, 2)(torch.ones(3))
"""


def test_a_script_that_fails_keeps_its_steps_and_its_traceback(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    result = run(tmp_path, *COMMAND, "-o", "test", "--steps", "1-2", "train.py", "golden")
    assert (result.returncode, result.stdout) == (1, "the end\n")
    assert "RuntimeError: mat1 and mat2" in result.stderr and "probe_tui" not in result.stderr
    assert (
        f"probe-record: recorded steps 1-2 of Sequential in {tmp_path / 'test'}"
        in result.stderr.splitlines()[-1]
    )
    assert_same(tmp_path / "golden", tmp_path / "test")


def test_two_ranks_under_torchrun_stop_after_the_last_step(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    options = ["-o", "run", "--steps", "1", "--stop", "--model", "Sequential", "--ranks", "1", "train.py"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    result = run(
        tmp_path, *torchrun, *rendezvous, "--no-python", *COMMAND, *options, GLOO_SOCKET_IFNAME=loopback
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "rank 0: nothing was recorded: it is not among --ranks" in result.stderr
    assert f"rank 1: recorded step 1 of Sequential in {tmp_path / 'run'}; stopped the script" in result.stderr
    names = {row.name for row in probe_tui.compare(tmp_path / "run/step1/rank1.h5", jobs=0).rows}
    assert {"Module.0.Linear.forward.0.output.0", "Optimizer.2.bias.update.0.after"} <= names


def recorded(script, folder, **options):
    """Runs a function as `probe-record` runs a script, and returns the last line."""
    defaults = Options(folder, Numbers(), Numbers(), None, (), False, False, False, 0, False)
    session = Session(replace(defaults, **options))
    with session.installed():
        torch.manual_seed(0)
        try:
            script(lambda model: nullcontext(Unrecorded()))
        finally:
            session.finish(None)
    return session.summary()


class Unrecorded:
    def step(self):
        pass


class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.flatten, self.first, self.last = nn.Flatten(), nn.Linear(4, width), nn.Linear(width, 4)

    def forward(self, values):
        return self.last(self.first(self.flatten(self.flatten(values))))

    def generate(self, values, recorder):
        for _ in range(3):
            values = self(values)
            recorder.step()


class Teacher(Net):
    pass


class Averaged(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.average = model, copy.deepcopy(model).requires_grad_(False)


class Lookahead(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, {})
        self.inner = inner

    def step(self):
        self.inner.step()


def batch():
    return torch.randn(2, 4)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


def loop(record, model, forward, optimizers=None, passes=1):
    optimizers = optimizers or [sgd(model)]
    with record(model) as recorder:
        for _ in range(3):
            model.zero_grad()
            for _ in range(passes):
                nn.MSELoss()(forward(batch()), batch()).backward()
            for optimizer in optimizers:
                optimizer.step()
            recorder.step()


def accumulation(record):
    loop(record, model := Net(), model, passes=2)


def forward_method(record):
    loop(record, model := Net(), model.forward)


def parts_only(record):
    loop(record, model := Net(), lambda values: model.last(model.first(values)))


def teacher_first(record):
    teacher, model = Teacher(32), Net()
    teacher(batch()), teacher(batch())
    loop(record, model, lambda values: teacher(values).detach() + model(values))


def warm_up_before_the_optimizer(record):
    model = Net()
    model(batch()), model(batch())
    loop(record, model, model)


def moving_average(record):
    holder = Averaged(Net())
    loop(record, holder.model, holder.model)


def two_optimizers(record):
    loop(record, model := Net(), model, [sgd(model.first), sgd(model.last)])


def nested_and_spare_optimizers(record):
    model = Net()
    optimizers = Lookahead(sgd(model)), sgd(model.last)
    loop(record, model, model, optimizers[:1])


def gan(record):
    generator, critic = Net(8), Teacher()
    optimizers = sgd(generator), sgd(critic)
    with record(generator) as recorder:
        for _ in range(3):
            critic.zero_grad()
            (critic(batch()) - critic(generator(batch()).detach())).mean().backward()
            optimizers[1].step()
            generator.zero_grad()
            critic(generator(batch())).mean().backward()
            optimizers[0].step()
            recorder.step()


def closure(record):
    model = Net()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)

    def evaluate():
        optimizer.zero_grad()
        (loss := model(torch.ones(2, 4)).square().mean()).backward()
        return loss

    with record(model) as recorder:
        for _ in range(3):
            optimizer.step(evaluate)
            recorder.step()


def skipped_step(record):
    model, scaler = Net(), torch.amp.GradScaler("cpu")
    optimizer = sgd(model)
    with record(model) as recorder:
        for factor in (1, 1e38, 1):
            optimizer.zero_grad()
            scaler.scale(model(batch()).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            recorder.step()


def backward_without_optimizer(record):
    model = Net()
    with record(model) as recorder:
        model(batch()).sum().backward()
        recorder.step()
        model(batch()).sum().backward()
        recorder.step()
        model(batch()).sum().backward()


def generation(record):
    with record(model := Net().requires_grad_(False)) as recorder:
        model.generate(batch(), recorder)


def inference_by_forward(record):
    with record(model := Net()) as recorder:
        for _ in range(3):
            model.forward(batch())
            recorder.step()


def compiled_model(record):
    loop(record, model := torch.compile(Net(), backend="eager", fullgraph=True), model)


def compiled_train_step(record):
    model = Net()
    optimizer = sgd(model)

    @torch.compile(backend="eager")
    def step(values):
        model(values).sum().backward()
        optimizer.step()

    with record(model) as recorder:
        for _ in range(3):
            step(batch())
            recorder.step()


SCRIPTS = [
    accumulation, forward_method, parts_only, teacher_first, warm_up_before_the_optimizer, moving_average,
    two_optimizers, nested_and_spare_optimizers, gan, closure, skipped_step, backward_without_optimizer,
    generation, inference_by_forward, compiled_model, compiled_train_step,
]  # fmt: skip


@pytest.mark.parametrize("script", SCRIPTS)
def test_it_records_what_record_would(script, tmp_path):
    torch.manual_seed(0)
    script(lambda model: probe_tui.record(model, tmp_path / "golden"))
    assert recorded(script, tmp_path / "test").startswith("recorded steps 0-2 of Net in ")
    assert_same(tmp_path / "golden", tmp_path / "test")


def test_evaluations_are_left_out(tmp_path):
    def script(record, evaluates=True):
        model = Net()
        optimizer = sgd(model)
        for step in range(3):
            with torch.no_grad():
                model.eval()(torch.ones(5, 4)) if evaluates else None
            if step < 2:
                model.train()(torch.ones(2, 4)).sum().backward()
                optimizer.step()

    assert "recorded steps 0-1 of" in recorded(script, tmp_path / "with")
    recorded(lambda record: script(record, evaluates=False), tmp_path / "without")
    assert probe_tui.compare(tmp_path / "with", tmp_path / "without", jobs=0).passed


def test_the_other_models_are_named_and_can_be_chosen(tmp_path):
    assert recorded(gan, tmp_path / "a").endswith("; --model can choose Teacher instead")
    for choice, weight in (("Teacher", "first.weight"), ("Linear:3", "weight")):
        folder = tmp_path / choice
        assert (
            recorded(gan, folder, model=ModelChoice.parse(choice))
            == f"recorded steps 0-2 of {choice} in {folder}"
        )
        rows = probe_tui.compare(folder, jobs=0).rows
        assert any(row.name == f"Optimizer.{weight}.update.0.after" for row in rows)
    line = recorded(gan, tmp_path / "c", model=ModelChoice.parse("Nett"))
    assert line == "nothing was recorded: no Nett was called; the models that were: Teacher, Net"


def test_an_optimizer_that_never_steps_is_given_up(tmp_path):
    def script(record):
        model, idle = Net(), sgd(Net())
        loop(record, model, model)
        return idle

    assert recorded(script, tmp_path).startswith("recorded steps 0-1 ")


def test_chosen_steps_count_from_the_start_step(tmp_path):
    assert recorded(accumulation, tmp_path, start_step=10, steps=Numbers.parse("3,10,12-20")).startswith(
        "recorded steps 10,12 "
    )
    assert steps_in(tmp_path) == [10, 12]
    line = recorded(accumulation, tmp_path / "late", steps=Numbers.parse("7"))
    assert line == "nothing was recorded: the script ended after 3 steps, before any of --steps"


def test_a_folder_that_is_taken_or_a_wrong_pattern_stops_the_script(tmp_path):
    recorded(accumulation, tmp_path)
    for options in ({}, {"overwrite": True, "modules": ("absent",)}):
        assert steps_in(tmp_path) == [0, 1, 2]
        with pytest.raises(Stop) as stop:
            recorded(accumulation, tmp_path, **options)
        assert stop.value.code == 2
    assert steps_in(tmp_path) == []
