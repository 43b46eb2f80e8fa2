"""Gains and weight initialisers for any activation."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn.initializers import Initializer

_MAX_ABS_INPUT = 16
_POINT_COUNT = 2**21


@functools.cache
def _get_normal_quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Returns the points and weights of a midpoint rule for the standard normal distribution.

    At this step size a kink adds an error of 1e-10, and a jump adds 3e-6 of its height, so their
    positions are not needed. Every point is exactly representable in float32.
    """
    points = (np.arange(_POINT_COUNT) + 0.5) * (2 * _MAX_ABS_INPUT / _POINT_COUNT) - _MAX_ABS_INPUT
    weights = np.exp(-(points**2) / 2)
    return points.astype(np.float32), weights / weights.sum()


def gain(fn: Callable[[Array], Array], *, centered: bool = False) -> float:
    """Returns the factor that scales an activation of a standard normal input to mean square 1.

    It is 1 / sqrt(E[f(z)²]) for a standard normal z.

    Args:
        fn: Any elementwise function. Bind parameters with `functools.partial`.
        centered: Use 1 / std(f(z)), for weights that sum to zero over their inputs.

    Returns:
        The gain, as a Python float, under `jit` too.

    Examples:
        >>> print(f"{jact.gain(jact.relu):.6f} {jact.gain(jact.silu):.6f}")
        1.414214 1.676532
    """
    if not callable(fn):
        raise TypeError(
            f"gain: fn must be a function, got {fn!r:.60}. Use jact.get to look up a name."
        )
    name = getattr(fn, "__name__", fn)
    points, weights = _get_normal_quadrature()
    is_random = "random_bits" in str(jax.make_jaxpr(fn)(points[0]))
    with jax.ensure_compile_time_eval():
        # Under `vmap` a function with a key would draw one number for all the points.
        vectorized = fn if is_random else jax.vmap(fn)
        values = np.asarray(vectorized(jnp.asarray(points)), np.float64)
    if values.shape != points.shape:
        raise ValueError(
            f"gain: {name} must map a scalar to a scalar, got shape {values.shape[1:]}. "
            "Bind scalar parameters to it."
        )
    if not np.isfinite(values).all():
        first_index = np.argmin(np.isfinite(values))
        raise ValueError(
            f"gain: {name} must be finite from {-_MAX_ABS_INPUT} to {_MAX_ABS_INPUT}, "
            f"got {values[first_index]} at x = {points[first_index]:.4g}. "
            "It has no gain under normal input."
        )
    if np.ptp(values) == 0 and (centered or values[0] == 0):
        raise ValueError(f"gain: {name} must not be constant, got {values[0]} at every x.")
    if centered:
        values = values - np.sum(weights * values)
    return 1 / math.sqrt(np.sum(weights * values**2))


def initializer(
    fn: Callable[[Array], Array],
    *,
    centered: bool = False,
    mode: Literal["fan_in", "fan_out", "fan_avg", "fan_geo_avg"] = "fan_in",
    distribution: Literal["truncated_normal", "normal", "uniform"] = "truncated_normal",
    **options: Any,
) -> Initializer:
    """Returns a weight initialiser with variance `gain(fn)`² / fan, for a layer that follows `fn`.

    For ReLU it is He's initialiser, and for the identity LeCun's.

    Args:
        fn: Any elementwise function.
        centered: Use the centred gain.
        mode: The fan that divides the variance.
        distribution: The distribution of the weights.
        **options: `in_axis`, `out_axis`, `batch_axis` and `dtype`, as for
            `jax.nn.initializers.variance_scaling`.

    Returns:
        A function `init(key, shape, dtype)`.

    Examples:
        >>> weights = jact.initializer(jact.silu)(jax.random.key(0), (400, 400))
        >>> print(f"{weights.std() * 400**0.5:.1f}")
        1.7
    """
    variance = gain(fn, centered=centered) ** 2
    return jax.nn.initializers.variance_scaling(variance, mode, distribution, **options)
