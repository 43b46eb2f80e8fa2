"""Sums and maxima in the forms that XLA's CPU compiler runs quickly."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import fusion

_MAX_UNROLLED_TERMS = 16


def reduce_with_init(initial: float, combine: Callable, x: Array, axes: tuple[int, ...]) -> Array:
    """Reduces x over `axes` from `initial`, in a single `reduce` operation.

    `jnp.max(x, axes, initial=initial)` adds a second operation, which splits a fused softmax.
    """
    return lax.reduce(x, np.array(initial, x.dtype), combine, axes)


def sum_of_products(a: Array, b: Array, axes: Sequence[int]) -> Array:
    """Returns `sum(a * b, axes, keepdims=True)`, unrolled up to `_MAX_UNROLLED_TERMS` terms."""
    sizes = [jnp.broadcast_shapes(a.shape, b.shape)[axis] for axis in axes]
    term_count = math.prod(sizes)
    if not isinstance(term_count, int) or not 1 < term_count <= _MAX_UNROLLED_TERMS:
        return jnp.sum(a * b, axes, keepdims=True)

    def slice_at(x: Array, indices: Sequence[int]) -> Array:
        for axis, index in zip(axes, indices, strict=True):
            x = lax.index_in_dim(x, index % x.shape[axis], axis)
        return x

    terms = (
        slice_at(a, indices) * slice_at(b, indices)
        for indices in itertools.product(*map(range, sizes))
    )
    total = functools.reduce(operator.add, terms)
    return fusion.stop_fusion_into_consumers(total, slice_at(a, [0] * len(axes)))
