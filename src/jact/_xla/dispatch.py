"""Keeps an eager call on a small array on the calling thread."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# The runtime hands a program to another thread if it has 1,000 operations or more. It counts a
# loop's body once, and a kernel on one block stays under that limit for every drop-in.
_BLOCK_SIZE = 8
# Above this size the loop costs more than the hand-over.
_MAX_SIZE = 2048


def is_small(shape: tuple[int, ...]) -> bool:
    size = math.prod(shape)
    return isinstance(size, int) and _BLOCK_SIZE < size <= _MAX_SIZE


def loop_over_blocks(kernel: Callable[..., Array], dtype: np.dtype, *operands: Array) -> Array:
    """Runs an elementwise kernel, whose result has `dtype`, on one block at a time."""
    shape = jnp.broadcast_shapes(*(x.shape for x in operands))
    size = math.prod(shape)
    flat_operands = [jnp.broadcast_to(x, shape).ravel() if x.ndim else x for x in operands]

    def run_block(index: Array, result: Array) -> Array:
        # XLA clamps the start, so the last block overlaps the one before it.
        start = [index * _BLOCK_SIZE]
        blocks = (
            lax.dynamic_slice(x, start, [_BLOCK_SIZE], allow_negative_indices=False)
            if x.ndim
            else x
            for x in flat_operands
        )
        return lax.dynamic_update_slice(
            result, kernel(*blocks), start, allow_negative_indices=False
        )

    block_count = math.ceil(size / _BLOCK_SIZE)
    return lax.fori_loop(0, block_count, run_block, jnp.zeros(size, dtype)).reshape(shape)
