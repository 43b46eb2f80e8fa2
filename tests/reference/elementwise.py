"""The value and derivative of each elementwise function, written without the library.

Each takes a namespace `xp`, FLOAT64 (NumPy and SciPy) or EXACT (mpmath on object arrays),
and returns `(value, derivative)`. At a kink the derivative is the contract's default.
"""

from types import SimpleNamespace

import mpmath
import numpy as np
import scipy.special
from numpy import where

mp = mpmath.mp.clone()
mp.dps = 80

_SHARED = ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "cosh", "sin", "cos")
FLOAT64 = SimpleNamespace(
    **{name: getattr(np, name) for name in _SHARED},
    erfc=scipy.special.erfc,
    pi=np.pi,
    number=float,
    array=lambda x: np.asarray(x, np.float64),
)
EXACT = SimpleNamespace(
    **{name: np.frompyfunc(getattr(mp, name), 1, 1) for name in _SHARED},
    # mpmath's erfc fails for huge x. Beyond ±1000, clamping does not change a float result.
    erfc=np.frompyfunc(lambda x: mp.erfc(max(min(x, 1000), -1000)), 1, 1),
    pi=+mp.pi,
    number=lambda text: mp.mpf(str(text)),
    array=np.frompyfunc(mp.mpf, 1, 1),
)


def _logistic(xp, x):
    return 1 / (1 + xp.exp(-x))


def _normal(xp, x):
    return xp.erfc(-x / xp.sqrt(2)) / 2, xp.exp(-x * x / 2) / xp.sqrt(2 * xp.pi)


def sigmoid(xp, x):
    return _logistic(xp, x), _logistic(xp, x) * _logistic(xp, -x)


def tanh(xp, x):
    return xp.tanh(x), 1 / xp.cosh(x) ** 2


def soft_sign(xp, x):
    return x / (1 + abs(x)), 1 / (1 + abs(x)) ** 2


def soft_cap(xp, x, cap):
    value, derivative = tanh(xp, x / cap)
    return cap * value, derivative


def laplace(xp, x, mu=0.707107, sigma=0.282095):
    cdf, density = _normal(xp, (x - mu) / sigma)
    return cdf, density / sigma


def softplus(xp, x, beta=1.0):
    return where(x > 0, x, 0) + xp.log1p(xp.exp(-abs(beta * x))) / beta, _logistic(xp, beta * x)


def log_sigmoid(xp, x):
    value, derivative = softplus(xp, -x)
    return -value, derivative


def sqrt_softplus(xp, x):
    value, derivative = softplus(xp, x)
    root = xp.sqrt(value)
    return root, derivative / (2 * where(root == 0, 1, root))


def squareplus(xp, x, b=4):
    root = xp.sqrt(x * x + b)
    value = where(x > 0, (x + root) / 2, b / (2 * (root + abs(x))))
    return value, value / root


def sparse_plus(xp, x):
    return (
        where(x <= -1, 0, where(x >= 1, x, (x + 1) ** 2 / 4)),
        where(x <= -1, 0, where(x >= 1, 1, (x + 1) / 2)),
    )


def log1mexp(xp, x):
    value = where(x < 1, xp.log(-xp.expm1(-x)), xp.log1p(-xp.exp(-x)))
    return value, where(x == 0, np.inf, 1 / xp.expm1(where(x == 0, 1, x)))


def _self_gated(xp, x, logit, rate):
    gate, gate_derivative = sigmoid(xp, logit)
    return x * gate, gate + x * rate * gate_derivative


def silu(xp, x, beta=1.0):
    return _self_gated(xp, x, beta * x, beta)


def quick_gelu(xp, x):
    return silu(xp, x, xp.number("1.702"))


def gelu(xp, x, approximate=True):
    if not approximate:
        cdf, density = _normal(xp, x)
        return x * cdf, cdf + x * density
    # (1 + tanh u) / 2 = sigmoid(2u), which does not cancel in the negative tail.
    scale, cubic = 2 * xp.sqrt(2 / xp.pi), xp.number("0.044715")
    return _self_gated(xp, x, (x + x**3 * cubic) * scale, (1 + x**2 * 3 * cubic) * scale)


def mish(xp, x):
    inner, inner_derivative = softplus(xp, x)
    gate, gate_derivative = tanh(xp, inner)
    return x * gate, gate + x * gate_derivative * inner_derivative


def lisht(xp, x):
    gate, gate_derivative = tanh(xp, x)
    return x * gate, gate + x * gate_derivative


def elu(xp, x, alpha=1.0):
    return where(x > 0, x, xp.expm1(x) * alpha), where(x > 0, 1, xp.exp(x) * alpha)


def celu(xp, x, alpha=1.0):
    return where(x > 0, x, alpha * xp.expm1(x / alpha)), where(x > 0, 1, xp.exp(x / alpha))


def selu(xp, x):
    scale = xp.number("1.0507009873554804934193349852946")
    value, derivative = elu(xp, x, xp.number("1.6732632423543772848170429916717"))
    return value * scale, derivative * scale


def xielu(xp, x, alpha_p=0.8, alpha_n=0.8, beta=0.5):
    # The difference cancels near 0, where five terms of its series are exact to float64.
    series = x * x * (1 + x * (1 + x * (1 + x * (1 + x / 6) / 5) / 4) / 3) / 2
    excess = where(abs(x) < 1e-3, series, xp.expm1(x) - x)
    return (
        beta * x + where(x > 0, alpha_p * x * x, alpha_n * excess),
        beta + where(x > 0, 2 * alpha_p * x, alpha_n * xp.expm1(x)),
    )


def exponential(xp, x):
    return xp.exp(x), xp.exp(x)


def identity(xp, x):
    return x, 0 * x + 1


def threshold(xp, x, threshold, value):
    return where(x > threshold, x, value), where(x > threshold, 1, 0)


def thresholded_relu(xp, x, theta=1.0):
    return threshold(xp, x, theta, 0)


def relu(xp, x):
    return threshold(xp, x, 0, 0)


def leaky_relu(xp, x, negative_slope=0.01):
    derivative = where(x >= 0, 1, negative_slope)
    return derivative * x, derivative


def rrelu(xp, x, lower=1 / 8, upper=1 / 3):
    derivative = where(x > 0, 1, (lower + upper) / 2)
    return derivative * x, derivative


def star_relu(xp, x, scale=0.8944, bias=-0.4472):
    return where(x > 0, scale * x * x, 0) + bias, where(x > 0, 2 * scale * x, 0)


def relu2(xp, x):
    return star_relu(xp, x, 1, 0)


def hard_shrink(xp, x, threshold=0.5):
    return where(abs(x) > threshold, x, 0), where(abs(x) > threshold, 1, 0)


def soft_shrink(xp, x, threshold=0.5):
    value = where(x > threshold, x - threshold, where(x < -threshold, x + threshold, 0))
    return value, where(abs(x) > threshold, 1, 0)


def tanh_shrink(xp, x):
    series = x**3 * (1 / xp.number(3)) * (1 - x**2 * 2 / 5 + x**4 * 17 / 105)
    return where(abs(x) < 1e-3, series, x - xp.tanh(x)), xp.tanh(x) ** 2


def hard_tanh(xp, x, low=-1.0, high=1.0):
    return where(x < low, low, where(x > high, high, x)), where((x < low) | (x > high), 0, 1)


def relu6(xp, x):
    return hard_tanh(xp, x, 0, 6)[0], where((x > 0) & (x < 6), 1, 0)


def hard_sigmoid(xp, x, slope=None):
    width = 6 if slope is None else 1 / slope
    value = hard_tanh(xp, (x + width / 2) / width, 0, 1)[0]
    return value, where(abs(x) < width / 2, xp.number(1) / width, 0)


def sparse_sigmoid(xp, x):
    derivative = where(abs(x) < 1, 0.5, where(abs(x) == 1, 0.25, 0))
    return hard_tanh(xp, (x + 1) / 2, 0, 1)[0], derivative


def hard_silu(xp, x):
    return x * hard_sigmoid(xp, x)[0], where(x <= -3, 0, where(x >= 3, 1, (2 * x + 3) / 6))


def hard_mish(xp, x):
    return x * hard_tanh(xp, x + 2, 0, 2)[0] / 2, where(x <= -2, 0, where(x >= 0, 1, x + 1))


def sine(xp, x, omega=30.0):
    return xp.sin(omega * x), omega * xp.cos(omega * x)


def snake(xp, x, alpha=1.0, beta=None):
    beta = alpha if beta is None else beta
    return x + xp.sin(alpha * x) ** 2 / beta, 1 + xp.sin(2 * alpha * x) * alpha / beta


def shifted_softplus(xp, x):
    small_result = xp.log1p(xp.expm1(where(abs(x) < 1, x, 0)) / 2)
    value, derivative = softplus(xp, x)
    return where(abs(x) < 1, small_result, value - xp.log(xp.number(2))), derivative


def log_cosh(xp, x):
    small = where(abs(x) < 1, x, 0)
    small_result = -xp.log1p(-(xp.tanh(small) ** 2)) / 2
    large_result = abs(x) + xp.log((1 + xp.exp(-2 * abs(x))) / 2)
    return where(abs(x) < 1, small_result, large_result), xp.tanh(x)


def logit(xp, p):
    is_endpoint = (p == 0) | (p == 1)
    q = where(is_endpoint, 0.5, p)
    value = where(abs(q - 0.5) < 0.25, xp.log1p((2 * q - 1) / (1 - q)), xp.log(q) - xp.log1p(-q))
    return where(is_endpoint, where(p == 0, -np.inf, np.inf), value), where(
        is_endpoint, np.inf, 1 / (q * (1 - q))
    )


def softplus_inverse(xp, y):
    safe = where(y == 0, 1, y)
    small_result = xp.log(xp.expm1(where(safe < 1, safe, 1)))
    value = where(safe < 1, small_result, safe + xp.log1p(-xp.exp(-safe)))
    return where(y == 0, -np.inf, value), where(y == 0, np.inf, -1 / xp.expm1(-safe))


def capped_silu(xp, x):
    """The gate of `situ_glu`."""
    (capped, capped_derivative), (gate, gate_derivative) = soft_cap(xp, x, 4), sigmoid(xp, x)
    return capped * gate, capped_derivative * gate + capped * gate_derivative
