"""Softplus and related smooth rectifiers."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._core.activation_op import ActivationOp
from .._core.domains import Interval, make_scale_interval
from .._core.fallback import Fallback, wrap_jax_nn
from .._core.formula import Formula, Recurrence, make_autodiff_formula
from .._core.kinks import make_smooth_kink
from .._core.registry import register_op
from .._numerics.backend import LN2, MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp,
    clamp_max,
    clamp_min,
    make_nan_factor,
    positive_part,
    reflect_tail,
    where,
)


def _softplus(backend: MathBackend, x: Array, beta: Numeric) -> Array:
    return positive_part(x) + backend.log1p_exp_neg_abs(beta * x, beta)


def _softplus_derivative(backend: MathBackend, x: Array, beta: Numeric) -> Array:
    n, d = backend.exp_neg_abs_ratio(beta * x)
    return reflect_tail(x, n / (n + d))


SOFTPLUS = Formula(
    _softplus,
    _softplus_derivative,
    # With u = σ(βx), 1 - u is e^-βy, which stays accurate where u rounds to 1.
    recurrence=Recurrence(
        make_autodiff_formula(_softplus_derivative),
        lambda y, u, beta: (u, beta * u * jnp.exp(-beta * y)),
    ),
)


def _plain_softplus(x: Array, beta: Numeric = None) -> Array:
    return jax.nn.softplus(x) if beta is None else jax.nn.softplus(beta * x) / beta


def softplus(x: ArrayLike, *, beta: ArrayLike = 1.0) -> Array:
    r"""A smooth ReLU whose output is always positive.

    Formula:
        $$f(x) = \frac{1}{\beta} \log\left(1 + e^{\beta x}\right)$$

    Derivative:
        $$f'(x) = \sigma(\beta x)$$

    Pros:
        - Smooth, convex and strictly increasing.
        - Maps any real number to a positive one, growing only linearly.

    Cons:
        - Gives no exact zeros, and adds log 2 to a zero input.
        - Usually trains hidden layers more slowly than ReLU.

    Use:
        For scales, rates and variances that must be positive.

    Args:
        x: The input.
        beta: The sharpness $\beta$, from 1e-20 to 1e20. Large values approach ReLU.

    References:
        Dugas et al., "Incorporating Second-Order Functional Knowledge for Better Option
        Pricing" (NeurIPS 2000).

    Examples:
        >>> print(jact.softplus(jnp.array([-2.0, 0.0, 2.0])))
        [0.1269 0.6931 2.1269]
    """
    return _SOFTPLUS(x, beta)


BETA_DOMAIN = make_scale_interval("beta", 1e-20, 1e20)
_SOFTPLUS = register_op(
    ActivationOp(
        softplus,
        SOFTPLUS,
        domains=[BETA_DOMAIN],
        fallback=Fallback(_plain_softplus, accepts_complex=True),
    )
)


LOG_SIGMOID = Formula(
    lambda backend, x: -_softplus(backend, -x, 1.0),
    lambda backend, x: _softplus_derivative(backend, -x, 1.0),
)


def log_sigmoid(x: ArrayLike) -> Array:
    r"""The logarithm of the logistic function, without underflow.

    Formula:
        $$f(x) = \log \sigma(x) = -\log\left(1 + e^{-x}\right)$$

    Derivative:
        $$f'(x) = \sigma(-x)$$

    Pros:
        - Stays finite where `log(sigmoid(x))` is -inf.
        - A confidently wrong prediction keeps a gradient near 1.

    Cons:
        - Always negative, and flat for large x, so it is a poor hidden activation.

    Use:
        In binary cross-entropy and preference losses, and for gates computed in log space.

    Args:
        x: The input.

    References:
        Mikolov et al., "Distributed Representations of Words and Phrases and their
        Compositionality" (2013), https://arxiv.org/abs/1310.4546

    Examples:
        >>> print(jact.log_sigmoid(jnp.array([-200.0, 0.0, 2.0])))
        [-200.       -0.6931   -0.1269]
    """
    return _LOG_SIGMOID(x)


_LOG_SIGMOID = register_op(
    ActivationOp(log_sigmoid, LOG_SIGMOID, fallback=wrap_jax_nn("log_sigmoid"))
)


def _shifted_softplus(backend: MathBackend, x: Array) -> Array:
    # log(1 + (e^x - 1) / 2) below 0, which has no cancellation, and f(x) = x + f(-x) above.
    negative_branch = backend.log1p_negative(
        0.5 * backend.expm1(clamp_min(-abs(x), backend.min_exp_argument))
    )
    return positive_part(x) + where(abs(x) > backend.saturation, -LN2, negative_branch)


def shifted_softplus(x: ArrayLike) -> Array:
    r"""Softplus, moved down to pass through the origin.

    Formula:
        $$f(x) = \log \frac{1 + e^x}{2}$$

    Derivative:
        $$f'(x) = \sigma(x)$$

    Pros:
        - Smooth at every order, and maps 0 to 0.
        - Accurate near 0, where subtracting log 2 from `softplus` loses its digits to cancellation.

    Cons:
        - The derivative at 0 is only 1/2, and it saturates at -log 2.

    Use:
        For interatomic potentials such as SchNet, whose forces are the model's gradient.

    Args:
        x: The input.

    References:
        Schütt et al., "SchNet: A continuous-filter convolutional neural network for modeling
        quantum interactions" (2017), https://arxiv.org/abs/1706.08566

    Examples:
        >>> print(jact.shifted_softplus(jnp.array([-2.0, 0.0, 2.0])))
        [-0.5662  0.      1.4338]
    """
    return _SHIFTED_SOFTPLUS(x)


def _unit_softplus_derivative(backend: MathBackend, x: Array) -> Array:
    return _softplus_derivative(backend, x, 1.0)


SHIFTED_SOFTPLUS = Formula(
    _shifted_softplus,
    _unit_softplus_derivative,
    recurrence=Recurrence(
        make_autodiff_formula(_unit_softplus_derivative), lambda y, u: (u, 0.5 * u * jnp.exp(-y))
    ),
)
_SHIFTED_SOFTPLUS = register_op(ActivationOp(shifted_softplus, SHIFTED_SOFTPLUS))


def _factor_softplus(backend: MathBackend, x: Array) -> tuple[Array, Array, Array]:
    """Returns (e^-|x|, s, t) with softplus(x) = s² t. s stays nonzero where softplus underflows."""
    t = clamp_min(-abs(x), 2 * backend.min_exp_argument)
    half = backend.exp(0.5 * t)
    decay = half * half
    divisor = backend.x_over_log1p(t, decay)
    factor = where(x >= 0, x, 0.0) + where(x >= 0, decay, 1.0) / divisor
    return decay, where(x >= 0, 1.0, half), factor


def _sqrt_softplus(backend: MathBackend, x: Array) -> Array:
    _, scale, factor = _factor_softplus(backend, x)
    return scale * jnp.sqrt(factor)


def _sqrt_softplus_derivative(backend: MathBackend, x: Array) -> Array:
    decay, scale, factor = _factor_softplus(backend, x)
    return scale / ((2 + 2 * decay) * jnp.sqrt(factor))


def _sqrt_softplus_definition(backend: MathBackend, x: Array) -> Array:
    """Defines f by f′ = r f / 2, where r = σ(x) / softplus(x) satisfies r′ = r (σ(-x) - r)."""

    @jax.custom_jvp
    def log_derivative(x: Array) -> Array:
        decay, _, factor = _factor_softplus(backend, x)
        return 1 / ((1 + decay) * factor)

    root = jax.custom_jvp(lambda x: _sqrt_softplus(backend, x))
    log_derivative.defjvps(lambda dx, r, x: dx * (r * (0.5 - 0.5 * backend.tanh(0.5 * x) - r)))
    root.defjvps(lambda dx, y, x: dx * (0.5 * log_derivative(x) * y))
    return root(clamp_max(x, backend.max_finite))


def sqrt_softplus(x: ArrayLike) -> Array:
    r"""The square root of softplus: positive, and slow to grow.

    Formula:
        $$f(x) = \sqrt{\log\left(1 + e^x\right)}$$

    Derivative:
        $$f'(x) = \frac{\sigma(x)}{2 f(x)}$$

    Pros:
        - Unlike a sigmoid it has no upper bound, so large scores stay distinct.
        - Its gradient stays finite in the lower tail, where `sqrt(softplus(x))` gives NaN.

    Cons:
        - The derivative is never above 0.32, and decays on both sides.

    Use:
        For the scores of a mixture-of-experts router, or a standard deviation whose
        variance is a softplus.

    Args:
        x: The input.

    References:
        `SqrtSoftplusActivation` in Hugging Face Transformers,
        https://github.com/huggingface/transformers

    Examples:
        >>> print(jact.sqrt_softplus(jnp.array([-2.0, 0.0, 9.0])))
        [0.3563 0.8326 3.    ]
    """
    return _SQRT_SOFTPLUS(x)


_SQRT_SOFTPLUS = register_op(
    ActivationOp(
        sqrt_softplus,
        Formula(_sqrt_softplus, _sqrt_softplus_derivative, definition=_sqrt_softplus_definition),
    )
)


def _half_hypotenuse(backend: MathBackend, x: Array, b: Numeric) -> Array:
    """Returns √(x² + b) / 2, without overflow."""
    bound = 0.5 * math.sqrt(backend.max_finite)
    clamped = clamp_max(abs(x), bound)
    # The tiny constant prevents 0 / 0 when b = 0.
    return 0.5 * where(
        abs(x) > bound, abs(x), jnp.sqrt(clamped * clamped + (b + 8 / backend.max_finite))
    )


def _average_with_abs(backend: MathBackend, x: Array, half: Array) -> Array:
    """Returns (√(x² + b) + |x|) / 2. XLA adds before it halves, so a large x needs a select."""
    return where(abs(x) > 0.5 * math.sqrt(backend.max_finite), abs(x), half + 0.5 * abs(x))


def _squareplus(backend: MathBackend, x: Array, b: Numeric) -> Array:
    return positive_part(x) + 0.25 * b / _average_with_abs(
        backend, x, _half_hypotenuse(backend, x, b)
    )


def _squareplus_derivative(backend: MathBackend, x: Array, b: Numeric) -> Array:
    half = _half_hypotenuse(backend, x, b)
    if not isinstance(b, Array):
        return reflect_tail(x, 0.125 * b / (half * (half + 0.5 * abs(x))))
    # With a large b the result is nonzero where the product above overflows, so divide twice.
    return reflect_tail(x, 0.125 * b / half * (1 / _average_with_abs(backend, x, half)))


_B_DOMAIN = Interval("b", 1e-28, 1e28, extra_value=0, substitute=1e-12)


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    r"""An algebraic softplus: one branch of a hyperbola.

    Formula:
        $$f(x) = \frac{x + \sqrt{x^2 + b}}{2}$$

    Derivative:
        $$f'(x) = \frac{1}{2}\left(1 + \frac{x}{\sqrt{x^2 + b}}\right)$$

    Pros:
        - Smooth and positive, with no exponential.
        - The lower tail decays as 1/|x|, so gradients vanish more slowly than softplus's.

    Cons:
        - Outputs near zero need very negative inputs.

    Use:
        For positive outputs where softplus underflows or costs too much.

    Args:
        x: The input.
        b: The smoothness $b$, from 1e-28 to 1e28. It can also be 0, which gives ReLU.

    References:
        Barron, "Squareplus: A Softplus-Like Algebraic Rectifier" (2021),
        https://arxiv.org/abs/2112.11687

    Examples:
        >>> print(jact.squareplus(jnp.array([-1.5, 0.0, 1.5])))
        [0.5 1.  2. ]
    """
    return _SQUAREPLUS(x, b)


_SQUAREPLUS = register_op(
    ActivationOp(
        squareplus,
        Formula(_squareplus, _squareplus_derivative),
        domains=[_B_DOMAIN],
        fallback=wrap_jax_nn("squareplus", "b"),
    )
)


def _sparse_plus(backend: MathBackend, x: Array) -> Array:
    return where(x > 1, x, (0.5 * (clamp(x, -1.0, 1.0) + 1)) ** 2)


SPARSE_PLUS = Formula(
    _sparse_plus,
    lambda backend, x: (0, 0.5 * (x + 1), 1),
    lambda: (make_smooth_kink(-1.0), make_smooth_kink(1.0, "right")),
)


def sparse_plus(x: ArrayLike) -> Array:
    r"""A ReLU whose corner is rounded by a parabola, with exact zeros below -1.

    Formula:
        $$f(x) = \begin{cases} 0 & x \le -1 \\ (x + 1)^2 / 4 & -1 < x < 1 \\
        x & x \ge 1 \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 0 & x \le -1 \\ (x + 1) / 2 & -1 < x < 1 \\
        1 & x \ge 1 \end{cases}$$

    Pros:
        - Has a continuous derivative and still gives exact zeros.
        - Convex, and only a few multiplications.

    Cons:
        - Units that stay below -1 get no gradient.
        - The second derivative jumps at ±1.

    Use:
        As a sparse logistic loss, whose derivative is `sparse_sigmoid`.

    Args:
        x: The input.

    References:
        Blondel, Martins and Niculae, "Learning with Fenchel-Young Losses" (2019),
        https://arxiv.org/abs/1901.02324

    Examples:
        >>> print(jact.sparse_plus(jnp.array([-2.0, 0.0, 2.0])))
        [0.   0.25 2.  ]
    """
    return _SPARSE_PLUS(x)


_SPARSE_PLUS = register_op(
    ActivationOp(sparse_plus, SPARSE_PLUS, fallback=wrap_jax_nn("sparse_plus"))
)


def _compute_exp_and_expm1(backend: MathBackend, x: Array) -> tuple[Array, Array]:
    """Returns e^-x and e^-x - 1."""
    exponent = clamp(-x, backend.min_exp_argument, 1.0)
    return backend.exp(exponent), backend.expm1(exponent)


def _log1mexp(backend: MathBackend, x: Array) -> Array:
    decay, decay_minus_one = _compute_exp_and_expm1(backend, x)
    is_small = x < math.log(2)
    tail = backend.log1p_negative(-decay)
    return where(is_small, jnp.log(-decay_minus_one), tail)


def _log1mexp_derivative(backend: MathBackend, x: Array) -> Array:
    decay, decay_minus_one = _compute_exp_and_expm1(backend, x)
    # Taking `abs` of an increasing function gives the second derivative the correct sign at 0.
    return decay / abs(-decay_minus_one) * make_nan_factor(x >= 0, backend.dtype)


LOG1MEXP = Formula(_log1mexp, _log1mexp_derivative)


def log1mexp(x: ArrayLike) -> Array:
    r"""The log of the complement of a probability, given its negative log.

    Formula:
        $$f(x) = \log\left(1 - e^{-x}\right), \quad x \ge 0$$

    Derivative:
        $$f'(x) = \frac{1}{e^x - 1}$$

    Pros:
        - Accurate at both ends, where the formula as written loses every digit.

    Cons:
        - It is -inf at 0 and NaN below, and its derivative is unbounded near 0.

    Use:
        In survival models, and for differences of probabilities stored as logarithms.

    Args:
        x: The input, at least 0.

    References:
        Mächler, "Accurately Computing log(1 - exp(-|a|))" (2012),
        https://cran.r-project.org/web/packages/Rmpfr/vignettes/log1mexp-note.pdf

    Examples:
        >>> print(jact.log1mexp(jnp.array([1e-10, 1.0])))
        [-23.0259  -0.4587]
    """
    return _LOG1MEXP(x)


_LOG1MEXP = register_op(ActivationOp(log1mexp, LOG1MEXP, fallback=wrap_jax_nn("log1mexp")))
