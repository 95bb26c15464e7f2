import pytest
from builders import by_name, compare_arrays, compare_traces, failing, forward, tensor

from probe_tui import ProbeError
from probe_tui.parsers.mappings import read_renames


@pytest.fixture
def rules(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "rules.yaml"
        path.write_text(text, encoding)
        return [path]

    return write


def all_pair(comparison):
    return comparison.passed and not comparison.filter("verdict:only_golden,only_test")


@pytest.mark.parametrize(
    ("text", "name", "renamed"),
    [
        ("fc1: dense", "net.fc1/weight", "net.dense/weight"),
        ("fc1: dense", "fc10.weight", "fc10.weight"),
        ("a: x\na.b: y", "a.b.c", "y.c"),
        ("a: b\nb: a", "a.b", "b.a"),
        ("on: 010", "on", "010"),
        ("# wrappers\n^module\\. ->\nh(\\d+) -> layers.\\1", "module.h3.w", "layers.3.w"),
    ],
)
def test_renaming(rules, text, name, renamed):
    assert read_renames(rules(text)).rename(name) == renamed


def test_a_renamed_file_keeps_its_own_name_beside_goldens(tmp_path, rules):
    (row,) = compare_arrays(tmp_path, {"w": [1]}, {"module.w": [1]}, maps=rules("^module\\. ->")).rows
    assert (row.name, row.test_name, row.verdict) == ("w", "module.w", "identical")


@pytest.mark.parametrize("text", ["权重: w", "^权重$ -> w", "# 映射\n权重: w  # 第一层\n"])
def test_rules_in_gbk_pair_as_in_utf_8(tmp_path, rules, text):
    result = compare_arrays(tmp_path, {"w": [1]}, {"权重": [1]}, maps=rules(text, "gbk"))
    assert all_pair(result)
    assert not result.as_dict()["notices"]


@pytest.mark.parametrize(
    ("comment", "encoding"), [("映射", "gbk"), ("權重", "big5"), ("ソース", "shift_jis"), ("tête", "cp1252")]
)
def test_the_encoding_of_a_comment_does_not_matter(rules, comment, encoding):
    (path,) = rules("权重: w\n")
    path.write_bytes(path.read_bytes() + f"# {comment}\n".encode(encoding))
    assert read_renames([path]).texts == {"权重": "w"}


@pytest.mark.parametrize("form", ["{}: w", "{} -> w"])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [("權重", "big5"), ("重み", "shift_jis"), ("tête", "cp1252"), ("clé", "cp1252"), ("模式", "gbk")],
)
def test_misread_rules_name_the_cause(tmp_path, rules, form, name, encoding):
    result = compare_arrays(tmp_path, {"w": [1]}, {name: [1]}, maps=rules(form.format(name), encoding))
    assert "rules.yaml may be in another encoding" in result.as_dict()["notices"][0]


@pytest.mark.parametrize("text", ["权重: w\n偏置: b", "w: 权重", "a: w  # 映射"])
def test_the_encoding_is_not_blamed_for_other_unpaired_rows(tmp_path, rules, text):
    result = compare_arrays(tmp_path, {"w": [1], "x": [1]}, {"权重": [1], "y": [1]}, maps=rules(text))
    assert "another encoding" not in result.report()


def test_two_names_renamed_to_one_do_not_hide_each_other(tmp_path, rules):
    result = compare_arrays(tmp_path, {"w": [1]}, {"a": [1], "b": [2]}, maps=rules("a: w\nb: w"))
    assert failing(result) == {"b": "only_test"}


def test_api_mapping_renames_the_op_and_reorders_its_arguments(tmp_path, rules):
    a, b = tensor([1, 2]), tensor([3, 4])
    maps = rules("- {ms_api: Mint.minus, pt_api: Torch.rsub, ms_args: [0, 1], pt_args: [1, 0]}")
    golden, test = {"Torch.rsub.0.forward": forward(a, b)}, {"Mint.minus.0.forward": forward(b, a)}
    assert all_pair(compare_traces(tmp_path, golden, test, maps=maps))


@pytest.mark.parametrize("text", ["output.Dense: head.Linear", "output: head", "^(.*)output -> \\1head"])
def test_cell_mapping_renames_a_layer_but_not_the_slots_of_that_name(tmp_path, rules, text):
    others = {"Torch.abs.0.forward": forward()}
    golden, test = {"Module.head.Linear.forward.0": forward()}, {"Cell.output.Dense.forward.0": forward()}
    assert all_pair(compare_traces(tmp_path, golden | others, test | others, maps=rules(text)))


def test_a_parameter_is_renamed_in_its_gradient_too(tmp_path, rules):
    def trace(name):
        return {
            "Module.fc.Linear.forward.0": forward(parameters={name: tensor()}),
            "Module.fc.Linear.parameters_grad.0": {name: [tensor()]},
        }

    assert all_pair(compare_traces(tmp_path, trace("weight"), trace("kernel"), maps=rules("kernel: weight")))


def test_data_mapping_overrides_alignment(tmp_path, rules):
    a, b, slot = tensor([1, 2]), tensor([3, 4]), "Torch.add.0.forward.input"
    maps = rules(f"{slot}.0: {slot}.1\n{slot}.1: {slot}.0")
    golden, test = {"Torch.add.0.forward": forward(a, b)}, {"Torch.add.0.forward": forward(b, a)}
    result = compare_traces(tmp_path, golden, test, maps=maps)
    assert all_pair(result)
    assert by_name(result)[f"{slot}.0"].test_name == f"{slot}.1"


def test_layer_mapping_renames_children_by_their_parents_class(tmp_path, rules):
    golden = {"Module.attn.qkv.Linear.forward.0": forward(), "Module.attn.Attention.forward.0": forward()}
    test = {"Cell.mixer.qkv_proj.Dense.forward.0": forward(), "Cell.mixer.Attention.forward.0": forward()}
    assert not compare_traces(tmp_path, golden, test).passed
    maps = rules("Cell: {mixer: attn}\nAttention: {qkv_proj: qkv}")
    assert all_pair(compare_traces(tmp_path, golden, test, maps=maps))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("# nothing", "no rules"),
        ("a: [", "not valid YAML"),
        ("just words", "expected YAML"),
        ("a:", "no golden name"),
        ("- {ms_api: a}", "needs `ms_api` and `pt_api`"),
        ("- {ms_api: a, pt_api: b, ms_args: [0]}", "one length"),
        ("( -> b", "line 1"),
        ("a -> \\2", "line 1"),
        ("a -> b\nc: d", "line 2"),
    ],
)
def test_a_bad_file_is_named_and_explained(rules, text, hint):
    with pytest.raises(ProbeError, match=rf"rules\.yaml: .*{hint}"):
        read_renames(rules(text))
