"""What people give to torch.save, beyond dicts of tensors."""

import argparse
import collections
import copyreg
import dataclasses
import enum
import pickle
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from probe_tui import compare
from probe_tui.parsers.containers import read_contents
from probe_tui.parsers.errors import DumpError

torch = pytest.importorskip("torch")

Pair = collections.namedtuple("Pair", "values indices")
Backend = enum.Enum("Backend", "NCCL GLOO")


@dataclasses.dataclass
class Result:
    logits: object
    loss: float = 0.5
    device: object = None


@dataclasses.dataclass(slots=True)
class Slotted:
    logits: object


@dataclasses.dataclass
class TrainingArguments:
    output_dir: str
    backend: Backend = Backend.NCCL


class Output(collections.OrderedDict):
    """Pickled as transformers' ModelOutput is: each tensor as an argument, an attribute and an item."""

    def __reduce__(self):
        return Output, (None, *self.values()), {"loss": None, **self}, None, iter(self.items())


class ByKeyword:
    def __init__(self, scale):
        self.scale = scale

    def __reduce_ex__(self, protocol):
        return copyreg.__newobj_ex__, (ByKeyword, (), {"scale": self.scale})


def model():
    torch.manual_seed(0)
    shared = torch.nn.Linear(2, 2, bias=False)
    net = torch.nn.Sequential(
        shared, torch.nn.Sequential(torch.nn.BatchNorm1d(2), shared), torch.nn.GRU(2, 2)
    )
    net[1].register_buffer("cache", torch.ones(2), persistent=False)
    return net


def contents(folder, value, **options):
    torch.save(value, folder / "a.pt", **options)
    return read_contents(folder / "a.pt", folder)


def compared(folder, golden, test):
    torch.save(golden, folder / "a.pt")
    torch.save(test, folder / "b.pt", pickle_protocol=4)
    return compare(folder / "a.pt", folder / "b.pt", jobs=0, cache=False)


def failing(folder, golden, test):
    return [row.name for row in compared(folder, golden, test).rows if row.failing]


@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (lambda x: Output(logits=x, hidden_states=(x + 1,)), ["logits", "hidden_states/0"]),
        (lambda x: Pair(x, x.long()), ["0", "1"]),
        (lambda x: x.sort(), ["0", "1"]),
        (Result, ["logits", "loss", "device"]),
        (Slotted, ["logits"]),
        (lambda x: collections.deque([x]), ["0"]),
    ],
)
def test_an_object_is_opened_for_its_tensors(tmp_path, make, keys):
    members = contents(tmp_path, make(torch.arange(3.0))).members
    assert [member.key for member in members] == keys
    assert members[0].array.load().tolist() == [0, 1, 2]


def test_a_number_in_an_object_is_judged_but_its_device_is_not(tmp_path):
    x = torch.ones(2)
    golden, test = Result(x, 0.5, torch.device("cpu")), Result(x, 0.7, torch.device("cuda:0"))
    assert failing(tmp_path, golden, test) == ["loss"]


def test_keyword_arguments_are_not_lost(tmp_path):
    members = contents(tmp_path, ByKeyword(2.5), pickle_protocol=4).members
    assert [member.scalar for member in members] == [2.5]


def test_enums_and_paths_fail_only_if_they_differ(tmp_path):
    def saved(backend, path):
        return {"w": torch.ones(2), "args": argparse.Namespace(backend=backend, save=Path(path))}

    golden = saved(Backend.NCCL, "/out/a")
    assert failing(tmp_path, golden, saved(Backend.NCCL, "/out/a")) == []
    assert failing(tmp_path, golden, saved(Backend.GLOO, "/out/b")) == ["args/backend", "args/save"]
    assert contents(tmp_path, golden).members[-1].scalar == "/out/a"


def test_a_configuration_gives_settings(tmp_path):
    found = contents(tmp_path, {"args": TrainingArguments("run_a")})
    assert [(member.key, member.scalar) for member in found.members] == [("args", "TrainingArguments")]
    assert found.settings["args/output_dir"] == "run_a"
    assert failing(tmp_path, TrainingArguments("run_a"), TrainingArguments("run_b")) == []


def test_a_module_has_the_names_of_its_state_dict(tmp_path):
    net = model()
    found = contents(tmp_path, {"model": net})
    assert [m.key for m in found.members if not m.attribute] == [f"model/{name}" for name in net.state_dict()]
    assert [m.key for m in found.members if m.attribute] == ["model/1.cache"]
    assert (found.settings["model/1.0@eps"], found.settings["model/2@class"]) == ("1e-05", "GRU")
    state = net.state_dict()
    assert failing(tmp_path, net, state | {"1.0.bias": state["1.0.bias"] + 1}) == ["1.0.bias"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_libtorch_writes_the_data_first(tmp_path):
    net = torch.nn.Sequential(torch.nn.Linear(2, 2))
    torch.jit.trace(net, torch.ones(2)).save(tmp_path / "model.bin")
    members = read_contents(tmp_path / "model.bin", tmp_path).members
    assert {m.key: m.array.load().tolist() for m in members} == {
        k: v.tolist() for k, v in net.state_dict().items()
    }


def test_objects_that_refer_to_each_other_are_opened_once(tmp_path):
    graph = Slotted(torch.ones(2))
    for _ in range(25):
        graph = Result(graph, device=graph)
    members = contents(tmp_path, graph).members
    assert sum(member.array is not None for member in members) == 1
    assert members[-1].scalar == "same as logits"


def test_packed_float4_counts_numbers(tmp_path):
    packed = torch.tensor([[0, 0], [0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    (member,) = contents(tmp_path, packed[1:]).members
    assert member.array.load().astype("f4").tolist() == [[0.5, 1, 6, -6]]


@pytest.fixture
def sharded(tmp_path):
    """A weight, and the folder in which four ranks have saved their parts of it."""
    from torch.distributed import tensor as dt
    from torch.testing._internal.distributed.fake_pg import FakeStore

    weight = torch.arange(48.0).reshape(8, 6).sin()
    (tmp_path / "parts").mkdir()
    for rank in range(4):
        torch.distributed.init_process_group("fake", rank=rank, world_size=4, store=FakeStore())
        try:
            mesh = dt.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
            box = weight.chunk(2)[rank // 2].chunk(2, 1)[rank % 2].clone()
            state = {
                "box": torch.nn.Parameter(dt.DTensor.from_local(box, mesh, [dt.Shard(0), dt.Shard(1)])),
                "sum": dt.DTensor.from_local(weight / 2, mesh["tp"], [dt.Partial()]),
            }
            torch.save(state, tmp_path / f"parts/rank{rank}.pt")
        finally:
            torch.distributed.destroy_process_group()
    return weight, tmp_path / "parts"


def test_dtensors_are_put_together_as_they_declare(tmp_path, sharded):
    weight, parts = sharded
    members = read_contents(parts / "rank0.pt", parts).members
    assert [(m.placement, m.mesh) for m in members] == [("Shard(0),Shard(1)", (2, 2)), ("Partial(sum)", (2,))]
    (tmp_path / "whole").mkdir()
    torch.save({"box": weight, "sum": weight}, tmp_path / "whole/rank0.pt")
    assert [row.verdict for row in compare(tmp_path / "whole", parts, jobs=0, cache=False).rows] == [
        "identical"
    ] * 2


@pytest.mark.filterwarnings("ignore")  # Python remarks on odd escapes
def test_fuzzed_objects_give_values_or_plain_errors(tmp_path, sharded):
    x, chance = torch.ones(2), random.Random(0)
    objects = [torch.nn.BatchNorm1d(2), Output(a=x), Result(Path("a"), Backend.NCCL), np.ones(2)]
    torch.save(objects, tmp_path / "objects.pt")
    pickles = [pickle.dumps([x, Slotted(x)])]
    for path in (tmp_path / "objects.pt", sharded[1] / "rank0.pt"):
        with zipfile.ZipFile(path) as archive:
            pickles.append(archive.read(f"{path.stem}/data.pkl"))
    for content in pickles * 200:
        at = chance.randrange(len(content))
        (tmp_path / "a.pt").write_bytes(content[:at] + chance.randbytes(1) + content[at + 1 :])
        with suppress(DumpError):
            for member in read_contents(tmp_path / "a.pt", tmp_path).members:
                assert member.problem or member.scalar is not None or member.array.load() is not None
