"""Validates user arguments. Each error names the function, the argument, its value and a fix."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

type KinkGrad = Literal["left", "right", "mean"] | float | None
type Axis = int | Sequence[int] | None

_ARRAY_LIKE = (float, int, Array, np.ndarray, np.generic, complex)


def check_array_like(function: str, argument: str, value: Any) -> Any:
    """Returns `value` in a form that `jit` accepts as one array."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "OSUMm":
        raise TypeError(
            f"{function}: {argument} must hold real numbers, got dtype {value.dtype}. "
            "Convert it with .astype(float)."
        )
    if isinstance(value, _ARRAY_LIKE):
        return value
    if hasattr(value, "__jax_array__"):
        return jnp.asarray(value)
    raise TypeError(
        f"{function}: {argument} must be an array or a number, got {type(value).__name__} "
        f"{value!r:.60}. Convert numbers with jnp.asarray."
    )


def check_real(function: str, argument: str, value: Array) -> None:
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise TypeError(
            f"{function}: {argument} must be real, got dtype {value.dtype}. "
            "Pass a real array, such as its .real or .imag part."
        )


def check_mask(function: str, value: Array) -> Array:
    if value.dtype != bool:
        raise TypeError(
            f"{function}: where must be boolean, got dtype {value.dtype}. "
            "Pass mask != 0, or add the mask to x if its values are 0 and -inf."
        )
    return value


def check_random_key(function: str, key: Any) -> Array:
    """Returns a typed PRNG key, given a typed key or a raw uint32 key."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if dtype == np.uint32 and np.ndim(key) == 1:
        return jax.random.wrap_key_data(key)
    raise TypeError(
        f"{function}: key must be a JAX random key, got {key!r:.60}. "
        "Create one with jax.random.key(seed)."
    )


def check_kink_grad(function: str, value: Any) -> KinkGrad:
    if value is None or (isinstance(value, str) and value in ("left", "right", "mean")):
        return value
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    error = ValueError if isinstance(value, str | float) else TypeError
    raise error(
        f'{function}: kink_grad must be "left", "right", "mean" or a finite Python number, '
        f"got {value!r:.60}. Leave it as None for the default."
    )


def check_bool(function: str, argument: str, value: Any, fix: str) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise TypeError(f"{function}: {argument} must be a bool, got {value!r:.60}. {fix}")


def check_static_int(function: str, argument: str, value: Any) -> int:
    """Returns `value` as a Python int. Raises for a tracer, a bool or a float."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return operator.index(value)
    raise TypeError(
        f"{function}: {argument} must be a Python int, got {value!r:.60}. "
        "Under jit, mark it as static."
    )


def check_static_axes(function: str, value: Any) -> tuple[int, ...] | None:
    """Converts an int, a sequence of ints or None to a hashable tuple or None."""
    if value is None:
        return None
    axes = value if isinstance(value, tuple | list) else (value,)
    return tuple(check_static_int(function, "axis", axis) for axis in axes)


def canonicalize_axis(function: str, value: int, shape: tuple[int, ...]) -> int:
    """Returns the non-negative index of axis `value` in `shape`."""
    rank = len(shape)
    if not -rank <= value < rank:
        fix = f"Pass an axis from {-rank} to {rank - 1}." if rank else "Pass an array of rank >= 1."
        raise ValueError(f"{function}: axis {value} is out of range for shape {shape}. {fix}")
    return value % rank


def canonicalize_axes(
    function: str, value: tuple[int, ...] | None, shape: tuple[int, ...]
) -> tuple[int, ...]:
    """Returns sorted non-negative axes. None selects every axis."""
    if value is None:
        return tuple(range(len(shape)))
    canonical = tuple(sorted(canonicalize_axis(function, axis, shape) for axis in value))
    if len(set(canonical)) < len(canonical):
        raise ValueError(f"{function}: axis {value} repeats an axis. Pass each axis once.")
    return canonical


def check_divisible_axis(function: str, shape: tuple[int, ...], axis: int, part_count: int) -> int:
    """Returns the canonical `axis`. Raises unless its size is a multiple of `part_count`."""
    canonical = canonicalize_axis(function, axis, shape)
    if shape[canonical] % part_count != 0:
        raise ValueError(
            f"{function}: the size of axis {axis} must be a multiple of {part_count}, got shape "
            f"{shape}. Choose another axis, or change the width of the previous layer."
        )
    return canonical


def check_broadcastable(function: str, shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        description = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"{function}: the shapes must broadcast, got {description}. "
            "Add axes of size 1 so that the trailing axes align."
        ) from None
