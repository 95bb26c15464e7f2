"""How much more than a plain product each kind of op may grow a healthy error, and why."""

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from probe_tui.parsers.model.ops import like_torch


class Rule(Enum):
    """What the values of a call add to its fixed gain."""

    NONE = auto()
    PRODUCT = auto()  # its weight's gradient sums over all tokens, whose terms can cancel
    MATMUL = auto()  # between two activations, as in attention, both gradients are such sums
    # An exponential turns an absolute error into a relative one: the gain is the size of its argument.
    EXPONENTIAL = auto()
    LOG_SOFTMAX = auto()  # and a logarithm turns it back: that gain over the size of the result
    # Terms cancel or are cut away, and the error stays: the gain is their size over that of the result.
    CANCELS = auto()
    # An activation can drop most of its input, and keep the error: the gain is √(its size over the result's).
    GATES = auto()
    # Rounding moves a share p of the elements across a jump in the derivative. That is an error of √p.
    KINK = auto()  # it gates, too
    # Rounding swaps near-ties, so some indices or flags change entirely. The gradient has a kink too.
    SELECTS = auto()
    # On a CPU, torch sums the gradients of its weights token by token, in its input's dtype.
    RUNNING_SUM = auto()


PRODUCTS = Rule.PRODUCT, Rule.MATMUL


class OpKind(NamedTuple):
    names: str  # a pattern for the last part of an op's name, or a module's class, without underscores
    gain: float = 2.0
    rule: Rule = Rule.NONE
    is_one_call: bool = True


# The first that matches. docs/budgets.md has the measured range of each.
OP_TABLE = (
    OpKind(r"linear|dense|conv(transpose)?\dd|convolution|(add)?mm", 1.0, Rule.PRODUCT),
    OpKind(r"r?matmul|(b?add)?bmm|einsum", 1.0, Rule.MATMUL),
    OpKind(r"dropout\w*|identity", 1.0),
    OpKind(r"[ir]?(add|sub)|sum|mean|cumsum|(adaptive)?avgpool\dd", 1.0, Rule.CANCELS),
    OpKind(r"getitem|split|chunk|narrow|unbind|(index)?select", rule=Rule.CANCELS),
    OpKind(r"softmax|exp|sin|cos", rule=Rule.EXPONENTIAL),
    OpKind(r"logsoftmax|crossentropy(loss)?|logsumexp", rule=Rule.LOG_SOFTMAX),
    OpKind(r"\w*relu\w*|hard(tanh|swish|sigmoid)|threshold|clamp\w*|clip|abs|m(ax|in)imum", rule=Rule.KINK),
    OpKind(r"\w*maxpool\w*|pool\dd|(arg|a)?m(ax|in)|topk|(arg)?sort|[gl][te]", rule=Rule.SELECTS),
    OpKind(r"i?pow|square", 3.0),  # a cube triples a relative error
    OpKind(r"\w*layernorm", rule=Rule.RUNNING_SUM),
    OpKind(r"\w*(gelu|silu|swish|mish|softplus)\w*", rule=Rule.GATES),
    OpKind(r"embedding|\w*norm(\dd)?|\w*(tanh|sigmoid)\w*"),
    OpKind(r"\w*attention\w*|lstm|gru|rnn\w*", is_one_call=False),
)
ANY_OP, ANY_MODULE = OpKind(""), OpKind("", is_one_call=False)
KINDS = (*OP_TABLE, ANY_OP, ANY_MODULE)

KINK_GAIN = 2  # times √p
MOST_REROUTED = 0.5  # the error that tokens which went to other experts can spread to the rest
# Where attention is one step, its softmax is unseen. A token whose scores nearly tie is far off the others.
ATTENTION_GAIN = 3
# A port fuses steps, such as a gate and its product. Each of them can magnify the same token's error.
FUSED_GAIN = 2
# A weight's gradient sums all tokens' errors, so more of its error points its own way. And one of its rows
# can come from a single small token.
SUM_SLOPE_SHARE, SUM_GAIN = 0.5, 3
# Weights that make values this many times the usual size can magnify one token's error too.
MASSIVE, MASSIVE_GAIN = 64, 2
EXTREMES_GAIN = 2  # a gradient's statistics are those of its few large elements
_ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
_EXPERTS = re.compile(r"(?:experts|moe|moeblock)(?:[./]0)?$", re.IGNORECASE)
_BEFORE_SCORES = re.compile(r"norm|(\b|_)([qkv]|qkv|query|key|value|c_attn)(\b|_)", re.IGNORECASE)


def is_attention(name: str) -> bool:
    return bool(_ATTENTION.search(name)) and not _BEFORE_SCORES.search(name)


def is_router(op: str) -> bool:
    """A balancing loss ties the gradient of each token's scores to the counts of all."""
    return "router" in op.lower()


def mixes_experts(name: str) -> bool:
    """Rounding swaps near-ties in the router, and then a token's whole result comes from another expert."""
    return bool(_EXPERTS.search(name))


@cache
def op_kind(op: str) -> OpKind:
    name = like_torch(op).rpartition(".")[2].replace("_", "").lower()
    return next((kind for kind in OP_TABLE if re.fullmatch(kind.names, name)), ANY_OP)
