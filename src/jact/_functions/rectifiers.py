"""ReLU and the functions built from its two pieces."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _modes
from .._core import checks
from .._core.activation_op import ActivationOp
from .._core.checks import KinkGrad
from .._core.domains import Ordering
from .._core.fallback import wrap_jax_nn
from .._core.formula import IDENTITY, Formula
from .._core.kinks import Kink, make_smooth_kink
from .._core.registry import register_op
from .._numerics import dtypes
from .._numerics.backend import MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp_finite_if,
    multiply_no_nan,
    positive_part,
    where,
)


def identity(x: ArrayLike) -> Array:
    r"""No activation: the input, unchanged.

    Formula:
        $$f(x) = x$$

    Derivative:
        $$f'(x) = 1$$

    Pros:
        - Free, and leaves gradients as they are.

    Cons:
        - Layers joined by it collapse into one linear map.

    Use:
        For regression outputs and logits, or where an API needs some activation.

    Args:
        x: The input. An integer dtype is preserved.

    References:
        He et al., "Identity Mappings in Deep Residual Networks" (2016),
        https://arxiv.org/abs/1603.05027

    Examples:
        >>> print(jact.identity(jnp.array([-2.0, 0.0, 2.0])))
        [-2.  0.  2.]
    """
    return x if isinstance(x, Array) and dtypes.is_key(x) else _IDENTITY(x)


_IDENTITY = register_op(
    ActivationOp(
        identity,
        IDENTITY,
        preserves_integers=True,
        fallback=wrap_jax_nn("identity", accepts_complex=True),
    )
)


def _relu(backend: MathBackend, x: Array) -> Array:
    if _modes.should_inline():
        # Mosaic GPU does not support `stop_gradient`, and `jet` does not support this `maximum`.
        return where(x <= 0, 0, x)
    # XLA fuses `maximum` into a matmul. It removes the select, which sets the gradient at 0.
    return jnp.maximum(where(x > 0, x, lax.stop_gradient(x)), 0)


RELU = Formula(
    _relu, lambda backend, x: (0, 1), lambda: [Kink(0.0)], linear=True, selects_only=True
)


def relu(x: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    r"""The rectified linear unit, which zeroes negative inputs.

    Formula:
        $$f(x) = \max(x, 0)$$

    Derivative:
        $$f'(x) = \begin{cases} 0 & x < 0 \\ 1 & x > 0 \end{cases}$$

    Kinks:
        At 0 the gradient is 0, the left derivative. Pass `kink_grad=1.0` for the other
        textbook choice.

    Pros:
        - The cheapest nonlinearity, with one byte per element stored for the backward pass.
        - Never saturates above 0, and gives exact zeros below.

    Cons:
        - A unit that is negative on every input gets no gradient and stays dead.
        - Outputs are not centred on zero, and the second derivative is 0 everywhere.

    Use:
        As the first choice for hidden layers of MLPs and convolutional networks.

    Args:
        x: The input. An integer dtype is preserved.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        Nair and Hinton, "Rectified Linear Units Improve Restricted Boltzmann Machines"
        (ICML 2010).

    Examples:
        >>> print(jact.relu(jnp.array([-2.0, 0.0, 2.0])))
        [0. 0. 2.]
        >>> print(jax.grad(jact.relu)(0.0, kink_grad="mean"))
        0.5
    """
    return _RELU(x, kink_grad=kink_grad)


_RELU = register_op(ActivationOp(relu, RELU, preserves_integers=True, fallback=wrap_jax_nn("relu")))


LEAKY_RELU = Formula(
    lambda backend, x, slope: where(x >= 0, x, multiply_no_nan(slope, x)),
    lambda backend, x, slope: (slope, 1),
    lambda slope: [Kink(0.0, "right")],
    linear=True,
)


def leaky_relu(
    x: ArrayLike, negative_slope: ArrayLike = 1e-2, *, kink_grad: KinkGrad = None
) -> Array:
    r"""A ReLU with a small slope below zero. With a learned slope it is PReLU.

    Formula:
        $$f(x) = \begin{cases} x & x \ge 0 \\ a x & x < 0 \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & x > 0 \\ a & x < 0 \end{cases}$$

    Kinks:
        At 0 the gradient is 1, the right derivative, as in `jax.nn`. PyTorch takes the left.

    Pros:
        - Every input gets a gradient, so an inactive unit can recover.
        - Invertible, and nearly as cheap as ReLU.

    Cons:
        - Gives no exact zeros.
        - Frameworks disagree on the default slope: 0.01, 0.2 or 0.3.

    Use:
        For GAN discriminators, and wherever ReLU units die.

    Args:
        x: The input.
        negative_slope: The slope $a$ below 0.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        Maas, Hannun and Ng, "Rectifier Nonlinearities Improve Neural Network Acoustic
        Models" (ICML workshop, 2013).

    Examples:
        >>> print(jact.leaky_relu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.02  0.    2.  ]
    """
    return _LEAKY_RELU(x, negative_slope, kink_grad=kink_grad)


_LEAKY_RELU = register_op(
    ActivationOp(leaky_relu, LEAKY_RELU, fallback=wrap_jax_nn("leaky_relu", "negative_slope"))
)


def _draw_negative_slope(
    backend: MathBackend, x: Array, lower: Numeric, upper: Numeric, key: Array | None = None
) -> Numeric:
    # The backward pass draws the slopes again from the key rather than storing them.
    if key is None:
        return lower + 0.5 * (upper - lower)
    sharding = jax.typeof(x).sharding
    out_sharding = sharding if any(sharding.spec) else None
    fraction = jax.random.uniform(key, x.shape, backend.dtype, out_sharding=out_sharding)
    return lower + fraction * (upper - lower)


_RRELU_FORMULA = Formula(
    lambda backend, x, *parameters: where(
        x > 0, x, multiply_no_nan(_draw_negative_slope(backend, x, *parameters), x)
    ),
    lambda backend, x, *parameters: (_draw_negative_slope(backend, x, *parameters), 1),
    lambda *_: [Kink(0.0)],
    linear=True,
)
_BOUNDS = [Ordering("lower", "upper")]


def rrelu(
    x: ArrayLike,
    key: ArrayLike | None = None,
    lower: ArrayLike = 1 / 8,
    upper: ArrayLike = 1 / 3,
    *,
    kink_grad: KinkGrad = None,
) -> Array:
    r"""A leaky ReLU whose slope is drawn at random for each element during training.

    Formula:
        $$f(x) = \begin{cases} x & x > 0 \\ a x & x \le 0 \end{cases}
        \quad a \sim \mathcal{U}(l, u)$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & x > 0 \\ a & x < 0 \end{cases}$$

    Kinks:
        At 0 the gradient is the element's slope a, as in PyTorch.

    Pros:
        - The noise regularises, which helps on small data sets.

    Cons:
        - Needs a key, and drawing numbers costs far more than the function itself.
        - Behaves differently in training and in evaluation.

    Use:
        For small convolutional networks that overfit.

    Args:
        x: The input.
        key: A random key. Without one the slope is the mean of the bounds, for evaluation.
        lower: The minimum slope $l$.
        upper: The maximum slope $u$.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        Xu et al., "Empirical Evaluation of Rectified Activations in Convolutional Network"
        (2015), https://arxiv.org/abs/1505.00853

    Examples:
        >>> print(jact.rrelu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.4583  0.      2.    ]
    """
    if key is None:
        return _RRELU_MEAN(x, lower, upper, kink_grad=kink_grad)
    return _RRELU_RANDOM(
        x, lower, upper, checks.check_random_key("rrelu", key), kink_grad=kink_grad
    )


_RRELU_MEAN = register_op(
    ActivationOp(rrelu, _RRELU_FORMULA, domains=_BOUNDS, parameters=("lower", "upper"))
)
_RRELU_RANDOM = ActivationOp(
    rrelu, _RRELU_FORMULA, domains=_BOUNDS, parameters=("lower", "upper", "key")
)


def _star_relu(
    backend: MathBackend, x: Array, scale: Numeric, bias: Numeric | None = None
) -> Array:
    x_positive = clamp_finite_if(scale == 0, positive_part(x))
    square = scale * x_positive * x_positive
    return square if bias is None else square + bias


_SQUARED = Formula(
    _star_relu,
    lambda backend, x, scale, *_: (0, multiply_no_nan(2 * scale, x)),
    lambda *_: [make_smooth_kink(0.0)],
)


def relu2(x: ArrayLike) -> Array:
    r"""The square of ReLU.

    Formula:
        $$f(x) = \max(x, 0)^2$$

    Derivative:
        $$f'(x) = 2 \max(x, 0)$$

    Pros:
        - Has a continuous derivative and exact zeros, at almost the cost of ReLU.
        - Rivals gated units in language models, with one matrix fewer.

    Cons:
        - Squares outliers, and overflows float16 from x = 256.
        - Units can die, as with ReLU.

    Use:
        For transformer feed-forward blocks, especially where sparse activations save computation.

    Args:
        x: The input.

    References:
        So et al., "Primer: Searching for Efficient Transformers for Language Modeling"
        (2021), https://arxiv.org/abs/2109.08668

    Examples:
        >>> print(jact.relu2(jnp.array([-2.0, 0.0, 2.0])))
        [0. 0. 4.]
    """
    return _RELU2(x)


_RELU2 = register_op(ActivationOp(relu2, _SQUARED.bind(1.0)))


def star_relu(x: ArrayLike, scale: ArrayLike = 0.8944, bias: ArrayLike = -0.4472) -> Array:
    r"""Squared ReLU, scaled and shifted to mean 0 and variance 1 on normal input.

    Formula:
        $$f(x) = s \max(x, 0)^2 + b$$

    Derivative:
        $$f'(x) = 2 s \max(x, 0)$$

    Pros:
        - Corrects the shift in distribution that squared ReLU causes.
        - Four operations and no exponential.

    Cons:
        - The bias removes the exact zeros, and units can still die where x < 0.

    Use:
        In MetaFormer models, with the scale and the bias learned.

    Args:
        x: The input.
        scale: The scale $s$.
        bias: The shift $b$.

    References:
        Yu et al., "MetaFormer Baselines for Vision" (2022), https://arxiv.org/abs/2210.13452

    Examples:
        >>> print(jact.star_relu(jnp.array([-2.0, 0.0, 2.0])))
        [-0.4472 -0.4472  3.1304]
    """
    return _STAR_RELU(x, scale, bias)


_STAR_RELU = register_op(ActivationOp(star_relu, _SQUARED))
