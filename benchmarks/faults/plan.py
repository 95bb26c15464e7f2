"""Which pairs the study holds. Fixed before any tool saw them: a miss is no reason to edit it."""

from dataclasses import dataclass, replace

CALIBRATION_MODELS = ("distilgpt2", "resnet50", "minilm", "dinov2")
HELD_OUT_MODELS = ("t5", "whisper")
MODELS = CALIBRATION_MODELS + HELD_OUT_MODELS
PRECISIONS = ("fp32", "fp16", "bf16")
BACKWARD_KINDS = ("wrong_backward", "scaled_gradient", "scaled_weight_gradient")

# Each model's faults, as kind and module path. They take precisions and dump settings in rotation.
SITES = {
    "distilgpt2": {
        "wrong_eps": "h.0.ln_2",
        "fp16_overflow": "h.1.mlp.c_fc",
        "wrong_activation": "h.1.mlp.act",
        "missing_attention_scale": "h.2.attn",
        "scaled_weight": "h.0.mlp.c_proj",
        "wrong_backward": "h.1.mlp.act",
        "transposed_weight": "h.1.attn.c_proj",
        "dropped_bias": "h.2.mlp.c_fc",
        "shifted_output": "h.0.attn.c_proj",
        "dropped_mask": "h.1.attn",
        "corrupt_row": "h.2.attn.c_attn",
        "scaled_gradient": "h.1.ln_2",
        "extra_op": "h.0.mlp",
        "clipped_output": "h.2.mlp.c_fc",
        "doubled_bias": "h.1.attn.c_attn",
        "training_mode": "h.1.mlp.dropout",
        "permuted_output": "h.0.mlp.c_fc",
        "scaled_weight_gradient": "h.2.ln_1",
    },
    "resnet50": {
        "wrong_eps": "encoder.stages.0.layers.1.layer.0.normalization",
        "fp16_overflow": "encoder.stages.1.layers.0.layer.1.convolution",
        "wrong_activation": "encoder.stages.0.layers.2.layer.1.activation",
        "wrong_padding": "encoder.stages.1.layers.2.layer.1.convolution",
        "scaled_weight": "encoder.stages.0.layers.0.shortcut.convolution",
        "wrong_backward": "encoder.stages.1.layers.1.layer.0.activation",
        "transposed_weight": "encoder.stages.0.layers.1.layer.1.convolution",
        "dropped_bias": "encoder.stages.1.layers.3.layer.0.normalization",
        "shifted_output": "embedder.embedder.convolution",
        "wrong_pooling": "embedder.pooler",
        "corrupt_row": "encoder.stages.1.layers.1.layer.2.convolution",
        "scaled_gradient": "encoder.stages.1.layers.0.layer.1.normalization",
        "extra_op": "encoder.stages.0.layers.2.layer.2",
        "clipped_output": "encoder.stages.1.layers.2.layer.0.convolution",
        "doubled_bias": "encoder.stages.0.layers.0.layer.1.normalization",
        "training_mode": "encoder.stages.1.layers.1.layer.1.normalization",
        "permuted_output": "encoder.stages.0.layers.2.layer.0.convolution",
        "scaled_weight_gradient": "encoder.stages.0.layers.1.layer.2.normalization",
    },
    "minilm": {
        "wrong_eps": "embeddings.LayerNorm",
        "fp16_overflow": "encoder.layer.2.intermediate.dense",
        "wrong_activation": "encoder.layer.1.intermediate.intermediate_act_fn",
        "missing_attention_scale": "encoder.layer.3.attention.self",
        "scaled_weight": "encoder.layer.0.attention.self.value",
        "wrong_backward": "encoder.layer.2.intermediate.intermediate_act_fn",
        "transposed_weight": "encoder.layer.1.attention.self.query",
        "dropped_bias": "encoder.layer.3.intermediate.dense",
        "shifted_output": "encoder.layer.0.output.dense",
        "dropped_mask": "encoder.layer.1.attention.self",
        "corrupt_row": "encoder.layer.2.attention.output.dense",
        "scaled_gradient": "encoder.layer.1.output.LayerNorm",
        "extra_op": "encoder.layer.0.attention.output",
        "clipped_output": "encoder.layer.3.attention.self.key",
        "doubled_bias": "encoder.layer.2.output.dense",
        "training_mode": "encoder.layer.1.output.dropout",
        "permuted_output": "encoder.layer.2.attention.self.key",
        "scaled_weight_gradient": "encoder.layer.0.attention.output.LayerNorm",
    },
    "dinov2": {
        "wrong_eps": "encoder.layer.1.norm1",
        "fp16_overflow": "encoder.layer.0.mlp.fc1",
        "wrong_activation": "encoder.layer.2.mlp.activation_fn",
        "missing_attention_scale": "encoder.layer.1.attention",
        "scaled_weight": "encoder.layer.3.mlp.fc2",
        "wrong_backward": "encoder.layer.1.mlp.activation_fn",
        "transposed_weight": "encoder.layer.2.attention.o_proj",
        "dropped_bias": "encoder.layer.0.attention.q_proj",
        "shifted_output": "encoder.layer.3.attention.v_proj",
        "skipped_op": "encoder.layer.2.layer_scale1",
        "corrupt_row": "encoder.layer.1.mlp.fc2",
        "scaled_gradient": "encoder.layer.2.norm2",
        "extra_op": "encoder.layer.3.mlp",
        "clipped_output": "encoder.layer.0.attention.o_proj",
        "doubled_bias": "encoder.layer.2.mlp.fc1",
        "training_mode": "embeddings.dropout",
        "permuted_output": "encoder.layer.1.attention.k_proj",
        "scaled_weight_gradient": "encoder.layer.3.norm1",
    },
    "t5": {
        "scaled_weight": "block.0.layer.0.SelfAttention.v",
        "fp16_overflow": "block.1.layer.1.DenseReluDense.wi",
        "wrong_activation": "block.0.layer.1.DenseReluDense.act",
        "dropped_mask": "block.1.layer.0.SelfAttention",
        "clipped_output": "block.0.layer.1.DenseReluDense.wo",
        "transposed_weight": "block.1.layer.0.SelfAttention.o",
        "wrong_backward": "block.1.layer.1.DenseReluDense.act",
        "training_mode": "block.0.layer.0.dropout",
        "skipped_op": "block.1.layer.1.layer_norm",
        "scaled_gradient": "block.1.layer.0.layer_norm",
        "shifted_output": "block.0.layer.0.SelfAttention.k",
        "extra_op": "block.0.layer.1.DenseReluDense",
    },
    "whisper": {
        "wrong_eps": "layers.0.self_attn_layer_norm",
        "fp16_overflow": "layers.0.fc1",
        "wrong_padding": "conv2",
        "missing_attention_scale": "layers.1.self_attn",
        "dropped_bias": "layers.0.self_attn.v_proj",
        "scaled_gradient": "layers.0.final_layer_norm",
        "corrupt_row": "layers.1.self_attn.out_proj",
        "doubled_bias": "layers.0.fc2",
        "scaled_weight_gradient": "layers.1.self_attn_layer_norm",
        "permuted_output": "layers.1.self_attn.q_proj",
        "wrong_activation": "layers.1.activation_fn",
        "scaled_weight": "conv1",
    },
}
# Where each model enters the rotation. Twelve faults reach only four of its six dump settings, so the
# held-out models enter where they cover all six between them.
TURNS = {"distilgpt2": 0, "resnet50": 1, "minilm": 2, "dinov2": 3, "t5": 4, "whisper": 2}

MIX, MODULES, APIS = ("tensor", "mix"), ("tensor", "L0"), ("tensor", "L1")
STATISTICS = ("statistics", "mix")
FAULT_SETTINGS = (MIX, MODULES, MIX, APIS, MIX, STATISTICS)
HEALTHY_RUNS = (
    (MIX, "fp32", False),
    (MIX, "fp16", True),
    (MIX, "bf16", True),
    (MIX, "bf16", False),
    (MODULES, "fp16", False),
    (APIS, "bf16", True),
    (STATISTICS, "fp32", False),
    (STATISTICS, "bf16", False),
)


@dataclass(frozen=True)
class Run:
    """One dump. A 16-bit run without autocast has its weights cast."""

    model: str
    task: str
    level: str
    precision: str = "fp32"
    autocast: bool = False
    kind: str = "golden"
    module: str | None = None

    @property
    def name(self) -> str:
        precision = f"{self.precision}_autocast" if self.autocast else self.precision
        return f"{self.model}/{self.kind}-{precision}-{self.task}-{self.level}"

    @property
    def direction(self) -> str:
        return "backward" if self.kind in BACKWARD_KINDS else "forward"

    @property
    def golden(self) -> "Run":
        return Run(self.model, self.task, self.level)

    @property
    def with_modules(self) -> "Run":
        """The run that tells which module made each call, as level L1 does not record that."""
        return replace(self, task="statistics", level="mix") if self.level == "L1" else self


def test_runs(model: str) -> list[Run]:
    runs = [
        Run(model, *settings, precision, autocast, "healthy")
        for settings, precision, autocast in HEALTHY_RUNS
    ]
    turn = TURNS[model]
    for index, (kind, module) in enumerate(SITES[model].items()):
        triple = index // len(PRECISIONS)
        # The first triple does not rotate, so that the overflow always lands on fp16.
        precision = PRECISIONS[(index + (turn if triple else 0)) % len(PRECISIONS)]
        settings = FAULT_SETTINGS[(triple + turn) % len(FAULT_SETTINGS)]
        autocast = precision != "fp32" and (index + turn // 2) % 2 == 0
        runs.append(Run(model, *settings, precision, autocast, kind, f"backbone.{module}"))
    return runs
