"""Variants of jact's functions that match other frameworks' definitions."""

import functools

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._core.activation_op import ActivationOp
from .._core.checks import Axis, KinkGrad, check_array_like
from .._core.domains import Interval, Ordering, make_scale_interval
from .._core.formula import Formula
from .._core.kinks import Kink
from .._functions import exponential_units
from .._functions.clipped import relu6
from .._functions.exponential_units import ELU
from .._functions.gated import gated
from .._functions.rectifiers import leaky_relu
from .._functions.self_gated import GELU_EXACT, silu
from .._functions.softmax import log_softmax
from .._functions.softplus import BETA_DOMAIN, SOFTPLUS, softplus
from .._numerics import dtypes
from .._numerics.backend import MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp,
    clamp_exclusive,
    clamp_max,
    multiply_no_nan,
    where,
)


def gelu_10(x: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    """The exact GELU, clipped to [-10, 10]."""
    return _GELU_10(x, kink_grad=kink_grad)


# gelu(10) rounds to 10 in float64, so clamping x is exact. The lower bound is never reached.
_GELU_10 = ActivationOp(
    gelu_10,
    Formula(
        lambda backend, x: GELU_EXACT.value(backend, clamp_exclusive(x, -jnp.inf, 10.0)),
        lambda backend, x: (GELU_EXACT.derivative(backend, x), 0),
        lambda: [Kink(10.0, "right")],
    ),
)


def prelu(x: ArrayLike, negative_slope: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    """`leaky_relu` with no default slope."""
    return leaky_relu(x, negative_slope, kink_grad=kink_grad)


def channel_prelu(
    x: ArrayLike, negative_slope: ArrayLike = 0.25, *, kink_grad: KinkGrad = "left"
) -> Array:
    """PyTorch's PReLU, in which a vector of slopes runs along axis 1."""
    for name, value in ("x", x), ("negative_slope", negative_slope):
        check_array_like("channel_prelu", name, value)
    if jnp.ndim(negative_slope) == 1 and jnp.ndim(x) > 2:
        negative_slope = jnp.expand_dims(negative_slope, tuple(range(1, jnp.ndim(x) - 1)))
    return leaky_relu(x, negative_slope, kink_grad=kink_grad)


def general_relu(
    x: ArrayLike,
    negative_slope: ArrayLike = 0.0,
    max_value: ArrayLike | None = None,
    threshold: ArrayLike = 0.0,
    *,
    kink_grad: KinkGrad = None,
) -> Array:
    """Keras's ReLU, with a negative slope, a maximum value and a threshold."""
    # Keras dispatches these cases to other functions, whose gradients at kinks differ.
    is_zero_threshold, is_zero_slope = (
        isinstance(v, int | float) and v == 0 for v in (threshold, negative_slope)
    )
    if is_zero_threshold and max_value is None and not is_zero_slope:
        return leaky_relu(x, negative_slope, kink_grad=kink_grad)
    if (
        is_zero_threshold
        and is_zero_slope
        and isinstance(max_value, int | float)
        and max_value == 6
    ):
        return relu6(x, kink_grad=kink_grad)
    if max_value is None:
        return _LEAKY_STEP(x, negative_slope, threshold, kink_grad=kink_grad)
    return _CAPPED_STEP(x, negative_slope, threshold, max_value, kink_grad=kink_grad)


def _leaky_step(
    backend: MathBackend, x: Array, slope: Numeric, threshold: Numeric, max_value: Numeric = None
) -> Array:
    upper_branch = x if max_value is None else clamp_max(x, max_value)
    return where(x <= threshold, multiply_no_nan(slope, x - threshold), upper_branch)


_LEAKY_STEP = ActivationOp(
    general_relu,
    Formula(
        _leaky_step,
        lambda backend, x, slope, threshold: (slope, 1),
        lambda slope, threshold: [Kink(threshold, 0.0)],
        linear=True,
        needs_rule=True,
    ),
    parameters=("negative_slope", "threshold"),
)
_CAPPED_STEP = ActivationOp(
    general_relu,
    Formula(
        _leaky_step,
        lambda backend, x, slope, threshold, max_value: (slope, 1, 0),
        lambda slope, threshold, max_value: [Kink(threshold, 0.0), Kink(max_value, "mean")],
        linear=True,
        needs_rule=True,
    ),
    domains=[Interval("threshold", 0), Ordering("threshold", "max_value")],
    parameters=("negative_slope", "threshold", "max_value"),
)


def offset_hard_sigmoid(
    x: ArrayLike, *, slope: ArrayLike = 0.2, offset: ArrayLike = 0.5, kink_grad: KinkGrad = None
) -> Array:
    """`hard_sigmoid` with the value `offset` at x = 0."""
    return _OFFSET_HARD_SIGMOID(x, slope, offset, kink_grad=kink_grad)


_OFFSET_HARD_SIGMOID = ActivationOp(
    offset_hard_sigmoid,
    Formula(
        lambda backend, x, slope, offset: clamp(slope * x + offset, 0.0, 1.0),
        lambda backend, x, slope, offset: (0, slope, 0),
        lambda slope, offset: (Kink(-offset / slope), Kink((1 - offset) / slope, "right")),
        linear=True,
    ),
    domains=[make_scale_interval("slope", 0, excludes_low=True)],
)


def scaled_elu(
    x: ArrayLike,
    alpha: ArrayLike = 1.6732632423543772,
    scale: ArrayLike = 1.0507009873554805,
    *,
    kink_grad: KinkGrad = None,
) -> Array:
    """`selu` with `alpha` and `scale` as parameters."""
    return _SCALED_ELU(x, alpha, scale, kink_grad=kink_grad)


_SCALED_ELU = ActivationOp(scaled_elu, ELU)


def shrink(
    x: ArrayLike, threshold: ArrayLike = 0.5, bias: ArrayLike = 0.0, *, kink_grad: KinkGrad = None
) -> Array:
    """`hard_shrink` that moves each input beyond the threshold towards zero by `bias`."""
    return _SHRINK(x, threshold, bias, kink_grad=kink_grad)


_SHRINK = ActivationOp(
    shrink,
    Formula(
        lambda backend, x, threshold, bias: jnp.where(
            abs(x) <= threshold, 0.0, x - jnp.sign(x) * bias
        ),
        lambda backend, x, threshold, bias: (1, 0, 1),
        lambda threshold, bias: (Kink(-threshold, "right"), Kink(threshold)),
        linear=True,
    ),
    domains=[Interval("threshold", 0)],
)


def thresholded_softplus(x: ArrayLike, beta: ArrayLike = 1.0, threshold: ArrayLike = 20.0) -> Array:
    """PyTorch's `Softplus`, which is x itself where beta x exceeds `threshold`."""
    return _THRESHOLDED_SOFTPLUS(x, beta, threshold)


_THRESHOLDED_SOFTPLUS = ActivationOp(
    thresholded_softplus,
    Formula(
        lambda backend, x, beta, threshold: where(
            beta * x > threshold, x, SOFTPLUS.value(backend, x, beta)
        ),
        lambda backend, x, beta, threshold: where(
            beta * x > threshold, 1.0, SOFTPLUS.derivative(backend, x, beta)
        ),
    ),
    domains=[BETA_DOMAIN],
)

XIELU_CONVERSION = (
    "alpha_p and alpha_n are ambiguous for Hugging Face's xielu, since Transformers stores them "
    "before a softplus. Pass a checkpoint's values as raw_alpha_p and raw_alpha_n, or call "
    "jact.xielu(x, softplus(alpha_p), beta + softplus(alpha_n), beta)."
)


def xielu(
    x: ArrayLike,
    alpha_p: None = None,
    alpha_n: None = None,
    beta: ArrayLike = 0.5,
    *,
    raw_alpha_p: ArrayLike | None = None,
    raw_alpha_n: ArrayLike | None = None,
) -> Array:
    """`jact.xielu` with the parameters as Transformers stores them, or at their initial values."""
    if alpha_p is not None or alpha_n is not None:
        raise TypeError(f"xielu: {XIELU_CONVERSION}")

    def decode_parameter(name: str, raw: ArrayLike) -> Array:
        # A checkpoint holds each in bfloat16, with shape (1,).
        raw = dtypes.upcast(jnp.asarray(check_array_like("xielu", name, raw)))
        return softplus(raw.reshape(()) if raw.shape == (1,) else raw)

    # Omitting a default `beta` selects the fast path, in which the parameters are constants.
    parameters: dict[str, ArrayLike] = (
        {} if isinstance(beta, float) and beta == 0.5 else {"beta": beta}
    )
    if raw_alpha_p is not None:
        parameters["alpha_p"] = decode_parameter("raw_alpha_p", raw_alpha_p)
    if raw_alpha_n is not None:
        excess = decode_parameter("raw_alpha_n", raw_alpha_n)
        parameters["alpha_n"] = jnp.asarray(beta, excess.dtype) + excess
    return exponential_units.xielu(x, **parameters)


def sharp_swiglu(gate: ArrayLike, value: ArrayLike, beta: ArrayLike = 1.0) -> Array:
    """`swiglu` with the `beta` of `silu`."""
    return gated(functools.partial(silu, beta=beta), gate, value)


def fine_log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """`log_softmax` with an extra pass, which makes results near 0 accurate."""
    y = log_softmax(x, axis, where)
    is_largest = y > -0.5
    other_mass = jnp.sum(jnp.where(is_largest, 0.0, jnp.exp(y)), axis, keepdims=True)
    return jnp.where(is_largest, jnp.log1p(-jnp.where(is_largest, other_mass, 0.0)), y)
