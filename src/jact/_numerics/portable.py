"""The backend of `portable`, which uses the standard operations that other tools recognise."""

import jax.numpy as jnp
from jax import Array, lax

from .native import NativeBackend
from .piecewise import Numeric, clamp_min


class PortableBackend(NativeBackend):
    def expm1(self, x: Array) -> Array:
        return lax.expm1(x)

    def tanh(self, x: Array) -> Array:
        return lax.tanh(x)

    def log1p_exp_neg_abs(self, x: Array, divisor: Numeric = 1.0) -> Array:
        return lax.log1p(lax.exp(clamp_min(-abs(x), self.min_exp_argument))) / divisor

    def nearest_integer(self, x: Array) -> Array:
        return jnp.round(x)
