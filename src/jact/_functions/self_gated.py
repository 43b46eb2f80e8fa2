"""Functions that multiply x by a smooth gate on x."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._core import checks
from .._core.activation_op import ActivationOp
from .._core.fallback import Fallback, wrap_jax_nn
from .._core.formula import Formula
from .._core.registry import register_op
from .._numerics.backend import MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp,
    clamp_max,
    clamp_min,
    multiply_no_nan,
    positive_part,
    reflect_tail,
    where,
)
from .sigmoids import SIGMOID


def _gated_tail(t: Array, n: Array, d: Array) -> Array:
    """Returns t σ(z), where n / d = e^z is at most 1."""
    return t * n / (n + d)


def _gated_tail_derivative(scaled_t: Array, n: Array, d: Array) -> Array:
    """Returns the derivative of `_gated_tail` in t, where `scaled_t` is t dz/dt."""
    return n * (n + d * (1 + scaled_t)) / (n + d) ** 2


def _silu(backend: MathBackend, x: Array, beta: Numeric) -> Array:
    # silu(x, beta) = s silu(x / s, s beta). The scale s makes beta positive and not too small.
    min_beta = backend.overflow_margin * float(jnp.finfo(backend.dtype).tiny)
    scale = where(beta < 0, -1.0, 1.0) * where(abs(beta) < min_beta, backend.overflow_margin, 1.0)
    x, scaled_beta = x * (1 / scale), beta * scale
    t = clamp_min(-abs(x), backend.min_ratio_argument / clamp_min(scaled_beta, min_beta))
    return scale * (positive_part(x) + _gated_tail(t, *backend.exp_ratio(scaled_beta * t)))


def _silu_derivative(backend: MathBackend, x: Array, beta: Numeric) -> Array:
    logit = multiply_no_nan(beta, x)
    tail = clamp_min(-abs(logit), backend.min_ratio_argument)
    return reflect_tail(
        logit, _gated_tail_derivative(tail, *backend.higher_precision.exp_ratio(tail))
    )


def _silu_beta_derivative(backend: MathBackend, x: Array, beta: Numeric) -> tuple[Array]:
    x = clamp(x, -backend.max_finite, backend.max_finite)
    return (x * SIGMOID.derivative(backend, beta * x) * x,)


def _silu_definition(backend: MathBackend, x: Array, beta: Numeric) -> Array:
    # x σ(βx) is also x - x σ(-βx). For each sign of βx, this returns the nonlinear term.
    sign = where(multiply_no_nan(beta, x) >= 0, -1.0, 1.0)
    t = sign * clamp(x, -backend.max_finite, backend.max_finite)
    return t * backend.small_logistic(clamp_min(beta * t, backend.min_ratio_argument))


SILU = Formula(
    _silu,
    _silu_derivative,
    definition=_silu_definition,
    parameter_derivatives=_silu_beta_derivative,
)


def _plain_silu(x: Array, beta: Numeric = None) -> Array:
    return jax.nn.silu(x) if beta is None else x * jax.nn.sigmoid(beta * x)


def silu(x: ArrayLike, *, beta: ArrayLike = 1.0) -> Array:
    r"""The sigmoid linear unit, also called Swish.

    Formula:
        $$f(x) = x\,\sigma(\beta x)$$

    Derivative:
        $$f'(x) = \sigma(\beta x)\,\bigl(1 + \beta x\,\sigma(-\beta x)\bigr)$$

    Pros:
        - Smooth, with a gradient for moderately negative inputs.
        - Often a little more accurate than ReLU in deep networks.

    Cons:
        - Not monotonic: its minimum is -0.278 at x = -1.278.
        - Gives no exact zeros, and the backward pass needs x, where ReLU's needs only its sign.

    Use:
        For hidden layers of convolutional and diffusion models, and as the gate of `swiglu`.

    Args:
        x: The input.
        beta: The sharpness $\beta$. Zero gives x / 2, and large values approach ReLU.

    References:
        Ramachandran, Zoph and Le, "Searching for Activation Functions" (2017),
        https://arxiv.org/abs/1710.05941

    Examples:
        >>> print(jact.silu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.2384  0.      1.7616]
    """
    return _SILU(x, beta)


_SILU = register_op(
    ActivationOp(silu, SILU, fallback=Fallback(_plain_silu, ("beta",), accepts_complex=True))
)


# The tanh form is x σ(x (_LINEAR + _CUBIC x²)).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _compute_gelu_logit(backend: MathBackend, x: Array) -> tuple[Array, Array]:
    """Returns t = -|x|, clamped where the gate underflows, and the gate's base-2 logit at t."""
    # The t at which the logit is `min_ratio_argument`, by Cardano's hyperbolic formula.
    radius = math.sqrt(_LINEAR / (3 * _CUBIC))
    angle = math.asinh(1.5 * backend.min_ratio_argument / (_LINEAR * radius))
    limit = 2 * radius * math.sinh(angle / 3)
    t = clamp_min(-abs(x), limit)
    return t, t * (_LINEAR / math.log(2) + _CUBIC / math.log(2) * (t * t))


def _gelu_tanh(backend: MathBackend, x: Array) -> Array:
    t, logit_base2 = _compute_gelu_logit(backend, x)
    return positive_part(x) + _gated_tail(t, *backend.exp2_ratio(logit_base2))


def _gelu_tanh_derivative(backend: MathBackend, x: Array) -> Array:
    t, logit_base2 = _compute_gelu_logit(backend, x)
    scaled_t = t * (_LINEAR + 3 * _CUBIC * (t * t))
    return reflect_tail(
        x, _gated_tail_derivative(scaled_t, *backend.higher_precision.exp2_ratio(logit_base2))
    )


def _gelu_tanh_definition(backend: MathBackend, x: Array) -> Array:
    x = clamp(x, backend.min_exp_argument, -backend.min_exp_argument)
    return x * (0.5 + 0.5 * backend.tanh(x * (_LINEAR / 2 + _CUBIC / 2 * (x * x))))


def _gelu_exact(backend: MathBackend, x: Array) -> Array:
    magnitude = backend.clamp_gaussian_argument(x)
    return positive_part(x) - backend.gaussian(magnitude) * (magnitude * backend.mills(magnitude))


GELU_TANH = Formula(_gelu_tanh, _gelu_tanh_derivative, definition=_gelu_tanh_definition)
GELU_EXACT = Formula(
    _gelu_exact,
    lambda backend, x: reflect_tail(
        x, backend.gelu_derivative_tail(backend.clamp_gaussian_argument(x))
    ),
)


def is_tanh_form(function: str, approximate: object) -> bool:
    hint = 'For PyTorch\'s "none" pass approximate=False, and for "tanh" approximate=True.'
    return checks.check_bool(function, "approximate", approximate, hint)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    r"""The Gaussian error linear unit: x times the standard normal distribution function of x.

    Formula:
        $$f(x) = \begin{cases} x\,\Phi(x) & \text{exact} \\
        x\,\sigma(2u) & \text{tanh form} \end{cases}$$

        $$u = \sqrt{2 / \pi}\,\left(x + 0.044715\,x^3\right)$$

    Derivative:
        $$f'(x) = \begin{cases} \Phi(x) + x\,\varphi(x) & \text{exact} \\
        \sigma(2u)\,\bigl(1 + 2x\,u'\,\sigma(-2u)\bigr) & \text{tanh form} \end{cases}$$

    Pros:
        - Smooth, and closer to ReLU in the tails than SiLU is.
        - The choice of BERT, GPT-2 and vision transformers, so it is well tested at scale.

    Cons:
        - The two forms differ by up to 4.7e-4, and frameworks disagree on the default.
        - The derivative's magnitude is under 0.01 for x < -3.1, so units can still die.

    Use:
        For the feed-forward blocks of transformers. Match the form to the checkpoint.

    Args:
        x: The input.
        approximate: True for the tanh form, as in `jax.nn`. False for the exact form,
            which is PyTorch's default.

    References:
        Hendrycks and Gimpel, "Gaussian Error Linear Units (GELUs)" (2016),
        https://arxiv.org/abs/1606.08415

    Examples:
        >>> print(jact.gelu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.0454  0.      1.9546]
        >>> print(jact.gelu(jnp.array([-2.0, 0.0, 2.0]), approximate=False))
        [-0.0455  0.      1.9545]
    """
    if approximate is True or is_tanh_form("gelu", approximate):
        return _GELU_TANH(x)
    return _GELU_EXACT(x)


_GELU_TANH = register_op(
    ActivationOp(gelu, GELU_TANH, fallback=wrap_jax_nn("gelu", accepts_complex=True))
)
_GELU_EXACT = ActivationOp(
    gelu, GELU_EXACT, fallback=Fallback(lambda x: jax.nn.gelu(x, approximate=False))
)


def quick_gelu(x: ArrayLike) -> Array:
    r"""The sigmoid form of GELU.

    Formula:
        $$f(x) = x\,\sigma(1.702\,x)$$

    Derivative:
        $$f'(x) = \sigma(z)\,\bigl(1 + z\,\sigma(-z)\bigr), \quad z = 1.702\,x$$

    Pros:
        - The cheapest of GELU's three forms.

    Cons:
        - Differs from exact GELU by up to 0.02, enough to change a model's outputs.

    Use:
        To run checkpoints trained with it, such as OpenAI's CLIP.

    Args:
        x: The input.

    References:
        Hendrycks and Gimpel, "Gaussian Error Linear Units (GELUs)" (2016),
        https://arxiv.org/abs/1606.08415

    Examples:
        >>> print(jact.quick_gelu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.0643  0.      1.9357]
    """
    return _QUICK_GELU(x)


_QUICK_GELU = register_op(ActivationOp(quick_gelu, SILU.bind(1.702)))


def _mish(backend: MathBackend, x: Array) -> Array:
    t = clamp(x, backend.min_ratio_argument, backend.saturation)
    n, d = backend.exp_ratio(t)
    # tanh(softplus) as a small correction to the logistic function, which rounds less.
    return where(x > backend.saturation, x, t * n / (d + n * (1 - d / (n + 2 * d))))


def _mish_derivative(backend: MathBackend, x: Array) -> Array:
    # A rational function of e^-|x| gives f'(x) for x < 0, and f'(x) - 1 otherwise.
    a = clamp_max(abs(x), -backend.min_ratio_argument)
    n, d = backend.higher_precision.scaled_exp(-a), backend.exp_scale
    e = n * (1 / d)
    negative_numerator = (4 - 4 * a) + e * ((6 - 4 * a) + e * (4 + e))
    positive_numerator = e * ((4 * a - 2) + e * ((4 * a - 4) - 4 * e))
    sqrt_denominator = where(x >= 0, 1 + e * (2 + 2 * e), 2 + e * (2 + e))
    return where(x >= 0, 1.0, 0.0) + n * where(x >= 0, positive_numerator, negative_numerator) / (
        d * sqrt_denominator**2
    )


def _mish_definition(backend: MathBackend, x: Array) -> Array:
    x = clamp(x, backend.min_exp_argument, -backend.min_exp_argument)
    return x * backend.tanh(positive_part(x) + backend.log1p_exp_neg_abs(x))


def mish(x: ArrayLike) -> Array:
    r"""A self-gated unit like SiLU, with tanh of softplus as the gate.

    Formula:
        $$f(x) = x \tanh(s), \quad s = \log\left(1 + e^x\right)$$

    Derivative:
        $$f'(x) = \tanh(s) + x\,\sigma(x)\,\left(1 - \tanh^2(s)\right)$$

    Pros:
        - Smooth, and approaches the identity faster than SiLU for positive x.
        - Keeps a gradient for moderately negative inputs.

    Cons:
        - Not monotonic: its minimum is -0.309 at x = -1.192.
        - Costs more than SiLU, for gains that are small and depend on the task.

    Use:
        For detectors in the YOLOv4 line, and the networks of some diffusion policies.

    Args:
        x: The input.

    References:
        Misra, "Mish: A Self Regularized Non-Monotonic Activation Function" (2019),
        https://arxiv.org/abs/1908.08681

    Examples:
        >>> print(jact.mish(jnp.array([-2.0, 0.0, 2.0])))
        [-0.2525  0.      1.944 ]
    """
    return _MISH(x)


_MISH = register_op(
    ActivationOp(
        mish,
        Formula(_mish, _mish_derivative, definition=_mish_definition),
        fallback=wrap_jax_nn("mish"),
    )
)


def _lisht_derivative(backend: MathBackend, x: Array) -> Array:
    bound = -backend.min_exp_argument
    return backend.tanh(x) + clamp(x, -bound, bound) * backend.tanh_derivative(x)


LISHT = Formula(lambda backend, x: x * backend.tanh(x), _lisht_derivative)


def lisht(x: ArrayLike) -> Array:
    r"""The linearly scaled hyperbolic tangent, a smooth absolute value.

    Formula:
        $$f(x) = x \tanh(x)$$

    Derivative:
        $$f'(x) = \tanh(x) + x\,\left(1 - \tanh^2(x)\right)$$

    Pros:
        - Saturates on neither side.
        - Smooth, where the absolute value has a kink.

    Cons:
        - Even, so it discards the sign of its input.
        - The derivative is 0 at 0, so small signals fade with depth.

    Use:
        Where a feature's magnitude matters and its sign does not.

    Args:
        x: The input.

    References:
        Roy et al., "LiSHT: Non-Parametric Linearly Scaled Hyperbolic Tangent Activation
        Function for Neural Networks" (2019), https://arxiv.org/abs/1901.05894

    Examples:
        >>> print(jact.lisht(jnp.array([-2.0, 0.0, 2.0])))
        [1.9281 0.     1.9281]
    """
    return _LISHT(x)


_LISHT = register_op(ActivationOp(lisht, LISHT))
