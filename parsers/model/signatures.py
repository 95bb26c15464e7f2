"""The names of the parameters of common torch ops, for dumps that record arguments by position."""

from functools import cache

# `names: parameters`. Only parameters that can be passed by position are listed.
# A line holds for torch, torch.nn.functional and Tensor alike, unless its name has a prefix.
# A method's own tensor is `input`, and an in-place op takes the same as its plain form.
_TABLE = """
layer_norm: input normalized_shape weight bias eps cudnn_enable
rms_norm: input normalized_shape weight eps
group_norm: input num_groups weight bias eps cudnn_enabled
Functional.batch_norm: input running_mean running_var weight bias training momentum eps
Torch.batch_norm: input weight bias running_mean running_var training momentum eps cudnn_enabled
Functional.instance_norm: input running_mean running_var weight bias use_input_stats momentum eps
Torch.instance_norm: input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled
local_response_norm: input size alpha beta k
normalize: input p dim eps out
conv1d conv2d conv3d: input weight bias stride padding dilation groups
conv_transpose1d conv_transpose2d: input weight bias stride padding output_padding groups dilation
conv_transpose3d: input weight bias stride padding output_padding groups dilation
max_pool1d max_pool2d max_pool3d: input kernel_size stride padding dilation ceil_mode return_indices
avg_pool1d: input kernel_size stride padding ceil_mode count_include_pad
avg_pool2d avg_pool3d: input kernel_size stride padding ceil_mode count_include_pad divisor_override
adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d: input output_size
adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d: input output_size return_indices
interpolate: input size scale_factor mode align_corners recompute_scale_factor antialias
grid_sample: input grid mode padding_mode align_corners
pad: input pad mode value
pixel_shuffle: input upscale_factor
Functional.unfold: input kernel_size dilation padding stride
linear: input weight bias
bilinear: input1 input2 weight bias
mm bmm: input mat2
addmm: input mat1 mat2
baddbmm: input batch1 batch2
Functional.embedding: input weight padding_idx max_norm norm_type scale_grad_by_freq sparse
Torch.embedding: weight indices padding_idx scale_grad_by_freq sparse
one_hot: input num_classes
Functional.dropout Functional.alpha_dropout dropout1d dropout2d dropout3d: input p training inplace
Torch.dropout Torch.alpha_dropout: input p train
Functional.softmax Functional.log_softmax softmin: input dim _stacklevel dtype
softmax log_softmax cumsum cumprod: input dim dtype
scaled_dot_product_attention: query key value attn_mask dropout_p is_causal
relu relu6 selu silu mish hardswish hardsigmoid: input inplace
elu celu: input alpha inplace
leaky_relu: input negative_slope inplace
hardtanh: input min_val max_val inplace
threshold: input threshold value inplace
softplus: input beta threshold
hardshrink softshrink: input lambd
prelu: input weight
gelu sigmoid tanh exp log sqrt rsqrt abs neg sin cos erf square reciprocal: input
glu squeeze unsqueeze: input dim
cross_entropy: input target weight size_average ignore_index reduce reduction label_smoothing
nll_loss: input target weight size_average ignore_index reduce reduction
mse_loss l1_loss: input target size_average reduce reduction weight
smooth_l1_loss: input target size_average reduce reduction beta
huber_loss: input target reduction delta weight
Functional.kl_div: input target size_average reduce reduction log_target
binary_cross_entropy: input target weight size_average reduce reduction
Functional.binary_cross_entropy_with_logits: input target weight size_average reduce reduction pos_weight
cosine_similarity: x1 x2 dim eps
sum mean prod amax amin argmax argmin logsumexp all any: input dim keepdim
max min: input dim keepdim
var std var_mean std_mean: input dim unbiased keepdim
norm: input p dim keepdim
vector_norm linalg_vector_norm: input ord dim keepdim
topk: input k dim largest sorted
sort argsort: input dim descending
multinomial: input num_samples replacement
clamp clip: input min max
clamp_min: input min
clamp_max: input max
nan_to_num: input nan posinf neginf
add sub mul div matmul maximum minimum eq ne lt le gt ge: input other
pow: input exponent
lerp: input end weight
addcmul addcdiv: input tensor1 tensor2
masked_fill: input mask value
Torch.where: condition input other
Tensor.where: input condition other
tril triu: input diagonal
cat stack: tensors dim
chunk: input chunks dim
split: input split_size dim
transpose: input dim0 dim1
flatten: input start_dim end_dim
narrow: input dim start length
roll: input shifts dims
repeat_interleave: input repeats dim
gather index_select: input dim index
scatter scatter_add: input dim index src
"""
_PREFIXES = {
    "Functional": "Functional",
    "MintFunctional": "Functional",
    "Torch": "Torch",
    "Mint": "Torch",
    "VF": "Torch",
    "Tensor": "Tensor",
}
_OPERATORS = {"truediv": "div"}


def argument_name(op: str, key: str) -> str:
    """`eps` for `input.4` of `Functional.layer_norm`, and `stride[1]` for `input.3.1` of a convolution.

    Empty if it is not known. Where an op has several forms, the name is that in the most common.
    """
    kind, _, rest = key.partition(".")
    name, *inner = rest.split(".")
    if kind == "input" and name.isdecimal():
        name = dict(enumerate(positional_parameters(op))).get(int(name), "")
    elif kind != "kwargs":
        return ""
    return name and name + "".join(f"[{part}]" if part.isdecimal() else f".{part}" for part in inner)


@cache
def positional_parameters(op: str) -> tuple[str, ...]:
    """Empty for an op that is not known."""
    prefix, _, name = op.partition(".")
    if prefix not in _PREFIXES:
        return ()
    name = name.rpartition(".")[2]
    plain = name.strip("_")
    # `a += b` is `add`. A reflected operator has its operands the other way round, and stays unknown.
    plain = plain.removeprefix("i") if name.startswith("__") else plain
    plain = _OPERATORS.get(plain, plain)
    table = known_ops()
    return table.get(f"{_PREFIXES[prefix]}.{plain}") or table.get(plain, ())


@cache
def known_ops() -> dict[str, tuple[str, ...]]:
    lines = (line.split(": ") for line in _TABLE.strip().splitlines())
    return {name: tuple(parameters.split()) for names, parameters in lines for name in names.split()}
