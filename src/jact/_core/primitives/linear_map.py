"""A linear function of tangents with explicit residuals. Its intermediates are recomputed.

JAX saves as a residual every value that a JVP rule computes from primals alone. Partial evaluation
does not look inside a primitive, so here only the operands are saved. `jax.checkpoint` would have
the same effect, but it cannot be transposed under `jax_remat3`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad

from ... import _modes
from ..._wrappers import ArrayFunction, select_by_platform
from ..._xla import accelerator
from .registration import register_batching, register_lowering


def linear_map(function: Callable[[Any, Any], Array], residuals: Any, tangents: Any) -> Array:
    """Returns `function(residuals, tangents)`.

    `function` must be linear in `tangents`, and must not close over a tracer.
    """
    if _modes.should_inline():
        return function(residuals, tangents)
    operands, tree = jax.tree.flatten((residuals, tangents))
    return _linear_map_p.bind(
        *operands, function=lambda *xs: function(*tree.unflatten(xs)), is_symmetric=False
    )


def mask_tangent(mask: Array, tangent: Array) -> Array:
    """Returns `where(mask, tangent, 0)`, with a transpose that creates no array of zeros.

    XLA's GPU compiler materialises such an array if it is the operand of a scatter, as in the
    gradient of a cross-entropy.
    """

    def select(mask: Array, tangent: Array) -> Array:
        return jnp.where(mask, tangent, mask.astype(tangent.dtype))

    if _modes.should_inline():
        return jnp.where(mask, tangent, 0.0)
    return _linear_map_p.bind(mask, tangent, function=select, is_symmetric=True)


def compute_jvp(
    function: ArrayFunction, primals: Sequence[Array], tangents: Sequence[Any]
) -> tuple[Array, Array]:
    """Computes a primitive's JVP by differentiating `function`, an equivalent implementation."""
    nonzero_argnums = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    restricted = _partial_apply(function, primals, nonzero_argnums)
    return jax.jvp(
        restricted, [primals[k] for k in nonzero_argnums], [tangents[k] for k in nonzero_argnums]
    )


def _partial_apply(
    function: ArrayFunction, operands: Sequence[Any], argnums: Sequence[int]
) -> ArrayFunction:
    """Returns `function` of the operands at `argnums`, with the other operands fixed."""

    def restricted(*values: Array) -> Array:
        replacements = dict(zip(argnums, values, strict=True))
        return function(*(replacements.get(k, x) for k, x in enumerate(operands)))

    return restricted


def _transpose_rule(
    cotangent: Any, *operands: Any, function: ArrayFunction, is_symmetric: bool
) -> list[Any]:
    linear_argnums = [k for k, x in enumerate(operands) if ad.is_undefined_primal(x)]
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    avals = [operands[k].aval for k in linear_argnums]
    # Transposition runs after a local `enable_x64` context has exited, so enable it again.
    has_float64 = any(x.dtype == np.float64 for x in (cotangent, *avals))
    with jax.enable_x64(jax.config.jax_enable_x64 or has_float64):
        if is_symmetric:
            return [None, function(operands[0], cotangent)]
        # On an accelerator, XLA would expand a mask or a piece index to a float32 derivative in
        # the forward pass, and store that.
        mask_argnums = [
            k for k, x in enumerate(operands) if k not in linear_argnums and _is_mask(x, cotangent)
        ]
        delayed = [
            _apply_on_accelerator(accelerator.depend_on, x, cotangent) if k in mask_argnums else x
            for k, x in enumerate(operands)
        ]
        results = jax.linear_transpose(_partial_apply(function, delayed, linear_argnums), *avals)(
            cotangent
        )
    if mask_argnums:
        results = (_apply_on_accelerator(accelerator.keep_rounding, x) for x in results)
    cotangents = dict(zip(linear_argnums, results, strict=True))
    return [cotangents.get(k) for k in range(len(operands))]


def _is_mask(residual: Array, cotangent: Array) -> bool:
    expected = jax.typeof(cotangent).update(dtype=np.dtype(bool), weak_type=False)
    return jax.typeof(residual) in (expected, expected.update(dtype=np.dtype("uint8")))


def _apply_on_accelerator(workaround: ArrayFunction, x: Array, *operands: Array) -> Array:
    return select_by_platform(x, *operands, cpu=lambda x, *_: x, default=workaround)


def _batching_rule(
    operands: Sequence[Array], axes: Sequence[Any], *, function: ArrayFunction, is_symmetric: bool
) -> tuple[Array, int]:
    # The last operand is a tangent, and the result most likely has the same batch axis.
    axis = axes[-1] if axes[-1] is not None else 0
    mapped = jax.vmap(function, tuple(axes), axis)
    is_symmetric &= axes[-1] is not None
    return _linear_map_p.bind(*operands, function=mapped, is_symmetric=is_symmetric), axis


def _apply(*operands: Array, function: ArrayFunction, is_symmetric: bool) -> Array:
    return function(*operands)


_linear_map_p = Primitive("jact_linear_map")
_linear_map_p.def_abstract_eval(
    lambda *xs, function, **_: jax.make_jaxpr(function)(*xs).out_avals[0]
)
register_lowering(_linear_map_p, _apply)
ad.primitive_jvps[_linear_map_p] = lambda xs, dxs, function, **_: compute_jvp(function, xs, dxs)
ad.primitive_transposes[_linear_map_p] = _transpose_rule
register_batching(_linear_map_p, _batching_rule)
