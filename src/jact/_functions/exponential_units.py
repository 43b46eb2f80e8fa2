"""Functions with an exponential piece."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._core.activation_op import ActivationOp
from .._core.checks import KinkGrad
from .._core.domains import make_scale_interval
from .._core.fallback import Fallback, wrap_jax_nn
from .._core.formula import Formula
from .._core.kinks import Kink, make_smooth_kink
from .._core.registry import register_op
from .._numerics.backend import MathBackend, polynomial
from .._numerics.piecewise import (
    Numeric,
    clamp,
    clamp_finite_if,
    clamp_min,
    multiply_no_nan,
    negative_part,
    positive_part,
    stop_gradient,
    where,
)


def _clamp_exponent(backend: MathBackend, x: Array) -> Array:
    return clamp(x, backend.min_exp_argument, 0.0)


def _elu(backend: MathBackend, x: Array, alpha: Numeric, scale: float = 1.0) -> Array:
    return where(x > 0, scale * x, scale * alpha * backend.expm1(_clamp_exponent(backend, x)))


def _elu_derivative(
    backend: MathBackend, x: Array, alpha: Numeric, scale: float = 1.0
) -> tuple[Numeric, ...]:
    return backend.exp_times(negative_part(x), scale * alpha), scale


ELU = Formula(_elu, _elu_derivative, lambda *_: [Kink(0.0)])


def elu(x: ArrayLike, alpha: ArrayLike = 1.0, *, kink_grad: KinkGrad = None) -> Array:
    r"""The exponential linear unit, which levels off at -alpha.

    Formula:
        $$f(x) = \begin{cases} x & x > 0 \\ \alpha\,(e^x - 1) & x \le 0 \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & x > 0 \\ \alpha\,e^x & x < 0 \end{cases}$$

    Kinks:
        At 0 the gradient is alpha, the left derivative. With alpha = 1 there is no kink.

    Pros:
        - Negative outputs pull the mean towards zero.
        - A negative input still gets a gradient, so units rarely die.

    Cons:
        - Saturates for very negative inputs, and gives no exact zeros.

    Use:
        For networks without normalisation, such as many policies in control.

    Args:
        x: The input.
        alpha: The depth $\alpha$ of the negative plateau.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        Clevert, Unterthiner and Hochreiter, "Fast and Accurate Deep Network Learning by
        Exponential Linear Units (ELUs)" (2015), https://arxiv.org/abs/1511.07289

    Examples:
        >>> print(jact.elu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.8647  0.      2.    ]
    """
    return _ELU(x, alpha, kink_grad=kink_grad)


_ELU = register_op(ActivationOp(elu, ELU, fallback=wrap_jax_nn("elu", "alpha")))


def _compute_celu_exponent(backend: MathBackend, x: Array, alpha: Numeric) -> Array:
    # Clamping x before the division keeps the gradient with respect to alpha finite.
    lower_bound = stop_gradient(
        where(alpha > 0, backend.min_exp_argument, 2 * backend.min_exp_argument) * abs(alpha)
    )
    return clamp(x, lower_bound, 0.0) / alpha


def _celu(backend: MathBackend, x: Array, alpha: Numeric) -> Array:
    exponent = _compute_celu_exponent(backend, x, alpha)
    expm1 = backend.expm1(clamp(exponent, backend.min_exp_argument, backend.saturation))
    if isinstance(alpha, float):
        return where(x > 0, x, alpha * expm1)
    # With alpha < 0 the exponential is unbounded, and with a large |alpha| the exponent can
    # underflow. Neither happens at the default alpha.
    expm1 = where(exponent < backend.saturation, expm1, backend.exp_unbounded(exponent))
    return where((x > 0) | ((abs(exponent) < 1e-20) & (x != 0)), x, alpha * expm1)


def _celu_derivative(backend: MathBackend, x: Array, alpha: Numeric) -> tuple[Numeric, ...]:
    return backend.exp_unbounded(negative_part(x) / alpha), 1


CELU = Formula(_celu, _celu_derivative, lambda alpha: [make_smooth_kink(0.0)])


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    r"""An ELU whose derivative is continuous for every alpha.

    Formula:
        $$f(x) = \begin{cases} x & x > 0 \\ \alpha\,(e^{x / \alpha} - 1) & x \le 0 \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & x > 0 \\ e^{x / \alpha} & x \le 0 \end{cases}$$

    Pros:
        - No kink, and a derivative of at most 1, for every positive alpha.
        - Approaches ReLU as alpha nears 0, and the identity as alpha grows.

    Cons:
        - The second derivative jumps at 0.
        - Saturates at -alpha.

    Use:
        In place of `elu` when alpha is tuned or learned.

    Args:
        x: The input.
        alpha: The depth and width $\alpha$ of the negative part, of magnitude 1e-20 to 1e30.

    References:
        Barron, "Continuously Differentiable Exponential Linear Units" (2017),
        https://arxiv.org/abs/1704.07483

    Examples:
        >>> print(jact.celu(jnp.array([-2.0, 0.0, 2.0]), alpha=2.0))
        [-1.2642  0.      2.    ]
    """
    return _CELU(x, alpha)


_CELU = register_op(
    ActivationOp(
        celu,
        CELU,
        domains=[make_scale_interval("alpha", 1e-20, 1e30, signed=True, overflow_band=1.0)],
        fallback=wrap_jax_nn("celu", "alpha"),
    )
)


def selu(x: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    r"""An ELU scaled so that mean 0 and variance 1 are a fixed point.

    Formula:
        $$f(x) = \lambda \begin{cases} x & x > 0 \\ \alpha\,(e^x - 1) & x \le 0 \end{cases}$$

        $$\lambda \approx 1.0507, \quad \alpha \approx 1.6733$$

    Derivative:
        $$f'(x) = \lambda \begin{cases} 1 & x > 0 \\ \alpha\,e^x & x < 0 \end{cases}$$

    Kinks:
        At 0 the gradient is 1.7581, the left derivative. The right derivative is 1.0507.

    Pros:
        - Keeps a deep stack of dense layers normalised with no normalisation layer.

    Cons:
        - The normalisation needs LeCun normal weights, standardised inputs and alpha dropout.
        - Skip connections break the fixed point.

    Use:
        For deep plain MLPs on tabular data.

    Args:
        x: The input.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        Klambauer et al., "Self-Normalizing Neural Networks" (2017),
        https://arxiv.org/abs/1706.02515

    Examples:
        >>> print(jact.selu(jnp.array([-2.0, 0.0, 2.0])))
        [-1.5202  0.      2.1014]
    """
    return _SELU(x, kink_grad=kink_grad)


_SELU = register_op(
    ActivationOp(
        selu, ELU.bind(1.6732632423543772, 1.0507009873554805), fallback=wrap_jax_nn("selu")
    )
)


def _xielu(
    backend: MathBackend, x: Array, alpha_p: Numeric, alpha_n: Numeric, beta: Numeric
) -> Array:
    x_positive, x_negative = positive_part(x), negative_part(x)
    expm1 = backend.higher_precision.expm1(_clamp_exponent(backend, x))
    direct = alpha_n * expm1 + multiply_no_nan(beta - alpha_n, x_negative)
    # e^x - 1 - x suffers cancellation near 0, so its Taylor series is used there.
    term_count = {"bfloat16": 7, "half": 9, "single": 13, "double": 21}[backend.precision]
    t = clamp_min(x_negative, -1.5)
    series = polynomial([1 / math.factorial(k + 2) for k in range(term_count)], t)
    negative_branch = where(x < -1.5, direct, t * (alpha_n * t * series + beta))
    positive_branch = (multiply_no_nan(alpha_p, x_positive) + beta) * clamp_finite_if(
        (alpha_p == 0) & (beta == 0), x_positive
    )
    return where(x > 0, positive_branch, negative_branch)


def _xielu_derivative(
    backend: MathBackend, x: Array, alpha_p: Numeric, alpha_n: Numeric, beta: Numeric
) -> tuple[Numeric, ...]:
    expm1 = backend.full_precision.expm1(_clamp_exponent(backend, x))
    return alpha_n * expm1 + beta, multiply_no_nan(2 * alpha_p, x) + beta


XIELU = Formula(_xielu, _xielu_derivative, lambda *_: [make_smooth_kink(0.0)])


def xielu(
    x: ArrayLike, alpha_p: ArrayLike = 0.8, alpha_n: ArrayLike = 0.8, beta: ArrayLike = 0.5
) -> Array:
    r"""The integral of an ELU: quadratic for x > 0, and possibly decreasing for x < 0.

    Formula:
        $$f(x) = \beta x + \begin{cases} \alpha_p\,x^2 & x > 0 \\
        \alpha_n\,(e^x - 1 - x) & x \le 0 \end{cases}$$

    Derivative:
        $$f'(x) = \beta + \begin{cases} 2 \alpha_p\,x & x > 0 \\
        \alpha_n\,(e^x - 1) & x \le 0 \end{cases}$$

    Pros:
        - Grows like squared ReLU, and has no flat region in which units can die.
        - The derivative is continuous, and equals beta at 0.

    Cons:
        - Unbounded on both sides, so it can overflow float16.
        - Meant to have its alphas learned, which adds state to every layer.

    Use:
        For ungated feed-forward blocks of language models, as in Apertus.

    Args:
        x: The input.
        alpha_p: The curvature $\alpha_p$ above 0.
        alpha_n: The curvature $\alpha_n$ below 0.
        beta: The derivative $\beta$ at 0.

    References:
        Huang and Schlag, "Deriving Activation Functions Using Integration" (2024),
        https://arxiv.org/abs/2411.13010

    Examples:
        >>> print(jact.xielu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.0917  0.      4.2   ]
    """
    return _XIELU(x, alpha_p, alpha_n, beta)


_XIELU = register_op(ActivationOp(xielu, XIELU))


EXPONENTIAL = Formula(
    lambda backend, x: backend.exp_unbounded(x), lambda backend, x: backend.exp_unbounded(x)
)


def exponential(x: ArrayLike) -> Array:
    r"""The exponential function, as an output activation.

    Formula:
        $$f(x) = e^x$$

    Derivative:
        $$f'(x) = e^x$$

    Pros:
        - Positive, and spans many orders of magnitude from a small range of inputs.

    Cons:
        - Overflows above 88.7 in float32 and above 11.1 in float16.
        - Its gradient grows just as fast.

    Use:
        For the rate of a Poisson regression, or a scale predicted as its logarithm.

    Args:
        x: The input.

    References:
        Nelder and Wedderburn, "Generalized Linear Models" (1972),
        https://doi.org/10.2307/2344614

    Examples:
        >>> print(jact.exponential(jnp.array([-2.0, 0.0, 2.0])))
        [0.1353 1.     7.3891]
    """
    return _EXPONENTIAL(x)


_EXPONENTIAL = register_op(
    ActivationOp(
        exponential, EXPONENTIAL, fallback=Fallback(lambda x: jnp.exp(x), accepts_complex=True)
    )
)
