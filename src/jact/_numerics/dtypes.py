"""Dtype promotion, and conversion between a result's dtype and its compute dtype."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike


def is_float(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def is_key(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def get_result_dtype(inputs: Sequence[Array]) -> np.dtype:
    """Returns the promoted dtype of the float `inputs`, or the default float if there is none."""
    return jnp.result_type(*(list(filter(is_float, inputs)) or [float]))


def to_inexact(x: ArrayLike) -> Array:
    """Returns x, with integers and booleans converted to the default float."""
    x = x if isinstance(x, Array) else jnp.asarray(x)
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)


def get_compute_dtype(dtype: DTypeLike) -> np.dtype:
    """Returns the dtype in which a result of `dtype` is computed: float64 or float32."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def upcast(x: Array) -> Array:
    """Converts a float array to its compute dtype. Returns any other array unchanged."""
    return convert(x, get_compute_dtype(x.dtype)) if is_float(x) else x


def convert(x: Array, dtype: DTypeLike) -> Array:
    """Like `astype`, but adds no equation if x already has `dtype` and is not weakly typed."""
    is_unchanged = x.dtype == dtype and not jax.typeof(x).weak_type
    return x if is_unchanged else lax.convert_element_type(x, dtype)


def round_to_dtype(x: Array, dtype: DTypeLike) -> Array:
    """Rounds x to `dtype`, and saturates if `dtype` has no inf."""
    return convert(saturate(x, dtype), dtype)


def saturate(x: Array, dtype: DTypeLike) -> Array:
    """Clamps x to the finite range of `dtype` if that dtype has no inf."""
    if np.isinf(np.array(np.inf).astype(dtype)):
        return x
    max_finite = float(jnp.finfo(dtype).max)
    return jnp.where(abs(x) > max_finite, jnp.sign(x) * max_finite, x)


def propagate_weak_type(inputs: Sequence[Array], y: Array) -> Array:
    """Returns y, weakly typed if all the `inputs` that determine its dtype are weakly typed."""
    dtype_sources = list(filter(is_float, inputs)) or inputs
    if not all(jax.typeof(x).weak_type for x in dtype_sources):
        return y
    # `full_like` is JAX's one public way to give a value a weak type, and it takes a scalar.
    weak_scalar = lax.full_like(dtype_sources[0], 0, shape=()) * 1.0
    return jnp.vectorize(lambda element: lax.full_like(weak_scalar, element))(y)
