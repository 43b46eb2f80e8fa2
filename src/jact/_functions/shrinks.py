"""Functions that suppress small inputs: thresholds and shrinks."""

import jax
from jax import Array
from jax.typing import ArrayLike

from .._core.activation_op import ActivationOp
from .._core.checks import KinkGrad
from .._core.domains import Interval
from .._core.fallback import Fallback
from .._core.formula import Formula
from .._core.kinks import Kink
from .._core.registry import register_op
from .._numerics.backend import MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp,
    where,
)

_THRESHOLD_FORMULA = Formula(
    lambda backend, x, threshold, value=0.0: where(x <= threshold, value, x),
    lambda backend, x, *_: (0, 1),
    lambda threshold, *_: [Kink(threshold)],
    linear=True,
)


def threshold(
    x: ArrayLike, threshold: ArrayLike, value: ArrayLike, *, kink_grad: KinkGrad = None
) -> Array:
    r"""Replaces every input at or below a threshold with a constant.

    Formula:
        $$f(x) = \begin{cases} x & x > t \\ v & x \le t \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & x > t \\ 0 & x < t \end{cases}$$

    Kinks:
        At the threshold the gradient is 0, as in PyTorch. It ignores the jump in value.

    Pros:
        - Covers ReLU, a shifted ReLU and a floor with one function.

    Cons:
        - Discontinuous unless the value equals the threshold.
        - The threshold's own gradient is 0, so it cannot be learned.

    Use:
        To port a model that uses PyTorch's or Keras's `threshold`.

    Args:
        x: The input.
        threshold: The threshold $t$.
        value: The replacement $v$.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        `torch.nn.Threshold`, https://pytorch.org/docs/stable/generated/torch.nn.Threshold.html

    Examples:
        >>> print(jact.threshold(jnp.array([0.0, 1.0, 2.0]), 1.0, -0.5))
        [-0.5 -0.5  2. ]
    """
    return _THRESHOLD(x, threshold, value, kink_grad=kink_grad)


_THRESHOLD = register_op(ActivationOp(threshold, _THRESHOLD_FORMULA))


def _plain_thresholded_relu(x: Array, theta: Numeric = 1.0) -> Array:
    # During a conversion, jax2onnx adds `thresholded_relu` to `jax.nn` as an ONNX operator.
    if isinstance(theta, int | float) and (operator := getattr(jax.nn, "thresholded_relu", None)):
        return operator(x, theta)
    return where(x <= theta, 0.0, x)


def thresholded_relu(x: ArrayLike, theta: ArrayLike = 1.0, *, kink_grad: KinkGrad = None) -> Array:
    r"""A ReLU that stays at zero up to theta, then jumps to x. Also called JumpReLU.

    Formula:
        $$f(x) = \begin{cases} x & x > \theta \\ 0 & x \le \theta \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & x > \theta \\ 0 & x < \theta \end{cases}$$

    Kinks:
        At theta the gradient is 0, the left derivative. It ignores the jump in value.

    Pros:
        - Sparser than ReLU, without shrinking the values that pass.

    Cons:
        - Discontinuous, and units die more easily than with ReLU.
        - Learning theta needs a surrogate gradient.

    Use:
        For the codes of sparse autoencoders.

    Args:
        x: The input.
        theta: The threshold $\theta$.
        kink_grad: The gradient at the kink: "left", "right", "mean" or a number.

    References:
        Konda, Memisevic and Krueger, "Zero-bias autoencoders and the benefits of
        co-adapting features" (2014), https://arxiv.org/abs/1402.3337

    Examples:
        >>> print(jact.thresholded_relu(jnp.array([0.5, 1.0, 2.0])))
        [0. 0. 2.]
    """
    return _THRESHOLDED_RELU(x, theta, kink_grad=kink_grad)


_THRESHOLDED_RELU = register_op(
    ActivationOp(
        thresholded_relu, _THRESHOLD_FORMULA, fallback=Fallback(_plain_thresholded_relu, ("theta",))
    )
)


def _make_shrink_formula(outside: Numeric) -> Formula:
    """Returns a formula that is 0 for |x| <= threshold, and `outside(x, threshold)` elsewhere."""
    return Formula(
        lambda backend, x, threshold: where(abs(x) <= threshold, 0.0, outside(x, threshold)),
        lambda backend, x, threshold: (1, 0, 1),
        lambda threshold: (Kink(-threshold, "right"), Kink(threshold, "left")),
        linear=True,
    )


def hard_shrink(x: ArrayLike, threshold: ArrayLike = 0.5, *, kink_grad: KinkGrad = None) -> Array:
    r"""Zeroes small inputs and leaves the rest unchanged.

    Formula:
        $$f(x) = \begin{cases} x & |x| > \lambda \\ 0 & |x| \le \lambda \end{cases}$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & |x| > \lambda \\ 0 & |x| < \lambda \end{cases}$$

    Kinks:
        At both thresholds the gradient is 0, as in PyTorch. It ignores the jumps in value.

    Pros:
        - Sparse, and the nonzero outputs are unbiased.

    Cons:
        - Discontinuous, so a small change of input can switch a feature on or off.
        - No gradient near 0, where freshly initialised units tend to be.

    Use:
        For denoising and iterative hard thresholding.

    Args:
        x: The input.
        threshold: The half-width $\lambda$ of the zeroed band, at least 0.
        kink_grad: The gradient at each kink: "left", "right", "mean" or a number.

    References:
        Donoho and Johnstone, "Ideal spatial adaptation by wavelet shrinkage" (1994),
        https://doi.org/10.1093/biomet/81.3.425

    Examples:
        >>> print(jact.hard_shrink(jnp.array([-2.0, 0.25, 2.0])))
        [-2.  0.  2.]
    """
    return _HARD_SHRINK(x, threshold, kink_grad=kink_grad)


_HARD_SHRINK = register_op(
    ActivationOp(
        hard_shrink,
        _make_shrink_formula(lambda x, threshold: x),
        domains=[Interval("threshold", 0)],
    )
)


def soft_shrink(x: ArrayLike, threshold: ArrayLike = 0.5, *, kink_grad: KinkGrad = None) -> Array:
    r"""Moves every input towards zero by a fixed amount, stopping at zero.

    Formula:
        $$f(x) = \operatorname{sign}(x) \max(|x| - \lambda, 0)$$

    Derivative:
        $$f'(x) = \begin{cases} 1 & |x| > \lambda \\ 0 & |x| < \lambda \end{cases}$$

    Kinks:
        At both thresholds the gradient is 0, as in PyTorch.

    Pros:
        - The proximal operator of the L1 norm: continuous and sparse.
        - The threshold has a gradient, so it can be learned.

    Cons:
        - Biases every nonzero output towards zero.

    Use:
        For sparse coding and unrolled solvers such as LISTA.

    Args:
        x: The input.
        threshold: The amount $\lambda$, at least 0.
        kink_grad: The gradient at each kink: "left", "right", "mean" or a number.

    References:
        Donoho and Johnstone, "Ideal spatial adaptation by wavelet shrinkage" (1994),
        https://doi.org/10.1093/biomet/81.3.425

    Examples:
        >>> print(jact.soft_shrink(jnp.array([-2.0, 0.25, 2.0])))
        [-1.5  0.   1.5]
    """
    return _SOFT_SHRINK(x, threshold, kink_grad=kink_grad)


_SOFT_SHRINK = register_op(
    ActivationOp(
        soft_shrink,
        _make_shrink_formula(lambda x, threshold: x - where(x < 0, -threshold, threshold)),
        domains=[Interval("threshold", 0)],
    )
)


def _tanh_shrink(backend: MathBackend, x: Array) -> Array:
    return where(abs(x) <= 2, backend.x_minus_tanh(clamp(x, -2.0, 2.0)), x - backend.tanh(x))


def _tanh_shrink_derivative(backend: MathBackend, x: Array) -> Array:
    clamped = clamp(x, -1.0, 1.0)
    near_zero = (clamped - backend.x_minus_tanh(clamped)) ** 2
    return where(abs(x) <= 1, near_zero, 1 - backend.tanh_derivative(x))


def tanh_shrink(x: ArrayLike) -> Array:
    r"""A smooth shrink: x minus its hyperbolic tangent.

    Formula:
        $$f(x) = x - \tanh(x)$$

    Derivative:
        $$f'(x) = \tanh^2(x)$$

    Pros:
        - Smooth and odd, and saturates on neither side.
        - Accurate near 0, where `x - tanh(x)` loses its digits to cancellation.

    Cons:
        - Cubic near 0, so small signals and their gradients nearly vanish.
        - Gives no exact zeros.

    Use:
        In place of `soft_shrink` where a smooth function is needed.

    Args:
        x: The input.

    References:
        `torch.nn.Tanhshrink`, https://pytorch.org/docs/stable/generated/torch.nn.Tanhshrink.html

    Examples:
        >>> print(f"{jact.tanh_shrink(1e-4):.3e}")
        3.333e-13
    """
    return _TANH_SHRINK(x)


_TANH_SHRINK = register_op(
    ActivationOp(tanh_shrink, Formula(_tanh_shrink, _tanh_shrink_derivative))
)
