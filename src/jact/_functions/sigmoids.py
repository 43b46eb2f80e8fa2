"""Smooth, bounded, S-shaped functions."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .._core.activation_op import ActivationOp
from .._core.domains import make_cap_interval, make_scale_interval
from .._core.fallback import wrap_jax_nn
from .._core.formula import Formula, Recurrence, make_autodiff_formula
from .._core.registry import register_op
from .._numerics.backend import MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp,
    reflect_tail,
    where,
)


def _logistic(backend: MathBackend, x: Array) -> Array:
    n, d = backend.exp_ratio(clamp(x, backend.min_ratio_argument, backend.saturation))
    return backend.divide_bounded(n, n + d)


def _logistic_derivative(backend: MathBackend, x: Array) -> Array:
    n, d = backend.exp_neg_abs_ratio(x)
    return n * d / (n + d) ** 2


SIGMOID = Formula(
    _logistic,
    _logistic_derivative,
    is_recurrent_gate=True,
    recurrence=Recurrence(
        make_autodiff_formula(_logistic_derivative), lambda y, u: (u, (1 - 2 * y) * u)
    ),
)


def sigmoid(x: ArrayLike) -> Array:
    r"""The logistic function, which turns a logit into a probability.

    Formula:
        $$\sigma(x) = \frac{1}{1 + e^{-x}}$$

    Derivative:
        $$\sigma'(x) = \sigma(x)\,\sigma(-x)$$

    Pros:
        - The output reads as a probability, or as how far a gate is open.
        - Smooth, monotonic and bounded.

    Cons:
        - The derivative is at most 1/4 and decays on both sides, so gradients vanish with depth.
        - Outputs are all positive, which biases the next layer's weight updates.

    Use:
        For gates and for independent yes-or-no outputs. In a loss, use `log_sigmoid`.

    Args:
        x: The input.

    References:
        Rumelhart, Hinton and Williams, "Learning representations by back-propagating
        errors" (1986), https://doi.org/10.1038/323533a0

    Examples:
        >>> print(jact.sigmoid(jnp.array([-2.0, 0.0, 2.0])))
        [0.1192 0.5    0.8808]
    """
    return _SIGMOID(x)


_SIGMOID = register_op(
    ActivationOp(sigmoid, SIGMOID, fallback=wrap_jax_nn("sigmoid", accepts_complex=True))
)


def _tanh_derivative(backend: MathBackend, x: Array) -> Array:
    return backend.tanh_derivative(x)


TANH = Formula(
    lambda backend, x: backend.tanh(x),
    _tanh_derivative,
    recurrence=Recurrence(make_autodiff_formula(_tanh_derivative), lambda y, u: (u, -2 * y * u)),
)


def tanh(x: ArrayLike) -> Array:
    r"""The hyperbolic tangent, a sigmoid centred on zero.

    Formula:
        $$\tanh(x) = \frac{e^x - e^{-x}}{e^x + e^{-x}} = 2\sigma(2x) - 1$$

    Derivative:
        $$\tanh'(x) = 1 - \tanh^2(x)$$

    Pros:
        - Odd, with derivative 1 at 0, so small signals pass through unchanged.
        - Bounded, which keeps a recurrent state from growing.

    Cons:
        - Saturates on both sides: the derivative is under 0.01 for |x| > 3.
        - An accurate derivative in the tails needs x, so both x and the output are stored for
          the backward pass.

    Use:
        For recurrent states, bounded actions and small smooth networks such as PINNs.

    Args:
        x: The input.

    References:
        LeCun, Bottou, Orr and Müller, "Efficient BackProp" (1998),
        https://doi.org/10.1007/3-540-49430-8_2

    Examples:
        >>> print(jact.tanh(jnp.array([-2.0, 0.0, 2.0])))
        [-0.964  0.     0.964]
    """
    return _TANH(x)


_TANH = register_op(ActivationOp(tanh, TANH, fallback=wrap_jax_nn("tanh", accepts_complex=True)))


def _soft_sign(backend: MathBackend, x: Array) -> Array:
    x = clamp(x, -(2.0**60), 2.0**60)  # Avoids inf / inf.
    return backend.divide_bounded(x, 1 + abs(x))


SOFT_SIGN = Formula(_soft_sign, lambda backend, x: (1 / (1 + abs(x))) ** 2)


def soft_sign(x: ArrayLike) -> Array:
    r"""A sigmoid that approaches its limits polynomially, not exponentially.

    Formula:
        $$f(x) = \frac{x}{1 + |x|}$$

    Derivative:
        $$f'(x) = \frac{1}{(1 + |x|)^2}$$

    Pros:
        - Saturates far more slowly than `tanh`: the derivative falls to 0.01 only at |x| = 9.
        - Needs one division and no exponential.

    Cons:
        - The second derivative jumps from 2 to -2 at 0.
        - Outputs near ±1 need very large inputs.

    Use:
        In place of `tanh` where units saturate too early.

    Args:
        x: The input.

    References:
        Glorot and Bengio, "Understanding the difficulty of training deep feedforward
        neural networks" (2010), https://proceedings.mlr.press/v9/glorot10a.html

    Examples:
        >>> print(jact.soft_sign(jnp.array([-3.0, 0.0, 1.0])))
        [-0.75  0.    0.5 ]
    """
    return _SOFT_SIGN(x)


_SOFT_SIGN = register_op(
    ActivationOp(soft_sign, SOFT_SIGN, fallback=wrap_jax_nn("soft_sign", accepts_complex=True))
)


def _divide_by_cap(x: Array, cap: Numeric) -> Array:
    """Returns x / cap, which is 0 for an infinite `cap` even where x is infinite."""
    if isinstance(cap, Array):
        # Mosaic GPU cannot select between arrays on a scalar condition.
        x = where(jnp.broadcast_arrays(cap, x)[0] == math.inf, 0.0, x)
    return x * (1 / cap)


def _soft_cap(backend: MathBackend, x: Array, cap: Numeric) -> Array:
    t = _divide_by_cap(x, cap)
    if isinstance(cap, float):
        return cap * backend.tanh(t)
    # With a large cap, t can underflow.
    return where(abs(t) < 1e-20, x, where(cap == math.inf, 0.0, cap) * backend.tanh(t))


def _soft_cap_cap_derivative(backend: MathBackend, x: Array, cap: Numeric) -> tuple[Array]:
    bound = backend.saturation * cap
    t = _divide_by_cap(clamp(x, -bound, bound), cap)
    return (backend.tanh(t) - t * backend.tanh_derivative(t),)


SOFT_CAP = Formula(
    _soft_cap,
    lambda backend, x, cap: backend.tanh_derivative(_divide_by_cap(x, cap)),
    parameter_derivatives=_soft_cap_cap_derivative,
)


def canonicalize_cap(cap: ArrayLike | None) -> ArrayLike:
    """Returns inf for None, which means no cap in a model's configuration."""
    return math.inf if cap is None else cap


def soft_cap(x: ArrayLike, cap: ArrayLike | None) -> Array:
    r"""Limits logits smoothly to the range from -cap to cap.

    Formula:
        $$f(x) = c \tanh(x / c)$$

    Derivative:
        $$f'(x) = 1 - \tanh^2(x / c)$$

    Pros:
        - Nearly the identity well inside the cap, so ordinary logits barely change.
        - Unlike clipping, it preserves the order of large logits and gives them a gradient.

    Cons:
        - A logit far beyond the cap gets almost no gradient to bring it back.
        - Not every fused attention kernel can apply it.

    Use:
        On attention and output logits. Gemma 2 uses caps of 50 and 30.

    Args:
        x: The input.
        cap: The bound $c$, from 1e-20 to 1e30. None or inf means no cap, and gives x.

    References:
        Gemma Team, "Gemma 2: Improving Open Language Models at a Practical Size" (2024),
        https://arxiv.org/abs/2408.00118

    Examples:
        >>> print(jact.soft_cap(jnp.array([1.0, 30.0, 1000.0]), 30.0))
        [ 0.9996 22.8478 30.    ]
    """
    return _SOFT_CAP(x, canonicalize_cap(cap))


_SOFT_CAP = register_op(ActivationOp(soft_cap, SOFT_CAP, domains=[make_cap_interval("cap")]))


def _round_to_12_bits(x: Numeric) -> Numeric:
    """Returns x rounded to 12 significant bits, so that a product of two results is exact."""
    if isinstance(x, Array):
        return lax.reduce_precision(lax.stop_gradient(x), jnp.finfo(x.dtype).nexp, 11)
    mantissa, exponent = math.frexp(x)
    return math.ldexp(round(mantissa * 2**12), exponent - 12)


def _standardize(
    backend: MathBackend, x: Array, mu: Numeric, sigma: Numeric
) -> tuple[Array, Array]:
    """Returns |x - mu| / sigma as (head, tail), where head is a multiple of 1/128.

    A single float would add 14 ULP of error near x = 0, where x - mu rounds off the low bits of x.
    """
    sign = where(x >= mu, 1.0, -1.0)
    magnitude = backend.clamp_gaussian_argument((x - mu) / sigma)
    head = backend.nearest_integer(128 * magnitude) * (1 / 128)
    mu_head, sigma_head = _round_to_12_bits(mu), _round_to_12_bits(sigma)
    tail = (x - (mu_head + sigma_head * (sign * head))) - (
        (mu - mu_head) + (sigma - sigma_head) * (sign * head)
    )
    return head, clamp(tail, -sigma, sigma) * (sign * (1 / sigma))


def _laplace(backend: MathBackend, x: Array, mu: Numeric, sigma: Numeric) -> Array:
    head, tail = _standardize(backend, x, mu, sigma)
    return reflect_tail(x - mu, backend.gaussian(head, tail) * backend.mills(head + tail))


def _laplace_derivative(backend: MathBackend, x: Array, mu: Numeric, sigma: Numeric) -> Array:
    gaussian = backend.gaussian(*_standardize(backend, x, mu, sigma))
    return gaussian * (1 / (sigma * math.sqrt(2 * math.pi)))


def laplace(x: ArrayLike, mu: ArrayLike = 0.707107, sigma: ArrayLike = 0.282095) -> Array:
    r"""MEGA's bounded approximation of squared ReLU: a normal distribution function.

    Formula:
        $$f(x) = \Phi\left(\frac{x - \mu}{\sigma}\right)$$

    Derivative:
        $$f'(x) = \frac{1}{\sigma}\,\varphi\left(\frac{x - \mu}{\sigma}\right)$$

    Pros:
        - Follows `relu2` for small inputs, yet its value and derivative are bounded.
        - Smooth everywhere.

    Cons:
        - Gaussian tails: at the defaults the derivative is under 0.01 outside -0.19 to 1.6.
        - Despite its name, it has nothing to do with the Laplace distribution.

    Use:
        As the attention function of MEGA, in place of softmax.

    Args:
        x: The input.
        mu: The centre $\mu$.
        sigma: The width $\sigma$, from 0.001 to 1e20.

    References:
        Ma et al., "Mega: Moving Average Equipped Gated Attention" (2022),
        https://arxiv.org/abs/2209.10655

    Examples:
        >>> print(jact.laplace(jnp.array([0.0, 0.5, 1.0])))
        [0.0061 0.2314 0.8504]
    """
    return _LAPLACE(x, mu, sigma)


_LAPLACE = register_op(
    ActivationOp(
        laplace,
        Formula(_laplace, _laplace_derivative),
        domains=[make_scale_interval("sigma", 1e-3, 1e20)],
    )
)
