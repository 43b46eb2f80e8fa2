"""The primitive that represents one elementwise kernel in a jaxpr.

The formula is expanded only at lowering. The platform is known by then, so each platform gets its
own backend, and JAX's transformations process one equation instead of about fifty.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad

from ... import _modes
from ..._numerics import dtypes
from ..._numerics.backend import MathBackend
from ..._numerics.native import NativeBackend
from ..._numerics.polynomial import PolynomialBackend
from ..._numerics.portable import PortableBackend
from ..._xla import accelerator, cpu
from ..partials import PartialDerivative
from .linear_map import compute_jvp
from .registration import register_batching, register_lowering


class Expression(Protocol):
    """A hashable function of f's arguments and of one tangent for each of `tangent_argnums`.

    It is linear in the tangents. Each operand is a scalar or has the result's rank.
    """

    @property
    def f(self) -> PartialDerivative: ...

    @property
    def tangent_argnums(self) -> tuple[int, ...]: ...

    def evaluate(self, backend_type: type[MathBackend], *operands: Array) -> Array:
        """Returns the result. The operands and the result are in the compute dtype."""
        ...

    def evaluate_unfused(self, *operands: Array) -> Array:
        """Returns the same result as `evaluate`, from operations that JAX can differentiate."""
        ...

    def restrict_to_argnum(self, index: int) -> "Expression":
        """Returns the term of the differential for the tangent of argument `index`."""
        ...


def bind_expression(expression: Expression, dtype: np.dtype, *operands: Array) -> Array:
    """Returns the result of `expression` on `operands`, rounded to `dtype`."""
    if not _modes.should_inline():
        return _elementwise_p.bind(*operands, expression=expression, dtype=dtype)
    backend_type = PortableBackend if _modes.is_portable() else NativeBackend
    return _evaluate_inline(
        *operands, expression=expression, dtype=dtype, backend_type=backend_type
    )


def _evaluate_inline(
    *operands: Array,
    expression: Expression,
    dtype: np.dtype,
    backend_type: type[MathBackend] = NativeBackend,
) -> Array:
    y = dtypes.round_to_dtype(
        expression.evaluate(backend_type, *map(dtypes.upcast, operands)), dtype
    )
    return (
        y
        if all(x.shape in ((), y.shape) for x in operands)
        else jnp.broadcast_arrays(y, *operands)[0]
    )


def _lower_default(*operands: Array, expression: Expression, dtype: np.dtype) -> Array:
    f = expression.f
    input_count, argument_count = len(f.formulas), len(f.orders)
    return accelerator.emit(
        functools.partial(_evaluate_inline, expression=expression, dtype=dtype),
        operands[:input_count],
        operands[input_count:argument_count],
        operands[argument_count:],
        f.cse_key,
    )


def _lower_cpu(
    *operands: Array, expression: Expression, dtype: np.dtype, context: cpu.LoweringContext
) -> Array:
    f, tangent_argnums = expression.f, expression.tangent_argnums
    cse_key = f.cse_key + 64 * sum(index + 1 for index in tangent_argnums)
    info = cpu.KernelInfo(
        cse_key,
        has_tangents=bool(tangent_argnums),
        is_gated=len(f.formulas) > 1,
        is_recurrent_gate=not cse_key and all(g.is_recurrent_gate for g in f.formulas),
    )
    function = functools.partial(expression.evaluate, PolynomialBackend)
    return cpu.emit(function, operands, dtype, info, context)


@functools.lru_cache(1024)
def _broadcast_avals(mesh: Any, *operands: ShapedArray) -> ShapedArray:
    """Returns the broadcast abstract value. `mesh` is a cache key, since JAX's rules read it."""
    if len(set(operands)) == 1:
        return operands[0]
    jaxpr = jax.make_jaxpr(lambda *xs: functools.reduce(operator.add, xs))(*operands)
    return cast(ShapedArray, jaxpr.out_avals[0])


def _abstract_eval(*operands: ShapedArray, expression: Expression, dtype: np.dtype) -> ShapedArray:
    avals = (x.update(dtype=dtype, weak_type=False) for x in operands)
    return _broadcast_avals(jax.sharding.get_abstract_mesh(), *avals)


def _evaluate_unfused(expression: Expression, dtype: np.dtype, *operands: Array) -> Array:
    return dtypes.convert(expression.evaluate_unfused(*operands), dtype)


def _jvp_rule(operands: Any, tangents: Any, *, expression: Expression, dtype: np.dtype) -> Any:
    return compute_jvp(functools.partial(_evaluate_unfused, expression, dtype), operands, tangents)


def _transpose_rule(
    cotangent: Any, *operands: Any, expression: Expression, dtype: np.dtype
) -> list:
    """Multiplies the cotangent by the same derivative, and sums over the broadcast axes."""
    argument_count = len(operands) - len(expression.tangent_argnums)

    def transpose_term(index: int, tangent: Any) -> Array | None:
        if isinstance(cotangent, ad.Zero) or not ad.is_undefined_primal(tangent):
            return None
        aval = tangent.aval
        is_summed = aval.shape != cotangent.shape
        dtype = dtypes.get_compute_dtype(aval.dtype) if is_summed else aval.dtype
        product = bind_expression(
            expression.restrict_to_argnum(index), dtype, *operands[:argument_count], cotangent
        )
        if jax.typeof(product) == aval:
            return product
        ones = jnp.ones_like(product)
        return jax.linear_transpose(lambda t: t.astype(dtype) * ones, aval)(product)[0]

    return [None] * argument_count + list(
        map(transpose_term, expression.tangent_argnums, operands[argument_count:])
    )


def _batching_rule(
    operands: Sequence[Array], axes: Sequence[Any], *, expression: Expression, dtype: np.dtype
) -> tuple[Array, int]:
    batched = [(x.ndim, axis) for x, axis in zip(operands, axes, strict=True) if axis is not None]
    rank = max(x.ndim + (axis is None) for x, axis in zip(operands, axes, strict=True))
    out_axis = next((axis for ndim, axis in batched if ndim == rank), 0)
    if all(axis is None for axis in axes[: len(axes) - len(expression.tangent_argnums)]):
        # Only tangents are batched, as in a Jacobian, so evaluate the derivative once.
        evaluate_unfused = functools.partial(_evaluate_unfused, expression, dtype)
        return jax.vmap(evaluate_unfused, tuple(axes), out_axis)(*operands), out_axis

    def align_batch_axis(x: Array, axis: int | None) -> Array:
        if axis is None:
            return lax.expand_dims(x, [out_axis]) if x.ndim else x
        return jnp.moveaxis(lax.expand_dims(x, range(x.ndim, rank)), axis, out_axis)

    return bind_expression(expression, dtype, *map(align_batch_axis, operands, axes)), out_axis


_elementwise_p = Primitive("jact_elementwise")
_elementwise_p.def_abstract_eval(_abstract_eval)
register_lowering(_elementwise_p, _lower_default, _lower_cpu)
ad.primitive_jvps[_elementwise_p] = _jvp_rule
ad.primitive_transposes[_elementwise_p] = _transpose_rule
register_batching(_elementwise_p, _batching_rule)
