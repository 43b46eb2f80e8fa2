"""The function that each activation name denotes in each framework."""

import re
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from jax import Array

from .._core.registry import ACTIVATIONS, ALIASES
from .._functions.clipped import (
    hard_mish,
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    relu6,
    sparse_sigmoid,
)
from .._functions.exponential_units import celu, elu, exponential, selu
from .._functions.gated import clamped_swiglu, geglu, glu, reglu, situ_glu, swiglu
from .._functions.rectifiers import identity, leaky_relu, relu, relu2, rrelu
from .._functions.reshaping import crelu
from .._functions.self_gated import gelu, mish, quick_gelu, silu
from .._functions.shrinks import hard_shrink, soft_shrink, tanh_shrink, threshold, thresholded_relu
from .._functions.sigmoids import laplace, sigmoid, soft_sign, tanh
from .._functions.softmax import gumbel_softmax, hardmax, log_softmax, softmax, softmin
from .._functions.softplus import log_sigmoid, softplus, sparse_plus, sqrt_softplus, squareplus
from .._functions.sparse import sparsemax
from . import variants
from .bound import Bound

type Meanings = Mapping[str, Callable[..., Array]]


class Convention(NamedTuple):
    """One framework's names.

    Attributes:
        title: The framework's name in prose.
        meanings: The function for each of its spellings.
        function_path: The format of a lower-case name in that framework's code.
        class_path: The format of a capitalised name.
        extensions: More general functions, used if a parameter that jact's lacks is passed.
        module_pattern: A regular expression for the modules that can qualify a name.
        config_names: The names that appear only in models' configurations.
    """

    title: str
    meanings: Meanings
    function_path: str = "{}"
    class_path: str = "{}"
    extensions: Meanings = MappingProxyType({})
    module_pattern: str = "jact"
    config_names: Collection[str] = ()

    def match_spellings(self, name: str) -> list[str]:
        """Returns the spellings that a name matches. It may be qualified, as in code."""
        name = re.sub(rf"^(?:{self.module_pattern})\.", "", name.strip()).removesuffix("()")
        if name in self.meanings:
            return [name]
        code = name.replace("'", '"')
        return [
            spelling
            for spelling in self.meanings
            if fold_name(spelling) == fold_name(name) or self.format_path(spelling) == code
        ]

    def format_path(self, spelling: str) -> str:
        if spelling.startswith("gated-"):
            return f'feed_forward_proj="{spelling}"'
        if spelling in self.config_names:
            return f'hidden_act="{spelling}"'
        return (self.function_path if spelling.islower() else self.class_path).format(spelling)


def fold_name(name: str) -> str:
    """Returns the name in lower case, without spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", name.casefold())


def _expand_spellings(rows: Meanings) -> Meanings:
    """Returns a mapping with one entry for each space-separated spelling in the keys."""
    return {spelling: function for row, function in rows.items() for spelling in row.split()}


EXACT_GELU = Bound(gelu, approximate=False)
_TORCH_LEAKY_RELU = Bound(leaky_relu, kink_grad="left")

_JAX = {name: ACTIVATIONS[ALIASES.get(name, name)].function for name in (*ACTIVATIONS, *ALIASES)}

# Names in models' configurations that the model's own code resolves, since `ACT2FN` lacks them.
CONFIG_NAMES = _expand_spellings(
    {
        # T5's `feed_forward_proj`, which names the whole gated unit.
        "gated-gelu gated-gelu_new gated-gelu_pytorch_tanh": geglu,
        "gated-relu reglu": reglu,
        "gated-silu gated-swish swiglu": swiglu,
        "gegelu": Bound(clamped_swiglu, limit=20.0),
        "geglu": Bound(geglu, approximate=False),
        "gelu-approximate": gelu,
        "relu_squared squared_relu": relu2,
        "situ": situ_glu,
        "softmax": softmax,
        "softplus": softplus,
        "swigluoai": clamped_swiglu,
    }
)

_HUGGING_FACE = {
    **CONFIG_NAMES,
    "gelu gelu_python": EXACT_GELU,
    "gelu_10": variants.gelu_10,
    "gelu_accurate gelu_fast gelu_new gelu_python_tanh gelu_pytorch_tanh": gelu,
    "hardswish": hard_silu,
    "laplace": laplace,
    "leaky_relu": _TORCH_LEAKY_RELU,
    "linear": identity,
    "mish": mish,
    "prelu": variants.channel_prelu,
    "quick_gelu": quick_gelu,
    "relu": relu,
    "relu2": relu2,
    "relu6": relu6,
    "sigmoid": sigmoid,
    "silu swish": silu,
    "sqrtsoftplus": sqrt_softplus,
    "tanh": tanh,
    "xielu": variants.xielu,
}

_TORCH = {
    "CELU celu": celu,
    "ELU elu": elu,
    "GELU gelu": EXACT_GELU,
    "GLU glu": glu,
    "gumbel_softmax": gumbel_softmax,
    "Hardshrink hardshrink": hard_shrink,
    "Hardsigmoid hardsigmoid": hard_sigmoid,
    "Hardswish hardswish": hard_silu,
    "Hardtanh hardtanh": Bound(hard_tanh, kink_grad=0.0),
    "Identity": identity,
    "LeakyReLU leaky_relu": _TORCH_LEAKY_RELU,
    "LogSigmoid logsigmoid": log_sigmoid,
    "LogSoftmax log_softmax": log_softmax,
    "Mish mish": mish,
    "PReLU prelu": variants.channel_prelu,
    "ReLU relu": relu,
    "ReLU6 relu6": relu6,
    "RReLU rrelu": rrelu,
    "SELU selu": selu,
    "Sigmoid sigmoid": sigmoid,
    "SiLU silu": silu,
    "Softmax softmax": softmax,
    "Softmax2d": Bound(softmax, axis=-3),
    "Softmin softmin": softmin,
    "Softplus softplus": softplus,
    "Softshrink softshrink": soft_shrink,
    "Softsign softsign": soft_sign,
    "Tanh tanh": tanh,
    "Tanhshrink tanhshrink": tanh_shrink,
    "Threshold threshold": threshold,
}

_TIMM = {
    "celu": celu,
    "elu": elu,
    "gelu": EXACT_GELU,
    "gelu_tanh": gelu,
    "hard_mish": Bound(hard_mish, kink_grad="right"),
    "hard_sigmoid": hard_sigmoid,
    "hard_swish": hard_silu,
    "identity": identity,
    "leaky_relu": _TORCH_LEAKY_RELU,
    "mish": mish,
    "prelu": variants.channel_prelu,
    "quick_gelu": quick_gelu,
    "relu": relu,
    "relu6": relu6,
    "selu": selu,
    "sigmoid": sigmoid,
    "silu swish": silu,
    "tanh": tanh,
}

_KERAS = {
    "celu": celu,
    "ELU elu": elu,
    "exponential": exponential,
    "gelu": EXACT_GELU,
    "glu": glu,
    "hard_shrink": hard_shrink,
    "hard_sigmoid": hard_sigmoid,
    "hard_silu hard_swish": hard_silu,
    "hard_tanh": hard_tanh,
    "leaky_relu": Bound(leaky_relu, negative_slope=0.2),
    "LeakyReLU": Bound(leaky_relu, negative_slope=0.3),
    "linear": identity,
    "log_sigmoid": log_sigmoid,
    "log_softmax": log_softmax,
    "mish": mish,
    "PReLU": Bound(leaky_relu, negative_slope=0.0, kink_grad=0.0),
    "ReLU relu": relu,
    "relu6": relu6,
    "selu": selu,
    "sigmoid": sigmoid,
    "silu swish": silu,
    "soft_shrink": soft_shrink,
    "Softmax softmax": softmax,
    "softplus": softplus,
    "softsign": soft_sign,
    "sparse_plus": sparse_plus,
    "sparse_sigmoid": sparse_sigmoid,
    "sparsemax": sparsemax,
    "squareplus": squareplus,
    "tanh": tanh,
    "tanh_shrink": tanh_shrink,
    "threshold": threshold,
    "ThresholdedReLU": thresholded_relu,
}

_TENSORFLOW = {
    "crelu": crelu,
    "elu": elu,
    "gelu": EXACT_GELU,
    "leaky_relu": Bound(leaky_relu, negative_slope=0.2, kink_grad="left"),
    "log_softmax": log_softmax,
    "relu": relu,
    "relu6": relu6,
    "selu": Bound(selu, kink_grad="right"),
    "sigmoid": sigmoid,
    "silu swish": silu,
    "softmax": softmax,
    "softplus": softplus,
    "softsign": soft_sign,
    "tanh": tanh,
}

_ONNX = {
    "Celu": celu,
    "Elu": elu,
    "GeGLU": Bound(geglu, approximate=False),
    "Gelu": EXACT_GELU,
    "Hardmax": hardmax,
    "HardSigmoid": Bound(hard_sigmoid, slope=0.2),
    "HardSwish": hard_silu,
    "LeakyRelu": leaky_relu,
    "LogSoftmax": variants.fine_log_softmax,
    "Mish": mish,
    "PRelu": variants.prelu,
    "Relu": relu,
    "Selu": selu,
    "Shrink": hard_shrink,
    "Sigmoid": sigmoid,
    "Softmax": softmax,
    "Softplus": softplus,
    "Softsign": soft_sign,
    "SwiGLU": swiglu,
    "Swish": silu,
    "Tanh": tanh,
    "ThresholdedRelu": thresholded_relu,
}

_ONNX_EXTENSIONS = {
    "HardSigmoid": variants.offset_hard_sigmoid,
    "Selu": variants.scaled_elu,
    "Shrink": variants.shrink,
    "SwiGLU": variants.sharp_swiglu,
}

CONVENTIONS = {
    "jax": Convention(
        "JAX", _JAX, "jax.nn.{}", module_pattern=r"jax\.nn|jact|(flax\.)?(nnx|linen)"
    ),
    "huggingface": Convention(
        "Hugging Face",
        _expand_spellings(_HUGGING_FACE),
        'ACT2FN["{}"]',
        module_pattern=r"transformers\.activations",
        config_names=CONFIG_NAMES,
    ),
    "torch": Convention(
        "PyTorch",
        _expand_spellings(_TORCH),
        "F.{}",
        "nn.{}",
        _expand_spellings({"Softplus softplus": variants.thresholded_softplus}),
        r"F|(torch\.)?nn(\.functional|\.modules\.\w+)?|torch",
    ),
    "timm": Convention(
        "timm", _expand_spellings(_TIMM), 'get_act_layer("{}")', module_pattern=r"timm\.layers"
    ),
    "keras": Convention(
        "Keras",
        _expand_spellings(_KERAS),
        "activations.{}",
        "layers.{}",
        _expand_spellings({"ReLU relu": variants.general_relu}),
        r"((tf\.)?keras\.)?(activations|layers)",
    ),
    "tensorflow": Convention(
        "TensorFlow",
        _expand_spellings(_TENSORFLOW),
        "tf.nn.{}",
        module_pattern=r"(tf|tensorflow)\.nn",
    ),
    "onnx": Convention("ONNX", _ONNX, extensions=_ONNX_EXTENSIONS, module_pattern="onnx"),
}
