"""Keeps a kernel vectorised when XLA cannot split its first axis evenly among threads."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from .fusion import call_unfused

# XLA splits a kernel among threads from about this many elements.
_MIN_SIZE = 60_000
# A row of this many elements is vectorised by itself, however the rows are split.
_LONG_ROW = 32


def is_uneven(shape: tuple[int, ...]) -> bool:
    """Returns True if XLA would partition a loop of this `shape` unevenly, and not vectorise it."""
    if not all(isinstance(size, int) for size in shape) or math.prod(shape) < _MIN_SIZE:
        return False
    row_count, *row_shape = (size for size in shape if size > 1)
    return row_count % 2 == 1 and math.prod(row_shape) < _LONG_ROW


def run_on_long_rows(kernel: Callable[..., Array], *operands: Array) -> Array:
    """Runs an elementwise kernel on its operands reshaped to the matrix closest to a square."""
    shape = jnp.broadcast_shapes(*(x.shape for x in operands))
    size = math.prod(shape)
    row_count = next(count for count in range(math.isqrt(size), 0, -1) if size % count == 0)
    matrices = (
        jnp.broadcast_to(x, shape).reshape(row_count, -1) if x.ndim else x for x in operands
    )
    # XLA would simplify the two reshapes away if it could see through the call.
    return call_unfused(kernel, *matrices).reshape(shape)
