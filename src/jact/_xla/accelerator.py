"""Emits an elementwise kernel for a GPU or a TPU, so that XLA stores none of its intermediates."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array


def emit(
    kernel: Callable[..., Array],
    inputs: Sequence[Array],
    parameters: Sequence[Array],
    tangents: Sequence[Array],
    cse_key: int,
) -> Array:
    """Returns `kernel(*inputs, *parameters, *tangents)`.

    `cse_key` distinguishes the kernels that have the same inputs. It is 0 for the value's kernel.
    """
    if tangents:
        inputs = [depend_on(x, tangents[0]) for x in inputs]
    elif cse_key:
        inputs = [prevent_cse(x, cse_key) for x in inputs]
    return keep_rounding(kernel(*inputs, *parameters, *tangents))


def depend_on(x: Array, tangent: Array) -> Array:
    """Returns x, such that XLA computes nothing from it until `tangent` is available."""
    return _select_opaquely(x, tangent, 0)


def prevent_cse(x: Array, cse_key: int) -> Array:
    """Returns x, such that XLA shares nothing computed from it with a copy under another key."""
    return _select_opaquely(x, x, cse_key)


def keep_rounding(y: Array) -> Array:
    """Returns y, such that XLA does not store its unrounded float32 value in place of it."""
    return _select_opaquely(y, y, 0) if y.dtype.itemsize == 2 else y


def _select_opaquely(x: Array, operand: Array, bound: int) -> Array:
    # XLA cannot prove that the condition is false. LLVM can, so it costs no instruction.
    # No constant is 0, since XLA would share that array with the zeros of a scatter and store it.
    always_false = (operand < np.array(-1 - bound, operand.dtype)) & (operand > 1)
    return jnp.where(always_false, jnp.ones((), x.dtype), x)
