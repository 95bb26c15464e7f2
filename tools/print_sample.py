"""Makes sample_dumps/printed and sample_dumps/hf_debugger. It needs torch and transformers."""

import logging
import shutil
from collections import OrderedDict
from pathlib import Path

import torch
import transformers
from torch import nn

SAMPLES = Path(__file__).parent.parent / "sample_dumps"


def print_log(path: Path, wrong_eps: float | None) -> None:
    torch.manual_seed(0)
    blocks = [nn.Sequential(OrderedDict(norm=nn.LayerNorm(96), fc=nn.Linear(96, 96))) for _ in range(3)]
    model = nn.Sequential(OrderedDict(embed=nn.Embedding(50, 96), blocks=nn.Sequential(*blocks)))
    blocks[1].norm.eps = wrong_eps or blocks[1].norm.eps
    path.parent.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(
        filename=path, filemode="w", format="%(asctime)s %(levelname)s %(message)s", level="INFO", force=True
    )
    for name, module in model.named_modules():
        if not list(module.children()):
            module.register_forward_hook(lambda _, __, out, name=name: logging.info("%s: %s", name, out))
    ids = torch.randint(50, (1, 12))
    logging.info("loaded %d weights", sum(weight.numel() for weight in model.parameters()))
    logging.info("ids %s %s", ids.shape, ids)
    model(ids)


def write_tree(folder: Path, is_wrong: bool) -> None:
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=256, n_embd=256, n_layer=1, n_head=4, n_positions=4)
    config.scale_attn_weights = not is_wrong
    model = transformers.GPT2Model(config).eval()
    shutil.rmtree(folder, ignore_errors=True)
    with transformers.model_addition_debugger_context(model, debug_path=str(folder), do_prune_layers=False):
        model(torch.tensor([[5, 9, 33, 2]]), use_cache=False)


if __name__ == "__main__":
    print_log(SAMPLES / "printed/golden/run.log", None)
    print_log(SAMPLES / "printed/test/run.log", 1e-2)
    write_tree(SAMPLES / "hf_debugger/golden", False)  # last, since it changes torch's print options
    write_tree(SAMPLES / "hf_debugger/test", True)
