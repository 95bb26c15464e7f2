"""Dumps of Transformers' `model_addition_debugger_context`: a real one, and small ones of its form."""

import json
import random
import shutil

import numpy as np
import pytest
from damage import DAMAGES, SAMPLE_FOLDER, damaged

import probe_tui
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.registry import open_run

torch = pytest.importorskip("torch")

SAMPLE = SAMPLE_FOLDER / "hf_debugger"
FULL = "_debug_tree_FULL_TENSORS.json"
INPUT = torch.randn(1, 9, 128, generator=torch.Generator().manual_seed(0))


class Layer(torch.nn.Module):
    """Its modules are not called in the order of their names, and one is called twice."""

    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = torch.nn.Linear(128, 128), torch.nn.Tanh(), torch.nn.Linear(128, 128)

    def forward(self, hidden, mask=None):
        return hidden + self.act(self.down(self.act(self.up(hidden))))


class Net(torch.nn.Module):
    def __init__(self, layers=4, wrong=None, mask=None):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.mask = torch.nn.ModuleList(Layer() for _ in range(layers)), mask
        self.head = torch.nn.Linear(128, 128)
        if wrong:
            self.get_submodule(wrong).weight.data *= 1.05

    def forward(self, hidden):
        for layer in self.layers:
            hidden = layer(hidden, self.mask)
        return self.head(hidden)


def describe(value, file):
    if value is None:
        return "None"
    entry = {"shape": repr(value.shape), "dtype": repr(value.dtype), "value": repr(value).splitlines()}
    if file:
        header = json.dumps(
            {"data": {"dtype": "F32", "shape": value.shape, "data_offsets": [0, value.nbytes]}}
        )
        file.write_bytes(len(header).to_bytes(8, "little") + header.encode() + value.numpy().tobytes())
        entry["value"] = f"./{file.name}"
    figures = ("mean", "std", "min", "max") * value.is_floating_point()
    return entry | {name: f"tensor({getattr(value, name)().item():.4e})" for name in figures}


def dump(folder, model, name="Net", files=False, prune=False):
    folder.mkdir(exist_ok=True)
    stack = [{"children": []}]

    def file(node, part):
        return files and folder / f"{node['module_path']}_{part}.safetensors"

    def enter(path, args):
        stack.append(node := {"module_path": f"{name}.{path}".rstrip("."), "children": []})
        node["inputs"] = {"args": [describe(it, file(node, f"inputs_args_{n}")) for n, it in enumerate(args)]}

    def leave(_, __, result):
        node = stack.pop()
        if not node["children"]:
            node["outputs"] = describe(result, file(node, "outputs"))
        stack[-1]["children"].append(node)

    for path, module in model.named_modules():
        module.register_forward_pre_hook(lambda _, args, path=path: enter(path, args))
        module.register_forward_hook(leave)
    torch.set_printoptions(sci_mode=True)
    try:
        with torch.no_grad():
            model(INPUT)
    finally:
        torch.set_printoptions(profile="default", sci_mode=None)
    (tree,) = stack[0]["children"]
    if prune:
        del tree["children"][1:-2]
    (folder / f"{name}{FULL}").write_text(json.dumps(tree, indent=2))
    return folder


def compare(*paths):
    return probe_tui.compare(*paths, jobs=0, cache=False)


def summary(result):
    return result.as_dict()["summary"]


def calls(folder):
    (block,) = open_run(folder).sources[0].read()
    return block.calls.name.tolist()


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("recording") / "run", Net()
    with torch.no_grad(), probe_tui.record(model, folder):
        model(INPUT)
    return folder


def test_the_sample():
    assert compare(SAMPLE / "golden", SAMPLE / "test").suspects[0].name == "h.0.attn.c_proj.input.0"
    assert "judged by values and printed samples" in summary(compare(SAMPLE / "golden", SAMPLE / "golden"))


def test_the_class_does_not_count(tmp_path):
    result = compare(dump(tmp_path / "a", Net()), dump(tmp_path / "b", Net(wrong="layers.2.up"), "Port"))
    assert result.suspects[0].name == "layers.2.up.output.0"


@pytest.mark.parametrize("options", [{}, {"files": True, "prune": True}], ids=["printed", "files"])
def test_against_a_recording(tmp_path, recording, options):
    assert compare(recording, dump(tmp_path / "a", Net(), **options)).passed
    result = compare(recording, dump(tmp_path / "b", Net(wrong="layers.1.down"), **options))
    assert result.suspects[0].module == "layers.1.down"


def test_pruned_layers_come_back_from_their_files_in_order(tmp_path):
    whole = calls(dump(tmp_path / "a", Net(), files=True))
    dump(tmp_path / "b", Net(layers=6), files=True)  # its last layers stay behind
    assert calls(dump(tmp_path / "b", Net(), files=True, prune=True)) == whole
    assert whole[:5] == ["layers.0.up", "layers.0.act", "layers.0.down", "layers.0.act#2", "layers.0"]


def test_a_pass_says_which_layers_were_pruned(tmp_path):
    result = compare(dump(tmp_path / "a", Net()), dump(tmp_path / "b", Net(), prune=True))
    assert result.passed
    assert "test lacks layers.1 to 2; dump with do_prune_layers=False" in summary(result)


@pytest.mark.parametrize(("value", "verdict"), [(50.0, "differs"), (np.nan, "nonfinite")])
def test_statistics_show_a_fault_that_is_not_printed(tmp_path, recording, value, verdict):
    model = Net()
    model.head.bias.data[60] = value
    test = dump(tmp_path / "b", model)
    for golden in (dump(tmp_path / "a", Net()), recording):
        assert [(row.module, row.verdict) for row in compare(golden, test).filter("failing")] == [
            ("head", verdict)
        ]


def test_each_kind_of_mask_is_the_same_mask(tmp_path):
    hides = torch.ones(1, 1, 40, 40).triu(1).bool()
    golden = dump(tmp_path / "a", Net(mask=hides * torch.finfo(torch.float32).min))
    for number, mask in enumerate((None, ~hides, torch.zeros(hides.shape).masked_fill(hides, -np.inf))):
        assert compare(golden, dump(tmp_path / str(number), Net(mask=mask))).passed


def test_the_summary_alone_is_judged_by_its_statistics():
    golden, test = (next((SAMPLE / side).glob("*SUMMARY.json")) for side in ("golden", "test"))
    assert compare(golden, SAMPLE / "golden").passed
    assert not compare(golden, test).passed


def test_a_renamed_tree_is_known_by_its_content(tmp_path):
    shutil.copy(next((SAMPLE / "golden").glob(f"*{FULL}")), tmp_path / "reference.json")
    assert calls(tmp_path) == calls(tmp_path / "reference.json") == calls(SAMPLE / "golden")


def test_two_models_in_one_folder_are_refused(tmp_path):
    dump(dump(tmp_path, Net(1)), Net(1), "Port")
    with pytest.raises(ProbeError, match="several models; give one of Net_"):
        open_run(tmp_path)


def test_a_file_outside_the_dump_is_not_read(tmp_path):
    golden, test = (dump(tmp_path / side, Net(1), files=True) for side in "ab")
    tree = test / f"Net{FULL}"
    tree.write_text(tree.read_text().replace("./Net.head_outputs", "../a/Net.head_outputs"))
    (row,) = compare(golden, test).filter("failing")
    assert "leads outside the dump" in row.note


def test_a_garbled_shape_is_reported(tmp_path):
    tree = dump(tmp_path, Net(1)) / f"Net{FULL}"
    tree.write_text(tree.read_text().replace("torch.Size", "", 1))
    assert [row.verdict for row in compare(tree, tree).filter("failing")] == ["unreadable"]


def test_a_damaged_tensor_costs_its_row(tmp_path):
    golden, test = (dump(tmp_path / side, Net(3), files=True, prune=True) for side in "ab")
    chance = random.Random(0)
    for damage in ("cut", "emptied", "pipe", "loop"):
        with damaged(test / f"Net.layers.{chance.randrange(3)}.up_outputs.safetensors", damage, chance):
            assert [row.verdict for row in compare(golden, test).filter("failing")] == ["unreadable"]


def test_a_damaged_tree_never_crashes_and_a_cut_one_keeps_its_start(tmp_path):
    test, chance = shutil.copytree(SAMPLE / "golden", tmp_path / "b"), random.Random(0)
    tree = next(test.glob(f"*{FULL}"))
    for damage in (*DAMAGES, *["cut", "flipped"] * 6):
        with damaged(tree, damage, chance):
            result = compare(SAMPLE / "golden", test)
        assert not any("Error" in row.note for row in result.filter("")), damage
        assert not result.passed or damage == "flipped" or "left-out data" in summary(result)
    tree.write_bytes(tree.read_bytes()[:-2000])
    assert compare(SAMPLE / "golden", test).as_dict()["counts"]["identical"] > 20


def test_entries_of_the_wrong_form_cost_no_more_than_the_tree(tmp_path):
    path, chance = dump(tmp_path, Net(3), prune=True) / f"Net{FULL}", random.Random(0)
    text = path.read_text()
    for _ in range(100):
        at = tree = json.loads(text)
        while isinstance(at, dict | list) and at and (at is tree or chance.random() < 0.9):
            holder, key = at, chance.choice(list(at) if isinstance(at, dict) else range(len(at)))
            at = holder[key]
        holder[key] = chance.choice(
            [None, 3, "", "x.1", [], {}, [[]], "torch.Size([0])", "tensor(-1e999)", ["[1]"]]
        )
        path.write_text(json.dumps(tree))
        try:
            (block,) = open_run(path).sources[0].read()
        except ProbeError:
            continue
        assert block.is_trace
