"""The CPU's backend: the exponential from a short polynomial and the bits of a float.

XLA's own `exp` and `tanh` handle any argument at full precision, which takes more operations.
"""

import numpy as np
from jax import Array, lax

from . import coefficients as tables
from .backend import LN2, MathBackend, polynomial
from .piecewise import clamp, clamp_max, where

# ln 2 split into a high part, whose product with any exponent is exact, and a low part.
_LN2_PARTS = {
    "bfloat16": (LN2,),
    "half": (LN2,),
    "single": (0.693359375, -2.1219444005469057e-4),
    "double": (0.6931471803691238, 1.9082149292705877e-10),
}


class PolynomialBackend(MathBackend):
    @property
    def min_exp_argument(self) -> float:
        return (np.finfo(self.dtype).minexp - 1) * LN2

    def exp(self, x: Array) -> Array:
        scale, r = self._reduce_range(x)
        return scale + scale * self.small_expm1(r)

    def scaled_exp(self, x: Array) -> Array:
        scale, r = self._reduce_range(x, self._exp_scale_log2)
        return scale + scale * self.small_expm1(r)

    def exp_unbounded(self, x: Array) -> Array:
        # Half the scale stays finite wherever the result does.
        scale, r = self._reduce_range(
            clamp(x, self.min_exp_argument + LN2, LN2 - self.min_exp_argument + 0.25), -1
        )
        return scale * (2 * self.small_expm1(r) + 2)

    def expm1(self, x: Array) -> Array:
        scale, r = self._reduce_range(x)
        return (scale - 1) + scale * self.small_expm1(r)

    def exp_ratio(self, x: Array) -> tuple[Array, Array]:
        return self._build_ratio(*self._reduce_range(x, self._exp_scale_log2), unit=1.0)

    def exp2_ratio(self, x: Array) -> tuple[Array, Array]:
        n = self.nearest_integer(x)
        return self._build_ratio(self._power_of_two(n, self._exp_scale_log2), x - n, unit=LN2)

    def tanh(self, x: Array) -> Array:
        if self.precision in tables.TANH:
            x = clamp(x, -tables.TANH_SATURATION, tables.TANH_SATURATION)
            p, q = (polynomial(part, x * x) for part in tables.TANH[self.precision])
            return x * p / q
        # At full precision that quotient would accumulate too much rounding error.
        magnitude = clamp_max(abs(x), self.saturation / 2)
        n = self.nearest_integer(magnitude * (2 / LN2))
        r = magnitude + n * (-LN2 / 2)
        even = self._eval_even_part(r, unit=2.0)
        # `growth` has the largest rounding error, which cancels between the two sums.
        growth = (self._power_of_two(n, -1) - 0.5) * (even + r)
        return where(x < 0, -1.0, 1.0) * (growth + r) / (growth + even)

    def sin_pi(self, x: Array) -> Array:
        r = self._reduce_period(x)
        return self._small_sin_pi(where(abs(r) > 0.5, where(r > 0, 1.0, -1.0) - r, r))

    def cos_pi(self, x: Array) -> Array:
        return self._small_sin_pi(0.5 - abs(self._reduce_period(x)))

    def _reduce_period(self, x: Array) -> Array:
        # Subtracting a multiple of the period 2 is exact, so the reduction loses no precision.
        return x - 2 * self.nearest_integer(0.5 * x)

    def _small_sin_pi(self, r: Array) -> Array:
        return r * polynomial(tables.SIN_PI[self.precision], r * r)

    def nearest_integer(self, x: Array) -> Array:
        return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)

    def divide_bounded(self, numerator: Array, denominator: Array) -> Array:
        return numerator / denominator  # A CPU's division is correctly rounded.

    def log_odds_against(self, q: Array) -> Array:
        # Doubled k times, q is within a factor of 2 of 1 - q, so one expansion serves every q.
        info = np.finfo(self.dtype)
        bits = lax.bitcast_convert_type(q, f"int{info.bits}")
        k = where(q > 1 / 3, 0, info.maxexp - 2 - (bits >> info.nmant))
        scaled = lax.bitcast_convert_type(bits + (k << info.nmant), self.dtype)
        remainder = self._twice_atanh((0.5 - scaled) + (0.5 - q), 1 + (scaled - q))
        return where(q == 0, np.inf, k.astype(self.dtype) * LN2 + remainder)

    def _reduce_range(self, x: Array, shift: int = 0) -> tuple[Array, Array]:
        """Cody and Waite's reduction: splits x into n ln 2 + r, and gives 2^(n + shift) and r."""
        n = self.nearest_integer(x * (1 / LN2))
        for part in _LN2_PARTS[self.precision]:
            x = x + n * -part
        return self._power_of_two(n, shift), x

    def _power_of_two(self, n: Array, shift: int = 0) -> Array:
        """2^(n + shift) for an integer n, and exactly 0 just below the normal range."""
        info = np.finfo(self.dtype)
        # Adding 2^nmant leaves the biased exponent in the low bits.
        biased = n + float(2**info.nmant + info.maxexp - 1 + shift)
        bits = lax.bitcast_convert_type(biased, f"int{info.bits}")
        return lax.bitcast_convert_type(bits << info.nmant, self.dtype)

    def _build_ratio(self, scale: Array, r: Array, unit: float) -> tuple[Array, Array]:
        even = self._eval_even_part(r, unit)
        return scale * (even + r), (even - r) * self.exp_scale

    def _eval_even_part(self, r: Array, unit: float) -> Array:
        """The even function E with (E + r) / (E - r) = e^(unit r), as in a Padé approximant."""
        table = tables.COTH[self.precision]
        return polynomial([c * unit ** (2 * k - 1) for k, c in enumerate(table)], r * r)
