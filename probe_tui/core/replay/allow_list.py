"""The allow-list. A name from a dump reaches torch only if it stands here, as a pure tensor operation."""

from enum import Enum, auto


class Family(Enum):
    """How a healthy kernel rounds."""

    PLAIN = auto()  # once, at the end
    CAST = auto()
    SELECTING = auto()  # not at all, but it may return any of several tied indices
    SUMMING = auto()  # it accumulates in fp32 or better, and its terms may cancel
    PRODUCT = auto()  # likewise, and autocast rounds its inputs first
    COMPOSITE = auto()  # it may keep intermediate results in the output's dtype


_NAMES = {
    Family.PLAIN: """
        abs neg sign reciprocal sqrt rsqrt square pow exp exp2 expm1 log log2 log10 log1p erf erfc
        sin cos tan asin acos atan atan2 sinh cosh tanh sigmoid floor ceil round trunc
        mul multiply div divide true_divide truediv clamp clip clamp_min clamp_max maximum minimum nan_to_num
        relu relu6 leaky_relu elu selu celu gelu silu mish softplus hardtanh hardswish hardsigmoid logsigmoid
        threshold eq ne lt le gt ge isnan isinf isfinite all any and or xor invert
        logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
        where masked_fill tril triu gather index_select embedding getitem amax amin
        cat concat stack chunk split unbind flip roll repeat tile expand expand_as broadcast_to pad
        view view_as reshape reshape_as flatten unflatten squeeze unsqueeze permute transpose t narrow select
        pixel_shuffle dropout dropout1d dropout2d dropout3d
    """,
    Family.CAST: "to type type_as float double half bfloat16 int long bool contiguous clone detach cpu",
    Family.SELECTING: "max min argmax argmin topk sort argsort max_pool1d max_pool2d max_pool3d",
    Family.SUMMING: """
        add sub subtract rsub addcmul addcdiv lerp sum mean var std norm cumsum softmax
        layer_norm group_norm batch_norm instance_norm avg_pool1d avg_pool2d avg_pool3d
    """,
    Family.PRODUCT: """
        linear matmul mm bmm mv dot outer addmm addmv baddbmm einsum prelu
        conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    """,
    Family.COMPOSITE: """
        scaled_dot_product_attention log_softmax logsumexp rms_norm normalize cosine_similarity glu softsign
        interpolate adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
        cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss kl_div
        binary_cross_entropy binary_cross_entropy_with_logits
    """,
}
_FAMILY = {name: family for family, names in _NAMES.items() for name in names.split()}
_OPERATORS = ("add", "sub", "mul", "div", "truediv", "pow", "matmul", "and", "or", "xor")
_UNARY_AND_COMPARING = ("neg", "abs", "invert", "getitem", "eq", "ne", "lt", "le", "gt", "ge")
_SPECIAL_METHODS = {f"__{way}{name}__": name for name in _OPERATORS for way in ("", "r", "i")} | {
    f"__{name}__": name for name in _UNARY_AND_COMPARING
}
_RANDOM = ("rand", "bernoulli", "multinomial", "normal_", "uniform", "poisson", "gumbel", "rrelu", "dropout")

NAMESPACES = {"Functional": "torch.nn.functional", "Torch": "torch", "Tensor": "torch.Tensor"}


def stem(op: str) -> str:
    """`Tensor.__iadd__`, `Tensor.add_` and `Torch.add` all give `add`."""
    name = op.partition(".")[2]
    return _SPECIAL_METHODS.get(name) or name.removesuffix("_")


def family_of(op: str) -> Family | None:
    """None for whatever is not allowed."""
    return _FAMILY.get(stem(op)) if op.partition(".")[0] in NAMESPACES else None


def why_not_allowed(op: str) -> str:
    if "Distributed." in op:
        return "a collective needs the other ranks"
    if stem(op) == "normal" or any(word in op for word in _RANDOM):
        return "it draws random numbers"
    return "it is not among the pure operations that replay knows"
