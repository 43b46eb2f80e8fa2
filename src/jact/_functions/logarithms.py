"""`log_cosh`, `logit` and `softplus_inverse`, whose textbook formulas lose precision."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._core.activation_op import ActivationOp
from .._core.fallback import Fallback
from .._core.formula import Formula
from .._core.registry import register_op
from .._numerics.backend import LN2, MathBackend, polynomial
from .._numerics.piecewise import clamp_max, clamp_min, make_nan_factor, where
from .softplus import LOG1MEXP


def _log_cosh(backend: MathBackend, x: Array) -> Array:
    # Both branches need log(1 + w): w = cosh(x) - 1 for |x| < 1, and w = e^-2|x| otherwise.
    is_small, square = abs(x) < 1, clamp_max(abs(x), 1.0) ** 2
    term_count = {"bfloat16": 3, "half": 3, "single": 5, "double": 9}[backend.precision]
    cosh_minus_one = square * polynomial(
        [1 / math.factorial(2 * k + 2) for k in range(term_count)], square
    )
    t = clamp_min(-2 * abs(x), backend.min_exp_argument)
    w = where(is_small, cosh_minus_one, backend.exp(t))
    return where(is_small, 0.0, abs(x) - LN2) + w / backend.x_over_log1p(t, w)


def _plain_log_cosh(z: Array) -> Array:
    is_small, reflected = abs(z) < 1, jnp.where(jnp.real(z) < 0, -z, z)
    near_zero = jnp.log1p(2 * jnp.sinh(jnp.where(is_small, z, 0) / 2) ** 2)
    return jnp.where(is_small, near_zero, reflected + jnp.log1p(jnp.exp(-2 * reflected)) - LN2)


def log_cosh(x: ArrayLike) -> Array:
    r"""The logarithm of the hyperbolic cosine: a parabola near 0, and |x| - log 2 for large |x|.

    Formula:
        $$f(x) = \log \cosh x$$

    Derivative:
        $$f'(x) = \tanh x$$

    Pros:
        - Smooth and convex, with a derivative of at most 1.
        - Neither overflows, as `cosh` does at 89, nor rounds to 0 for small x.

    Cons:
        - Even, so it discards the sign of its input.

    Use:
        For restricted Boltzmann machines as neural quantum states, and as a robust loss.

    Args:
        x: The input. For a complex one the result is a logarithm of cosh x, whose imaginary
            part is not wrapped into (-π, π].

    References:
        Carleo and Troyer, "Solving the Quantum Many-Body Problem with Artificial Neural
        Networks" (2016), https://arxiv.org/abs/1606.02318

    Examples:
        >>> print(jact.log_cosh(jnp.array([0.0, 1.0, 100.0])))
        [ 0.      0.4338 99.3069]
    """
    return _LOG_COSH(x)


LOG_COSH = Formula(_log_cosh, lambda backend, x: backend.tanh(x))
_LOG_COSH = register_op(
    ActivationOp(log_cosh, LOG_COSH, fallback=Fallback(_plain_log_cosh, accepts_complex=True))
)


def _logit(backend: MathBackend, p: Array) -> Array:
    # q is the distance from p to the nearer of 0 and 1, which has no rounding error.
    is_upper = p > 0.5
    q = where(is_upper, 1 - p, p)
    sign = where(is_upper, 1.0, -1.0)
    return sign * backend.log_odds_against(q) * make_nan_factor(q >= 0, backend.dtype)


def _logit_derivative(backend: MathBackend, p: Array) -> Array:
    return make_nan_factor((p >= 0) & (p <= 1), backend.dtype) / (abs(p) * (1 - p))


def logit(p: ArrayLike) -> Array:
    r"""The log of the odds, which is the inverse of `sigmoid`.

    Formula:
        $$f(p) = \log \frac{p}{1 - p}, \quad 0 \le p \le 1$$

    Derivative:
        $$f'(p) = \frac{1}{p\,(1 - p)}$$

    Pros:
        - Accurate near 1/2, where the logarithm of a quotient near 1 loses its digits.

    Cons:
        - It is infinite at 0 and 1, and NaN outside them.
        - Float32 values near 1 are 6e-8 apart, so no finite result is above 16.7.

    Use:
        To initialise an output bias at a known base rate, and in flows on the unit interval.

    Args:
        p: The probability.

    References:
        `scipy.special.logit`,
        https://docs.scipy.org/doc/scipy/reference/generated/scipy.special.logit.html

    Examples:
        >>> print(jact.logit(jnp.array([0.01, 0.75, 1.0])))
        [-4.5951  1.0986     inf]
    """
    return _LOGIT(p)


_LOGIT = register_op(ActivationOp(logit, Formula(_logit, _logit_derivative)))


def softplus_inverse(y: ArrayLike) -> Array:
    r"""The input at which `softplus` has a given value.

    Formula:
        $$f(y) = \log\left(e^y - 1\right), \quad y \ge 0$$

    Derivative:
        $$f'(y) = \frac{1}{1 - e^{-y}}$$

    Pros:
        - Does not overflow for large y, and is accurate for small y.

    Cons:
        - It is -inf at 0 and NaN below.

    Use:
        To initialise a parameter whose `softplus` is used as a scale or a step size.

    Args:
        y: The value, at least 0.

    References:
        Mächler, "Accurately Computing log(1 - exp(-|a|))" (2012),
        https://cran.r-project.org/web/packages/Rmpfr/vignettes/log1mexp-note.pdf

    Examples:
        >>> print(jact.softplus_inverse(jnp.array([0.001, 1.0, 200.0])))
        [ -6.9073   0.5413 200.    ]
    """
    return _SOFTPLUS_INVERSE(y)


# The two terms cancel at log 2, so they are computed at the highest precision.
SOFTPLUS_INVERSE = Formula(
    lambda backend, y: y + LOG1MEXP.value(backend.full_precision, y),
    lambda backend, y: 1 + LOG1MEXP.derivative(backend, y),
)
_SOFTPLUS_INVERSE = register_op(ActivationOp(softplus_inverse, SOFTPLUS_INVERSE))
