"""Piecewise approximations of the smooth functions, built from a clipped ramp."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _modes
from .._core.activation_op import ActivationOp
from .._core.checks import KinkGrad
from .._core.domains import Ordering, make_scale_interval
from .._core.fallback import wrap_jax_nn
from .._core.formula import Formula
from .._core.kinks import Kink, make_smooth_kink
from .._core.registry import register_op
from .._numerics.backend import MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp,
    clamp_exclusive,
    clamp_max,
    where,
)
from .rectifiers import RELU


def _make_saturation_kinks(low: Numeric, high: Numeric) -> tuple[Kink, Kink]:
    return Kink(low, "left"), Kink(high, "right")


def _relu6(backend: MathBackend, x: Array) -> Array:
    if _modes.should_inline():
        return clamp_exclusive(x, 0.0, 6.0)
    # XLA would share a select's comparison with the backward pass, and store it beside x. It
    # removes this select, which only sets the gradient at 6.
    return jnp.minimum(RELU.value(backend, where(x < 6, x, lax.stop_gradient(x))), 6)


RELU6 = Formula(
    _relu6,
    lambda backend, x: (0, 1, 0),
    lambda: _make_saturation_kinks(0.0, 6.0),
    linear=True,
    selects_only=True,
)


def relu6(x: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    r"""A ReLU capped at 6.

    Formula:
        $$f(x) = \min(\max(x, 0), 6)$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & 0 < x < 6 \\ 0 & x < 0 \text{ or } x > 6 \end{cases}$$

    Kinks:
        At 0 and at 6 the gradient is 0.

    Pros:
        - A known range, which suits 8-bit quantisation.

    Cons:
        - Units that stay below 0 or above 6 get no gradient.
        - The cap of 6 is arbitrary.

    Use:
        For MobileNet-style networks that will be quantised.

    Args:
        x: The input.
        kink_grad: The gradient at each kink: "left", "right", "mean" or a number.

    References:
        Sandler et al., "MobileNetV2: Inverted Residuals and Linear Bottlenecks" (2018),
        https://arxiv.org/abs/1801.04381

    Examples:
        >>> print(jact.relu6(jnp.array([-2.0, 2.0, 8.0])))
        [0. 2. 6.]
    """
    return _RELU6(x, kink_grad=kink_grad)


_RELU6 = register_op(ActivationOp(relu6, RELU6, fallback=wrap_jax_nn("relu6")))


def _hard_tanh(backend: MathBackend, x: Array, low: Numeric, high: Numeric) -> Array:
    if jnp.issubdtype(x.dtype, jnp.integer):
        return clamp(x, max(int(low), jnp.iinfo(x.dtype).min), int(high))
    return clamp(x, low, high)


CLIP = Formula(
    _hard_tanh,
    lambda backend, x, low, high: (0, 1, 0),
    lambda low, high: (Kink(low, "right"), Kink(high, "left")),
    linear=True,
    selects_only=True,
)


def hard_tanh(
    x: ArrayLike, *, low: ArrayLike = -1.0, high: ArrayLike = 1.0, kink_grad: KinkGrad = None
) -> Array:
    r"""Clips the input to a range, by default that of `tanh`.

    Formula:
        $$f(x) = \min(\max(x, l), h)$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & l < x < h \\ 0 & x < l \text{ or } x > h \end{cases}$$

    Kinks:
        At both bounds the gradient is 1, as in `jax.nn`. PyTorch gives 0.

    Pros:
        - Exactly the identity inside the range, and it reaches its bounds.

    Cons:
        - No gradient at all outside the range.

    Use:
        To bound a value cheaply, or as the surrogate of a sign function in binary networks.

    Args:
        x: The input. An integer dtype is preserved if `low` and `high` are omitted.
        low: The lower bound $l$.
        high: The upper bound $h$, at least `low`.
        kink_grad: The gradient at each kink: "left", "right", "mean" or a number.

    References:
        Collobert et al., "Natural Language Processing (almost) from Scratch" (2011),
        https://arxiv.org/abs/1103.0398

    Examples:
        >>> print(jact.hard_tanh(jnp.array([-2.0, 0.5, 2.0])))
        [-1.   0.5  1. ]
    """
    return _HARD_TANH(x, low, high, kink_grad=kink_grad)


_HARD_TANH = register_op(
    ActivationOp(
        hard_tanh,
        CLIP,
        domains=[Ordering("low", "high")],
        preserves_integers=True,
        fallback=wrap_jax_nn("hard_tanh"),
    )
)


def _hard_sigmoid(backend: MathBackend, x: Array, slope: Numeric) -> Array:
    if isinstance(slope, float) and slope == 1 / 6:
        return _relu6(backend, x + 3) * slope  # 6 * slope rounds to 1, so no select is needed.
    half_width = 0.5 / slope
    return where(
        x >= half_width,
        1.0,
        clamp_max((clamp_exclusive(x, -half_width, half_width) + half_width) * slope, 1.0),
    )


HARD_SIGMOID = Formula(
    _hard_sigmoid,
    lambda backend, x, slope: (0, slope, 0),
    lambda slope: _make_saturation_kinks(-0.5 / slope, 0.5 / slope),
    linear=True,
    # Differentiating the value would cancel two terms of size 1 / slope.
    parameter_derivatives=lambda backend, x, slope: (where(abs(x) >= 0.5 / slope, 0.0, x),),
)


def hard_sigmoid(x: ArrayLike, *, slope: ArrayLike = 1 / 6, kink_grad: KinkGrad = None) -> Array:
    r"""A sigmoid made of three straight lines.

    Formula:
        $$f(x) = \min(\max(a x + 1/2, 0), 1)$$

    Derivative:
        $$f'(x) = \begin{cases} a & |x| < 1 / (2a) \\ 0 & |x| > 1 / (2a) \end{cases}$$

    Kinks:
        At both ends of the ramp, -3 and 3 by default, the gradient is 0.

    Pros:
        - Needs no exponential, and a gate can be exactly 0 or exactly 1.

    Cons:
        - A gate beyond the ramp gets no gradient.
        - The slope is 1/6 in most frameworks but 0.2 in ONNX.

    Use:
        For squeeze-and-excitation gates in mobile networks.

    Args:
        x: The input.
        slope: The slope $a$ of the ramp, from 1e-30 to 1e30.
        kink_grad: The gradient at each kink: "left", "right", "mean" or a number.

    References:
        Howard et al., "Searching for MobileNetV3" (2019), https://arxiv.org/abs/1905.02244

    Examples:
        >>> print(jact.hard_sigmoid(jnp.array([-4.0, 0.0, 1.5])))
        [0.   0.5  0.75]
    """
    return _HARD_SIGMOID(x, slope, kink_grad=kink_grad)


_HARD_SIGMOID = register_op(
    ActivationOp(
        hard_sigmoid,
        HARD_SIGMOID,
        domains=[make_scale_interval("slope", 1e-30, 1e30)],
        fallback=wrap_jax_nn("hard_sigmoid"),
    )
)


def _sparse_sigmoid(backend: MathBackend, x: Array) -> Array:
    return 0.5 * (jnp.clip(x, -1.0, 1.0) + 1)


SPARSE_SIGMOID = Formula(
    _sparse_sigmoid,
    lambda backend, x: (0, 0.5, 0),
    lambda: (Kink(-1.0, "mean"), Kink(1.0, "mean")),
    linear=True,
)


def sparse_sigmoid(x: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    r"""The two-class case of sparsemax: a ramp from 0 at -1 to 1 at 1.

    Formula:
        $$f(x) = \min(\max((x + 1) / 2, 0), 1)$$

    Derivative:
        $$f'(x) = \begin{cases} 1/2 & |x| < 1 \\ 0 & |x| > 1 \end{cases}$$

    Kinks:
        At -1 and at 1 the gradient is 0.25, the mean of the one-sided derivatives, as in `jax.nn`.

    Pros:
        - Gives probabilities of exactly 0 and 1.

    Cons:
        - Its logarithm can be -inf, so train it with `sparse_plus` and not cross-entropy.

    Use:
        For sparse multi-label outputs and gates that should switch off fully.

    Args:
        x: The input.
        kink_grad: The gradient at each kink: "left", "right", "mean" or a number.

    References:
        Blondel, Martins and Niculae, "Learning with Fenchel-Young Losses" (2019),
        https://arxiv.org/abs/1901.02324

    Examples:
        >>> print(jact.sparse_sigmoid(jnp.array([-2.0, 0.0, 0.5])))
        [0.   0.5  0.75]
    """
    return _SPARSE_SIGMOID(x, kink_grad=kink_grad)


_SPARSE_SIGMOID = register_op(
    ActivationOp(sparse_sigmoid, SPARSE_SIGMOID, fallback=wrap_jax_nn("sparse_sigmoid"))
)


def _hard_gate(x: Array, low: float, high: float) -> Array:
    """Returns x times a ramp from 0 at `low` to 1 at `high`."""
    clamped = clamp_exclusive(x, low, high)
    return where(x >= high, x, clamped * (clamped - low) * (1 / (high - low)))


HARD_SILU = Formula(
    lambda backend, x: _hard_gate(x, -3.0, 3.0),
    lambda backend, x: (0, (x + 1.5) * (1 / 3), 1),
    lambda: _make_saturation_kinks(-3.0, 3.0),
)


def hard_silu(x: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    r"""SiLU with a hard sigmoid as its gate, also called hard Swish.

    Formula:
        $$f(x) = \begin{cases} 0 & x \le -3 \\ x\,(x + 3) / 6 & -3 < x < 3 \\
        x & x \ge 3 \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 0 & x < -3 \\ (2x + 3) / 6 & -3 < x < 3 \\
        1 & x > 3 \end{cases}$$

    Kinks:
        At -3 the gradient is 0 and at 3 it is 1: the derivatives of the outer pieces.

    Pros:
        - Close to SiLU with no exponential, and it quantises well.

    Cons:
        - The derivative jumps by 1/2 at both kinks.
        - Units that stay below -3 are dead.

    Use:
        For hidden layers of mobile vision models.

    Args:
        x: The input.
        kink_grad: The gradient at each kink: "left", "right", "mean" or a number.

    References:
        Howard et al., "Searching for MobileNetV3" (2019), https://arxiv.org/abs/1905.02244

    Examples:
        >>> print(jact.hard_silu(jnp.array([-1.5, 0.0, 4.0])))
        [-0.375  0.     4.   ]
    """
    return _HARD_SILU(x, kink_grad=kink_grad)


_HARD_SILU = register_op(ActivationOp(hard_silu, HARD_SILU, fallback=wrap_jax_nn("hard_silu")))


HARD_MISH = Formula(
    lambda backend, x: _hard_gate(x, -2.0, 0.0),
    lambda backend, x: (0, x + 1, 1),
    lambda: (Kink(-2.0), make_smooth_kink(0.0, "right")),
)


def hard_mish(x: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    r"""A piecewise Mish: a parabola between -2 and 0, and ReLU elsewhere.

    Formula:
        $$f(x) = \begin{cases} 0 & x \le -2 \\ x\,(x + 2) / 2 & -2 < x < 0 \\
        x & x \ge 0 \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 0 & x < -2 \\ x + 1 & -2 < x < 0 \\ 1 & x \ge 0 \end{cases}$$

    Kinks:
        At -2 the gradient is 0, the left derivative. At 0 the two one-sided derivatives agree.

    Pros:
        - Has a negative minimum like Mish with no exponential, and is exactly x above 0.

    Cons:
        - The derivative jumps from 0 to -1 at -2.
        - Little studied.

    Use:
        To port `timm` models that use it.

    Args:
        x: The input.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        Misra, "H-Mish", https://github.com/digantamisra98/H-Mish

    Examples:
        >>> print(jact.hard_mish(jnp.array([-1.0, 0.0, 2.0])))
        [-0.5  0.   2. ]
    """
    return _HARD_MISH(x, kink_grad=kink_grad)


_HARD_MISH = register_op(ActivationOp(hard_mish, HARD_MISH))
