"""The product of a tangent and a derivative, as a primitive whose transpose is one equation.

Under `jacfwd` or `hessian`, one derivative multiplies a tangent for each direction, so the
derivative's cotangent is a sum over directions. The product and that sum are one primitive, so the
CPU lowering can unroll the sum when it has few terms.
"""

import functools
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad

from ... import _modes
from ..._xla import cpu, reductions
from .registration import register_batching, register_lowering

type SumAxes = tuple[int, ...]


def product(tangent: Array, derivative: Array) -> Array:
    """Returns `tangent * derivative`."""
    if _modes.should_inline() or jax.typeof(tangent) != jax.typeof(derivative):
        return tangent * derivative
    return _product_p.bind(tangent, derivative, sum_axes=())


def _apply(a: Array, b: Array, *, sum_axes: SumAxes) -> Array:
    return jnp.sum(a * b, sum_axes, keepdims=True) if sum_axes else a * b


def _lower_cpu(a: Array, b: Array, *, sum_axes: SumAxes, context: cpu.LoweringContext) -> Array:
    if sum_axes and context.is_unsharded:
        return reductions.sum_of_products(a, b, sum_axes)
    return _apply(a, b, sum_axes=sum_axes)


def _abstract_eval(a: ShapedArray, b: ShapedArray, *, sum_axes: SumAxes) -> ShapedArray:
    return _infer_aval(jax.sharding.get_abstract_mesh(), a, b, sum_axes)


@functools.lru_cache(1024)
def _infer_aval(mesh: Any, a: ShapedArray, b: ShapedArray, sum_axes: SumAxes) -> ShapedArray:
    # `mesh` is a cache key, since JAX's sharding rules read it.
    jaxpr = jax.make_jaxpr(functools.partial(_apply, sum_axes=sum_axes))(a, b)
    return cast(ShapedArray, jaxpr.out_avals[0])


def _transpose(cotangent: Array, aval: ShapedArray, other: Array) -> Array:
    shape = jnp.broadcast_shapes(cotangent.shape, other.shape)
    sum_axes = tuple(axis for axis, size in enumerate(aval.shape) if size == 1 != shape[axis])
    return jnp.broadcast_to(_product_p.bind(cotangent, other, sum_axes=sum_axes), aval.shape)


def _batching_rule(
    operands: Sequence[Array], axes: Sequence[Any], *, sum_axes: SumAxes
) -> tuple[Array, int]:
    out_axis = next(axis for axis in axes if axis is not None)
    aligned = (
        lax.expand_dims(x, [out_axis]) if axis is None else jnp.moveaxis(x, axis, out_axis)
        for x, axis in zip(operands, axes, strict=True)
    )
    return _product_p.bind(
        *aligned, sum_axes=tuple(k + (k >= out_axis) for k in sum_axes)
    ), out_axis


_product_p = Primitive("jact_product")
_product_p.def_abstract_eval(_abstract_eval)
register_lowering(_product_p, _apply, _lower_cpu)
ad.defbilinear(
    _product_p,
    lambda cotangent, a, b, sum_axes: _transpose(cotangent, a.aval, b),
    lambda cotangent, a, b, sum_axes: _transpose(cotangent, b.aval, a),
)
register_batching(_product_p, _batching_rule)
