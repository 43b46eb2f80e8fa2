"""Evaluates piecewise-linear functions inline, since they are too short to need a kernel."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from .._numerics import dtypes
from .._numerics.native import NativeBackend
from .partials import PartialDerivative
from .primitives.linear_map import linear_map


def evaluate(f: PartialDerivative, *arguments: Array) -> Array:
    y = f.evaluate(NativeBackend, *_upcast_if_needed(f, arguments))
    if any(f.orders) and len(arguments) > 1:
        # A derivative may be independent of an argument that its tangent depends on. `vmap`
        # requires both to have the same batch axes, so make y depend on every argument.
        for x in filter(dtypes.is_float, arguments):
            y = jnp.where((x == 0) | True, y, 0.0)
    return dtypes.round_to_dtype(y, f.result_dtype)


def compute_differential(f: PartialDerivative, arguments: Sequence[Array], tangent: Array) -> Array:
    """Returns f′(x) dx. The residuals are the piece index and the parameters."""
    (formula,), m = f.formulas, NativeBackend.for_dtype(f.dtype)

    def scale_tangent(residuals: Sequence[Array], tangent: Array) -> Array:
        derivative = formula.select_derivative(m, *residuals)
        if isinstance(derivative, Array) or derivative != 1:
            tangent = dtypes.upcast(tangent) * dtypes.saturate(jnp.asarray(derivative), f.dtype)
        return formula.zero_where_flat(tangent, m, *residuals)

    x, *parameters = _upcast_if_needed(f, arguments)
    return linear_map(
        scale_tangent, (formula.compute_residual(x, *parameters), *parameters), tangent
    )


def _upcast_if_needed(f: PartialDerivative, arguments: Sequence[Array]) -> Sequence[Array]:
    # A select is exact in any dtype, and omitting the conversion reduces XLA's memory use.
    skips_upcast = len(arguments) == 1 and f.formulas[0].selects_only and f.dtype.itemsize > 1
    return arguments if skips_upcast else [dtypes.upcast(x) for x in arguments]
