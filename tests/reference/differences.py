"""Numerical faults of other frameworks, and differences that no parameter expresses."""

from collections.abc import Callable
from math import inf, nan
from typing import Literal, NamedTuple

from jax import Array

from jact._conventions.bound import Bound
from jact._conventions.tables import EXACT_GELU
from jact._functions.clipped import hard_silu
from jact._functions.exponential_units import xielu
from jact._functions.self_gated import gelu, mish, quick_gelu, silu
from jact._functions.shrinks import hard_shrink, soft_shrink, tanh_shrink
from jact._functions.sigmoids import laplace, sigmoid, soft_sign, tanh
from jact._functions.softplus import sparse_plus, sqrt_softplus


class Fault(NamedTuple):
    """A float32 input at which frameworks give an incorrect result. tests/frameworks checks it.

    It applies to every name that resolves to `function` in `conventions`.
    """

    function: Callable[..., Array]
    conventions: tuple[str, ...]
    quantity: Literal["value", "gradient"]
    x: float
    framework_result: float
    expected: float


_HUGGING_FACE, _KERAS = ("huggingface",), ("keras",)
_ALL = ("huggingface", "torch", "keras", "tensorflow")
_TANH_GELU = Bound(gelu, approximate=True)

FAULTS = (
    Fault(EXACT_GELU, ("huggingface", "torch"), "value", -10, 0, -7.62e-23),
    Fault(EXACT_GELU, _ALL, "value", -inf, nan, 0),
    Fault(_TANH_GELU, _HUGGING_FACE, "value", -6, 0, -8.44e-11),
    Fault(_TANH_GELU, _HUGGING_FACE, "gradient", 1e20, nan, 1),
    Fault(hard_shrink, _KERAS, "value", nan, 0, nan),
    Fault(hard_silu, ("huggingface", "torch", "keras"), "value", -inf, nan, 0),
    Fault(laplace, _HUGGING_FACE, "value", -1, 0, 7.17e-10),
    Fault(mish, ("huggingface", "torch", "keras"), "value", -inf, nan, 0),
    Fault(quick_gelu, _HUGGING_FACE, "value", -inf, nan, 0),
    Fault(sigmoid, _ALL, "gradient", 30, 0, 9.36e-14),
    Fault(silu, _ALL, "value", -inf, nan, 0),
    Fault(soft_shrink, _KERAS, "value", nan, 0, nan),
    Fault(soft_sign, ("torch", "tensorflow"), "value", inf, nan, 1),
    Fault(sparse_plus, _KERAS, "gradient", inf, nan, 1),
    Fault(sqrt_softplus, _HUGGING_FACE, "gradient", -110, nan, 6.5e-25),
    Fault(tanh, _ALL, "gradient", 12, 0, 1.51e-10),
    Fault(tanh_shrink, ("torch", "keras"), "value", 1e-4, 0, 3.33e-13),
    Fault(xielu, _HUGGING_FACE, "gradient", 0, -0.301, 0.5),
)

_IMPLICIT_AXIS = (
    "Without `dim`, PyTorch warns and uses axis 0 of an array with 1 or 3 axes, and otherwise "
    "axis 1. `jact.get` uses the last axis, so pass `axis`."
)

REMARKS = {
    "gelu": [
        'Hugging Face\'s `gelu_10` clips the exact form to [-10, 10]: `jact.get("gelu_10", '
        '"huggingface")`.'
    ],
    "hard_shrink": ["ONNX's `Shrink` has a `bias`, which `jact.get` takes under that name."],
    "hard_sigmoid": [
        "ONNX's `HardSigmoid` has a `beta`, the value at 0, which `jact.get` takes as `offset`."
    ],
    "leaky_relu": [
        "PyTorch's `PReLU` lines its slopes up with axis 1, and so does "
        "`jact.get('prelu', 'torch')`. `leaky_relu` broadcasts from the last axis.",
        "ONNX's `PRelu` has no default slope, so it needs `negative_slope`.",
    ],
    "log_softmax": [
        _IMPLICIT_AXIS,
        "ONNX's `LogSoftmax` must give a leading logit's tiny result, such as -3e-8, where this "
        'function rounds it to 0. `jact.get("LogSoftmax", "onnx")` does so, with one more pass.',
    ],
    "relu": [
        "For the `negative_slope`, `max_value` and `threshold` of Keras's `relu`, use "
        "`leaky_relu`, `hard_tanh` with `low=0` and `thresholded_relu`."
    ],
    "rrelu": ["PyTorch draws slopes in training mode. jact draws them when it is given a key."],
    "selu": [
        "ONNX's `Selu` has an `alpha` and a `gamma`, which `jact.get` takes as `alpha` and `scale`."
    ],
    "softmax": [
        _IMPLICIT_AXIS,
        "For a row of all -inf, PyTorch, Keras and TensorFlow give NaN and jact gives zeros.",
    ],
    "softmin": [_IMPLICIT_AXIS],
    "softplus": [
        "PyTorch returns x itself where βx > 20, an error of up to 2e-9 / β. For another limit, "
        'pass `threshold` to `jact.get("Softplus", "torch")`.'
    ],
    "sparsemax": [
        "Where an entry is exactly on the edge of the support, as in [0, 1], Keras gives the "
        "sum of the probabilities a gradient of ±0.5. jact gives 0, since the sum is always 1."
    ],
    "swiglu": ["ONNX's `SwiGLU` has an `alpha`, which `jact.get` takes as the `beta` of `silu`."],
    "threshold": ["Keras replaces a NaN with the constant. jact and PyTorch keep it."],
    "thresholded_relu": ["Keras 3 has this layer only as `tf.keras.layers.ThresholdedReLU`."],
    "xielu": [
        "Hugging Face stores the alphas in bfloat16 and before a softplus. From a checkpoint, "
        "take `softplus(alpha_p)` and `beta + softplus(alpha_n)`, or pass the stored values to "
        '`jact.get("xielu", "huggingface")` as `raw_alpha_p` and `raw_alpha_n`.'
    ],
}
