"""The backend of GPUs, TPUs and Pallas: XLA's operations, with no bit manipulation.

It assumes that a division may be 2 ULP off, and that subnormals may not be flushed.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .. import _modes
from . import coefficients as tables
from .backend import LN2, MathBackend, polynomial
from .piecewise import Numeric, clamp, clamp_max, clamp_min, stop_gradient, where


class NativeBackend(MathBackend):
    # A GPU compiler recomputes a short expression, and stores a long one.
    max_order_from_derivative = 1

    @property
    def min_exp_argument(self) -> float:
        info = np.finfo(self.dtype)
        return (info.minexp - info.nmant - 2) * LN2

    def exp(self, x: Array) -> Array:
        return lax.exp(x)

    def exp_unbounded(self, x: Array) -> Array:
        if self != self.full_precision:
            return lax.exp(x)
        # XLA's `exp` can lose digits just below overflow. x - 8 is exact in that range.
        is_near_overflow = x > math.log(self.max_finite) - 1
        return lax.exp(where(is_near_overflow, x - 8, x)) * where(
            is_near_overflow, math.exp(8), 1.0
        )

    def scaled_exp(self, x: Array) -> Array:
        if not self._exp_scale_log2:
            return lax.exp(x)
        # x + 8 is exact below -700, and keeps the exponential a normal number.
        is_near_underflow = x < -700
        scale = where(is_near_underflow, self.exp_scale * math.exp(-8), self.exp_scale)
        return lax.exp(where(is_near_underflow, x + 8, x)) * scale

    def expm1(self, x: Array) -> Array:
        # XLA's `expm1` is an `exp` and a `tanh`, and over 4 ULP off.
        # Near 0, square e^(x/2) = 1 + half + remainder and subtract 1 algebraically.
        half = 0.5 * clamp(x, -LN2, LN2)
        remainder = half * half * polynomial(tables.EXPM1[self.precision], half)
        return where(abs(x) < LN2, x + (2 * remainder + (half + remainder) ** 2), lax.exp(x) - 1)

    def exp_ratio(self, x: Array) -> tuple[Array, Numeric]:
        return self.scaled_exp(x), self.exp_scale

    def exp2_ratio(self, x: Array) -> tuple[Array, Numeric]:
        return self.exp_ratio(x * LN2)

    def tanh(self, x: Array) -> Array:
        if self != self.full_precision:
            return lax.tanh(x)
        # XLA's `tanh` is over 4 ULP off. Here the division affects only a correction term.
        magnitude = clamp_max(abs(x), self.saturation)
        is_small, decay, square = magnitude < 1, lax.exp(-2 * magnitude), magnitude * magnitude
        divisor = where(is_small, polynomial(tables.TANH_SHRINK[self.precision], square), 1 + decay)
        y = (
            where(is_small, magnitude, 1.0)
            - where(is_small, magnitude * square, 2 * decay) / divisor
        )
        # With +0, XLA would share the array of zeros with a scatter, and store it.
        return where(x < -0.0, -y, y)

    def sin_pi(self, x: Array) -> Array:
        return lax.sin(math.pi * x)

    def cos_pi(self, x: Array) -> Array:
        return lax.cos(math.pi * x)

    def multiply_finite(self, x: Array, factor: Numeric) -> Array:
        if _modes.should_inline():  # Mosaic GPU has no remainder.
            return super().multiply_finite(x, factor)
        # XLA fuses a remainder into the next matmul. It does not fuse a clamp or a select.
        magnitude = abs(factor)
        bound = where(magnitude > 0.25, self.max_finite / 4 / clamp_min(magnitude, 0.25), math.inf)
        return jnp.fmod(x, stop_gradient(bound)) * factor

    def nearest_integer(self, x: Array) -> Array:
        # Triton has no `round` and Mosaic GPU no `floor`, but both convert to an integer.
        info = np.finfo(self.dtype)
        has_fraction = abs(x) < 2.0**info.nmant
        shifted = where(has_fraction, x + where(x < 0, -0.5, 0.5), 0.0)
        return where(has_fraction, shifted.astype(f"int{info.bits}").astype(x.dtype), x)

    def divide_bounded(self, numerator: Array, denominator: Array) -> Array:
        quotient = clamp(numerator / denominator, -1.0, 1.0)
        return where(abs(numerator) >= denominator, where(numerator < 0, -1.0, 1.0), quotient)
