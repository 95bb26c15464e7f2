import inspect

import pytest

from probe_tui.parsers.model.signatures import argument_name, known_ops, positional_parameters


@pytest.mark.parametrize(
    ("op", "key", "name"),
    [
        ("Functional.layer_norm", "input.4", "eps"),
        ("Torch.layer_norm", "input.4", "eps"),
        ("Functional.layer_norm", "kwargs.eps", "eps"),
        ("Functional.conv2d", "input.3.1", "stride[1]"),
        ("NPU.unknown", "kwargs.sizes.0.low", "sizes[0].low"),
        ("Functional.batch_norm", "input.1", "running_mean"),
        ("Torch.batch_norm", "input.1", "weight"),
        ("Tensor.softmax", "input.1", "dim"),
        ("Tensor.clamp_", "input.2", "max"),
        ("Tensor.__itruediv__", "input.1", "other"),
        ("Tensor.__rsub__", "input.1", ""),
        ("Distributed.gather", "input.1", ""),
        ("Functional.linear", "input.7.1", ""),
        ("Functional.linear", "output.0", ""),
        ("Functional.linear", "input", ""),
        ("LayerNorm", "input.0", ""),
    ],
)
def test_names(op, key, name):
    assert argument_name(op, key) == name


def _forms(torch, prefix, name, function):
    """The positional parameters of each form of the op, as torch states them."""
    if (
        inspect.isfunction(function) and function.__code__.co_name == "fn"
    ):  # a pool dispatches on return_indices
        function = inspect.getclosurevars(function).nonlocals["if_false"]
    if inspect.isfunction(function):
        return [list(inspect.signature(function).parameters)]
    packet = getattr(torch.ops.aten, name)
    schemas = [getattr(packet, overload)._schema for overload in packet.overloads()]
    forms = [[it.name for it in schema.arguments if not it.kwarg_only] for schema in schemas]
    if prefix == "Tensor":  # a method's own tensor comes first
        forms = [sorted(form, key=lambda parameter: parameter != "self") for form in forms]
    return forms


def test_the_table_agrees_with_torch():
    torch = pytest.importorskip("torch")
    homes = {"Functional": torch.nn.functional, "Torch": torch, "Tensor": torch.Tensor}
    same = {"self": "input", "tensor": "input", "split_size_or_sections": "split_size"}
    unseen, wrong = set(known_ops()), []
    for entry in known_ops():
        name = entry.rpartition(".")[2]
        for prefix, home in homes.items():
            function = getattr(home, name, None)
            if function is None or not (ours := positional_parameters(f"{prefix}.{name}")):
                continue
            unseen.discard(entry)
            forms = [[same.get(it, it) for it in form] for form in _forms(torch, prefix, name, function)]
            # One line serves several homes, of which some take fewer parameters.
            fullest = min(len(ours), max(map(len, forms)))
            if not any(form[:fullest] == list(ours[:fullest]) for form in forms):
                wrong.append((prefix, name, forms))
    assert not wrong
    assert unseen == {"vector_norm", "linalg_vector_norm"}  # these live in torch.linalg
