"""Trains a small transformer under Paddle's tensor checker. It runs in the interpreter that has Paddle.

`auto_cast` and `GradScaler` do nothing on a CPU, so the test run rounds to fp16 and scales its loss by
itself. compare_accuracy pairs the n-th line of an op with the n-th and asserts equal sizes. So the model
uses none of the ops that this adds, and no update is skipped.
"""

import argparse

import numpy as np
import paddle
from paddle import nn
from paddle.amp import debugging

_BATCH, _TOKENS, _WIDTH, _HEADS, _VOCABULARY = 2, 8, 32, 4, 64


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, is_half: bool) -> None:
        super().__init__(inputs, outputs)
        self._is_half = is_half

    def forward(self, hidden: paddle.Tensor) -> paddle.Tensor:
        return self._rounded(paddle.matmul(hidden, self._rounded(self.weight))) + self.bias

    def _rounded(self, tensor: paddle.Tensor) -> paddle.Tensor:
        return tensor.astype("float16").astype("float32") if self._is_half else tensor


class Block(nn.Layer):
    def __init__(self, is_half: bool, is_faulty: bool) -> None:
        super().__init__()
        self._factor = (_WIDTH if is_faulty else _WIDTH / _HEADS) ** -0.5
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.qkv, self.out = Linear(_WIDTH, 3 * _WIDTH, is_half), Linear(_WIDTH, _WIDTH, is_half)
        self.up, self.down = Linear(_WIDTH, 4 * _WIDTH, is_half), Linear(4 * _WIDTH, _WIDTH, is_half)

    def forward(self, hidden: paddle.Tensor) -> paddle.Tensor:
        heads = self.qkv(self.norm1(hidden)).reshape([_BATCH, _TOKENS, 3 * _HEADS, -1])
        query, key, value = heads.transpose([0, 2, 1, 3]).split(3, axis=1)
        scores = paddle.scale(paddle.matmul(query, key, transpose_y=True), self._factor)
        mixed = paddle.matmul(nn.functional.softmax(scores), value)
        hidden = hidden + self.out(mixed.transpose([0, 2, 1, 3]).reshape(hidden.shape))
        return hidden + self.down(nn.functional.gelu(self.up(self.norm2(hidden))))


def train(folder: str, layers: int, steps: int, loss_scale: float | None, faulty_block: int | None) -> None:
    paddle.seed(0)
    is_half = loss_scale is not None
    blocks = [Block(is_half, at == faulty_block) for at in range(layers)]
    model = nn.Sequential(
        nn.Embedding(_VOCABULARY, _WIDTH), *blocks, nn.LayerNorm(_WIDTH), Linear(_WIDTH, _VOCABULARY, is_half)
    )
    optimizer = paddle.optimizer.SGD(1e-3, model.parameters())
    scale = paddle.to_tensor(loss_scale or 1.0)
    batches = np.random.default_rng(0).integers(_VOCABULARY, size=(steps, 2, _BATCH, _TOKENS))

    config = debugging.TensorCheckerConfig(True, debugging.DebugMode.CHECK_ALL, output_dir=folder)
    debugging.enable_tensor_checker(config)
    for tokens, labels in batches:
        loss = nn.functional.cross_entropy(model(paddle.to_tensor(tokens)), paddle.to_tensor(labels))
        (loss * scale if is_half else loss).backward()
        if is_half:
            gradients = [parameter.grad for parameter in model.parameters()]
            paddle._C_ops.check_finite_and_unscale_(gradients, scale)
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
    debugging.disable_tensor_checker()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("layers", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("--loss-scale", type=float, help="also rounds to fp16")
    parser.add_argument("--faulty-block", type=int, help="it scales its scores by the width, not a head's")
    train(**vars(parser.parse_args()))
