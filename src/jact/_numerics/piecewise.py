"""Selects and clamps for formulas. At a tie, each has the derivative of one specified side."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from .. import _modes

# A traced array, or a Python number that becomes a constant of the kernel.
type Numeric = Any


def where(condition: Numeric, on_true: Numeric, on_false: Numeric) -> Numeric:
    """`jnp.where`, evaluated at trace time if `condition` is a Python bool."""
    if isinstance(condition, bool):
        return on_true if condition else on_false
    return jnp.where(condition, on_true, on_false)


def stop_gradient(x: Array) -> Array:
    """`lax.stop_gradient` as an optimisation only: it is the identity inside Pallas."""
    return x if _modes.in_pallas() else lax.stop_gradient(x)  # Mosaic GPU has no such operation.


def make_nan_factor(condition: Numeric, dtype: DTypeLike) -> Array:
    """Returns 1 where `condition` holds and NaN elsewhere.

    The NaN is computed, since a NaN literal would trigger `jax.debug_nans`.
    """
    return 1 + 0 * jnp.where(condition, jnp.zeros((), dtype), math.inf)


def clamp_min(x: Numeric, low: Numeric) -> Numeric:
    """max(x, low), with derivative 1 at `low`. NaN propagates."""
    return where(x < low, low, x)


def clamp_max(x: Numeric, high: Numeric) -> Numeric:
    """min(x, high), with derivative 1 at `high`. NaN propagates."""
    return where(x > high, high, x)


def clamp(x: Array, low: Numeric, high: Numeric) -> Array:
    """Limits x to [low, high], with derivative 1 at both ends."""
    return clamp_max(clamp_min(x, low), high)


def clamp_exclusive(x: Array, low: Numeric, high: Numeric) -> Array:
    """Limits x to [low, high], with derivative 0 at both limits."""
    return where(x <= low, low, where(x >= high, high, x))


def positive_part(x: Array) -> Array:
    """max(x, 0), which takes the same side at 0 as the derivative of `abs`."""
    return clamp_min(x, 0.0)


def negative_part(x: Array) -> Array:
    return clamp_max(x, 0.0)


def clamp_finite_if(condition: Numeric, x: Array) -> Array:
    """Returns x, with ±inf clamped to the finite range where `condition` holds."""
    if condition is False:
        return x
    limit = where(condition, float(jnp.finfo(x.dtype).max), math.inf)
    return clamp(x, -limit, limit)


def multiply_no_nan(factor: Numeric, x: Array) -> Array:
    """Returns `factor * x`, which is 0 instead of NaN where `factor` is 0 and x is infinite."""
    return factor * clamp_finite_if(factor == 0, x)


def reflect_tail(x: Array, lower_tail: Array) -> Array:
    """Extends g(-|x|) to a function with g(x) + g(-x) = 1.

    Both tails then have derivatives that are free of cancellation.
    """
    # The tail is used once, since XLA would store a quotient that is used twice.
    return where(x >= 0, 1.0, 0.0) + where(x >= 0, -1.0, 1.0) * lower_tail
