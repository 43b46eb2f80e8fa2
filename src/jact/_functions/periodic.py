"""Functions that oscillate."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._core.activation_op import ActivationOp
from .._core.domains import Interval, make_scale_interval
from .._core.fallback import Fallback
from .._core.formula import Formula
from .._core.registry import register_op
from .._numerics.backend import MathBackend, polynomial
from .._numerics.piecewise import Numeric, clamp, where


def _divide_angle_by_pi(backend: MathBackend, x: Array, frequency: Numeric) -> Array:
    return backend.multiply_finite(x, frequency / math.pi)


def _sine_derivative(backend: MathBackend, x: Array, omega: Numeric) -> Array:
    return omega * backend.cos_pi(_divide_angle_by_pi(backend, x, omega))


SINE = Formula(
    lambda backend, x, omega: backend.sin_pi(_divide_angle_by_pi(backend, x, omega)),
    _sine_derivative,
    parameter_derivatives=lambda backend, x, omega: (
        x * backend.cos_pi(_divide_angle_by_pi(backend, x, omega)),
    ),
)


def sine(x: ArrayLike, omega: ArrayLike = 30.0) -> Array:
    r"""The sinusoid of SIREN networks.

    Formula:
        $$f(x) = \sin(\omega x)$$

    Derivative:
        $$f'(x) = \omega \cos(\omega x)$$

    Pros:
        - Fits fine detail that ReLU networks blur.
        - Every derivative is a sinusoid too, so derivatives can be supervised.

    Cons:
        - Trains only with SIREN's own initialisation.
        - Multiplies rounding errors in x by omega, which matters in 16 bits.

    Use:
        For images, sound and shapes stored as functions of coordinates.

    Args:
        x: The input. An infinite input gives NaN, since the sine has no limit there.
        omega: The frequency $\omega$.

    References:
        Sitzmann et al., "Implicit Neural Representations with Periodic Activation
        Functions" (2020), https://arxiv.org/abs/2006.09661

    Examples:
        >>> print(jact.sine(jnp.array([0.0, 0.05, 0.1])))
        [0.     0.9975 0.1411]
    """
    return _SINE(x, omega)


_SINE = register_op(
    ActivationOp(
        sine,
        SINE,
        fallback=Fallback(
            lambda x, omega=30.0: jnp.sin(omega * x), ("omega",), accepts_complex=True
        ),
    )
)


def _snake(backend: MathBackend, x: Array, alpha: Numeric, beta: Numeric | None = None) -> Array:
    angle = _divide_angle_by_pi(backend, clamp(x, -backend.max_finite, backend.max_finite), alpha)
    sin_angle, cos_double_angle = (
        backend.higher_precision.sin_pi(angle),
        backend.higher_precision.cos_pi(2 * (angle - backend.nearest_integer(angle))),
    )
    # The half-angle form has less rounding error, except near the zeros of the sine.
    square = where(cos_double_angle > 0.7, sin_angle * sin_angle, 0.5 - 0.5 * cos_double_angle)
    return x + square / (alpha if beta is None else beta)


def _snake_derivative(
    backend: MathBackend, x: Array, alpha: Numeric, beta: Numeric | None = None
) -> Array:
    amplitude = 1.0 if beta is None else alpha / beta
    # 1 + sin 2z = 2 sin²(z + π/4) stays accurate where the derivative is near 0.
    shifted = backend.higher_precision.sin_pi(_divide_angle_by_pi(backend, x, alpha) + 0.25)
    return (1 - amplitude) + 2 * amplitude * shifted**2


_SNAKE = Formula(_snake, _snake_derivative)


def _split_small_angle(backend: MathBackend, x: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Returns the mask of small z = alpha x, then z and sin(z) / alpha, both 0 outside the mask."""
    x = clamp(x, -backend.max_finite, backend.max_finite)
    is_small = abs(alpha * x) < 0.01
    x = where(is_small, x, 0.0)
    z = alpha * x
    return (
        is_small,
        z,
        x * polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(4)], z * z),
    )


def _tied_snake(backend: MathBackend, x: Array, alpha: Numeric) -> Array:
    if not isinstance(alpha, Array):
        return _snake(backend, x, alpha)
    # The series removes the singularity of sin²(alpha x) / alpha at alpha = 0.
    is_small, _, ratio = _split_small_angle(backend, x, alpha)
    return where(
        is_small, x + alpha * ratio * ratio, _snake(backend, x, where(alpha == 0, 1.0, alpha))
    )


def _tied_snake_derivative(backend: MathBackend, x: Array, alpha: Numeric) -> Array:
    if not isinstance(alpha, Array):
        return _snake_derivative(backend, x, alpha)
    is_small, z, _ = _split_small_angle(backend, x, alpha)
    return where(
        is_small,
        1 + backend.higher_precision.sin_pi(z * (2 / math.pi)),
        _snake_derivative(backend, x, alpha),
    )


def _tied_snake_alpha_derivative(backend: MathBackend, x: Array, alpha: Array) -> tuple[Array]:
    """Returns 2 s (x cos(alpha x) - s / 2), with s = sin(alpha x) / alpha, to avoid 1 / alpha²."""
    is_small, _, ratio = _split_small_angle(backend, x, alpha)
    angle = _divide_angle_by_pi(backend, x, alpha)
    ratio = where(is_small, ratio, backend.sin_pi(angle) / where(alpha == 0, 1.0, alpha))
    return (2 * ratio * (x * backend.cos_pi(angle) - 0.5 * ratio),)


_TIED_FORMULA = Formula(
    _tied_snake, _tied_snake_derivative, parameter_derivatives=_tied_snake_alpha_derivative
)


def snake(x: ArrayLike, alpha: ArrayLike = 1.0, beta: ArrayLike | None = None) -> Array:
    r"""The identity plus a periodic ripple.

    Formula:
        $$f(x) = x + \frac{1}{\beta} \sin^2(\alpha x)$$

    Derivative:
        $$f'(x) = 1 + \frac{\alpha}{\beta} \sin(2 \alpha x)$$

    Pros:
        - Learns periodic signals and extends them beyond the training range.
        - Monotonic when beta equals alpha, so it is easier to train than a pure sine.

    Cons:
        - Creates harmonics that alias unless the signal is oversampled.
        - The derivative is 0 once in every period.

    Use:
        For audio codecs and vocoders such as BigVGAN, with alpha learned per channel.
        Transformers' `SnakeBeta` stores the logarithms of alpha and beta.

    Args:
        x: The input.
        alpha: The frequency $\alpha$. At 0 the function is its limit, x.
        beta: The inverse amplitude $\beta$ of the ripple, of magnitude 1e-15 to 1e15. None
            means that beta equals alpha.

    References:
        Ziyin, Hartwig and Ueda, "Neural Networks Fail to Learn Periodic Functions and How
        to Fix It" (2020), https://arxiv.org/abs/2006.08195

    Examples:
        >>> print(jact.snake(jnp.array([-2.0, 0.0, 2.0])))
        [-1.1732  0.      2.8268]
    """
    return _SNAKE_TIED(x, alpha) if beta is None else _SNAKE_FREE(x, alpha, beta)


_SNAKE_TIED = register_op(
    ActivationOp(
        snake,
        _TIED_FORMULA,
        domains=[Interval("alpha", 0, 1e15, signed=True)],
        parameters=("alpha",),
    )
)
_SNAKE_FREE = ActivationOp(
    snake, _SNAKE, domains=[make_scale_interval("beta", 1e-15, 1e15, signed=True)]
)
