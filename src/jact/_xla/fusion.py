"""Controls XLA's fusion and common subexpression elimination (CSE), so a kernel is one loop.

The first two functions multiply or divide by a 1 that is computed from an array's bits. XLA cannot
prove that it is 1, so it keeps the operation. LLVM can, so the operation costs no instruction.
"""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from .scalar_map import scalar_map

_MIN_MAP_SIZE = 100_000


def prevent_cse(x: Array, cse_key: int) -> Array:
    """Returns x, such that XLA shares nothing computed from it with a copy under another key."""
    return x * make_opaque_one(x, cse_key) if cse_key else x


def stop_fusion_into_consumers(y: Array, operand: Array) -> Array:
    """Returns y, such that XLA does not duplicate its producers into each of its consumers.

    XLA duplicates neither a `map` nor a division. A `map` adds a microsecond to each call, so small
    arrays use a division. Large arrays use `map`, because a sum can fuse a division and then
    materialises both of its operands.
    """
    if not isinstance(y.size, int) or y.size >= _MIN_MAP_SIZE:
        return scalar_map(lambda element: prevent_cse(element, 1), y)
    one = make_opaque_one(operand)
    # The select prevents a following sum from fusing the whole kernel.
    return jnp.where(one > 0, y, 0.0) / one


def materialize(y: Array) -> Array:
    """Returns y, such that XLA writes it to memory and fuses no consumer into its kernel."""
    return lax.optimization_barrier(y)


def call_unfused(kernel: Callable[..., Array], *operands: Array) -> Array:
    """Returns `kernel(*operands)` from a call that XLA does not inline, and so cannot fuse."""
    return cast(Array, set_xla_metadata(jax.jit(kernel)(*operands), inlineable="false"))


def make_opaque_one(x: Array, cse_key: int = 0) -> Array:
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    return ((bits | (2 * cse_key + 1)) & 1).astype(x.dtype)
