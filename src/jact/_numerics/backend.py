"""The elementary functions in which formulas are written, at four precisions.

Most take a bounded argument, and each is only as accurate as the result's dtype requires. Those
that need only arithmetic are defined here. A subclass supplies the others.
"""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from . import coefficients as tables
from .piecewise import Numeric, clamp, clamp_max, clamp_min, where

LN2 = math.log(2)


def polynomial(coefficients: Sequence[Numeric], x: Numeric) -> Numeric:
    """Evaluates a polynomial, lowest power first."""
    if len(coefficients) > 4:
        # One step of Estrin's scheme halves the chain of dependent operations.
        pairs = [polynomial(coefficients[k : k + 2], x) for k in range(0, len(coefficients), 2)]
        coefficients, x = pairs, x * x
    total: Numeric = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@dataclass(frozen=True)
class MathBackend(abc.ABC):
    """The elementary functions at one precision. "bfloat16" covers up to 8 significant bits."""

    precision: Literal["bfloat16", "half", "single", "double"]
    # Orders up to this one use `Formula.derivative`, even if the formula has a `definition`.
    max_order_from_derivative: ClassVar[int] = 3

    @classmethod
    def for_dtype(cls, dtype: DTypeLike) -> Self:
        """Returns the backend of the lowest precision that is accurate for results of `dtype`."""
        bits = jnp.finfo(dtype).nmant
        return cls(
            "bfloat16" if bits < 8 else "half" if bits < 11 else "single" if bits < 24 else "double"
        )

    @property
    def higher_precision(self) -> Self:
        """The next higher precision with the same compute dtype, for terms that cancel."""
        return (
            replace(self, precision="half") if self.precision == "bfloat16" else self.full_precision
        )

    @property
    def full_precision(self) -> Self:
        return self if self.precision == "double" else replace(self, precision="single")

    @property
    def dtype(self) -> np.dtype:
        """The compute dtype."""
        return np.dtype(np.float64 if self.precision == "double" else np.float32)

    @property
    def max_finite(self) -> float:
        return float(np.finfo(self.dtype).max)

    @property
    @abc.abstractmethod
    def min_exp_argument(self) -> float:
        """The minimum argument of `exp` and `expm1`, at which e^x is exactly 0."""

    @property
    def min_ratio_argument(self) -> float:
        """The minimum argument of `exp_ratio`, at which the numerator is exactly 0."""
        return self.min_exp_argument - self._exp_scale_log2 * LN2

    @property
    def saturation(self) -> float:
        """An x beyond which 1 + e^-x rounds to 1."""
        return (np.finfo(self.dtype).nmant + 4) * LN2

    @property
    def overflow_margin(self) -> float:
        """A number below `max_finite / overflow_margin` can multiply an `exp_ratio` term."""
        return 2.0 ** (10 + self._exp_scale_log2)

    @property
    def _exp_scale_log2(self) -> int:
        # In float64, x e^x can be normal where e^x is subnormal. Scaling the numerator and the
        # denominator by this power of two prevents the numerator from being flushed to zero.
        return 12 if self.precision == "double" else 0

    @abc.abstractmethod
    def exp(self, x: Array) -> Array:
        """e^x for x from `min_exp_argument` to `saturation`."""

    @abc.abstractmethod
    def exp_unbounded(self, x: Array) -> Array:
        """e^x for any x."""

    @abc.abstractmethod
    def expm1(self, x: Array) -> Array:
        """e^x - 1 for x from `min_exp_argument` to `saturation`."""

    @abc.abstractmethod
    def exp_ratio(self, x: Array) -> tuple[Array, Numeric]:
        """n and d with n / d = e^x, for x from `min_ratio_argument` to `saturation`.

        It can be cheaper than `exp`, for a formula that depends only on that ratio.
        """

    @abc.abstractmethod
    def exp2_ratio(self, x: Array) -> tuple[Array, Numeric]:
        """`exp_ratio(x ln 2)`, which is faster if x is already the result of a multiplication."""

    @abc.abstractmethod
    def scaled_exp(self, x: Array) -> Array:
        """`exp_scale` e^x, for x from `min_ratio_argument` to 0.

        Its rounding error is smaller than that of `exp_ratio`.
        """

    @property
    def exp_scale(self) -> float:
        return 2.0**self._exp_scale_log2

    @abc.abstractmethod
    def tanh(self, x: Array) -> Array:
        """tanh(x) for any x."""

    @abc.abstractmethod
    def sin_pi(self, x: Array) -> Array:
        """sin(π x) for |x| up to `max_finite` / 4."""

    @abc.abstractmethod
    def cos_pi(self, x: Array) -> Array:
        """cos(π x) for |x| up to `max_finite` / 4."""

    @abc.abstractmethod
    def nearest_integer(self, x: Array) -> Array:
        """An integer within 1/2 of x."""

    @abc.abstractmethod
    def divide_bounded(self, numerator: Array, denominator: Array) -> Array:
        """numerator / denominator, for |numerator| <= denominator.

        The result is in [-1, 1], and is exactly ±1 where |numerator| equals the denominator.
        """

    def multiply_finite(self, x: Array, factor: Numeric) -> Array:
        """factor x, or any smaller number where that exceeds `max_finite` / 4 and x is finite."""
        bound = self.max_finite / 4
        return where(abs(x) == math.inf, x, clamp(x * factor, -bound, bound))

    def exp_neg_abs_ratio(self, x: Array) -> tuple[Array, Numeric]:
        """`exp_ratio` of -|x|, for any x."""
        return self.exp_ratio(clamp_min(-abs(x), self.min_ratio_argument))

    def tanh_derivative(self, x: Array) -> Array:
        """1 - tanh²(x) for any x."""
        n, d = self.exp_neg_abs_ratio(2 * x)
        return 4 * (n * d / (n + d) ** 2)

    def x_minus_tanh(self, x: Array) -> Array:
        """x - tanh(x) for |x| up to 2."""
        square = x * x
        return x * square / polynomial(tables.TANH_SHRINK[self.precision], square)

    def small_expm1(self, x: Array) -> Array:
        """e^x - 1 for |x| up to ln 2 / 2."""
        return x + x * x * polynomial(tables.EXPM1[self.precision], x)

    def x_over_log1p(self, t: Array, x: Array) -> Array:
        """x / log(1 + x) for x = e^t, with t up to 0. Only its derivative needs t."""
        return 1 + x * polynomial(tables.LOG1P[self.precision], x)

    def log1p_exp_neg_abs(self, x: Array, divisor: Numeric = 1.0) -> Array:
        """log(1 + e^-|x|) / divisor for any x."""
        t, scale = self._shift_exp_argument(-abs(x), divisor)
        decay = self.exp(t)
        return decay / (divisor * self.x_over_log1p(t, decay)) * scale

    def exp_times(self, x: Array, factor: Numeric) -> Array:
        """factor e^x for x up to 0, also where e^x alone would underflow."""
        t, scale = self._shift_exp_argument(x, factor)
        return factor * self.exp(t) * scale

    def _shift_exp_argument(self, x: Array, parameter: Numeric) -> tuple[Array, Numeric]:
        """Returns t and s with s e^t = e^x, for a product or quotient with `parameter`.

        If `parameter` is an array, t is shifted up wherever e^x would be close to underflow.
        """
        if not isinstance(parameter, Array):
            return clamp_min(x, self.min_exp_argument), 1.0
        is_near_underflow = x < 0.95 * math.log(np.finfo(self.dtype).tiny)
        return clamp_min(where(is_near_underflow, x + 64, x), self.min_exp_argument), where(
            is_near_underflow, math.exp(-64), 1.0
        )

    def log1p_negative(self, x: Array) -> Array:
        """log(1 + x) for x in [-1/2, 0]."""
        return x / (1 + x * polynomial(tables.LOG1P_BELOW[self.precision], x))

    def log_odds_against(self, q: Array) -> Array:
        """log((1 - q) / q) for q in [0, 1/2]."""
        near_half = self._twice_atanh(clamp_max(1 - 2 * q, 1 / 3), 1.0)
        return where(q > 1 / 3, near_half, jnp.log(abs((1 - q) / q)))

    def _twice_atanh(self, n: Array, d: Numeric) -> Array:
        """log((d + n) / (d - n)) for |n / d| up to 1/3, from Gauss's continued fraction.

        It divides only at the end, since XLA would store a quotient that is used twice.
        """
        depth = {"bfloat16": 1, "half": 2, "single": 4, "double": 10}[self.precision]
        denominator, numerator = d, 1.0
        for k in range(depth, 0, -1):
            denominator, numerator = (
                d * denominator - (k * k / (4 * k * k - 1)) * (n * n) * numerator,
                denominator,
            )
        return 2 * n * numerator / denominator

    def clamp_gaussian_argument(self, x: Array) -> Array:
        """|x|, clamped to the argument at which `gaussian` underflows to exactly 0."""
        return clamp_max(abs(x), math.sqrt(-2 * self.min_exp_argument))

    def gaussian(self, a: Array, offset: Array | None = None) -> Array:
        """exp(-(a + offset)² / 2) for a from `clamp_gaussian_argument` and a small offset."""
        density = self.exp(a * a * -0.5)
        if offset is None:
            return density
        return density + density * self.small_expm1(offset * (-0.5 * offset - a))

    def mills(self, a: Array) -> Array:
        """Φ(-a) / `gaussian`(a), a multiple of Mills's ratio, for a clamped a >= 0."""
        p, q = (polynomial(part, a) for part in tables.NORMAL_TAIL[self.precision])
        # Written so that the rounding of q cancels near 0, where Φ is largest.
        return q / (2 * q + a * p)

    def gelu_derivative_tail(self, a: Array) -> Array:
        """Φ(-a) - a φ(a) for a from `clamp_gaussian_argument`, with its root factored out."""
        p, q = (polynomial(part, a) for part in tables.GELU_DERIVATIVE[self.precision])
        return self.gaussian(a) * ((tables.GELU_MINIMUM - a) * p / q)

    def small_logistic(self, x: Array) -> Array:
        """σ(x) for x from `min_ratio_argument` to 0."""
        n, d = self.exp_ratio(x)
        return n / (n + d)
