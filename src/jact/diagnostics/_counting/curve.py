"""The shape of an activation, sampled on a grid so that user-defined functions work too."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jaxpr.ir import wrap_jaxpr
from ..._jaxpr.scalars import NotElementwise, eval_on_scalars

_HALF_GRID = np.geomspace(1e-4, 1e3, 71)
_GRID = np.concatenate([-_HALF_GRID[::-1], [0.0], _HALF_GRID]).astype(np.float32)
_INNER = (abs(_GRID) >= 1e-3) & (abs(_GRID) <= 1e1)
# The curve is flat at an end of the grid if its derivative is below this fraction of the maximum.
_FLAT = 0.01


class Curve(NamedTuple):
    """The properties of an activation that distinguish an inactive unit from a saturated one.

    Attributes:
        max_derivative: The maximum derivative, or 1 if there is none, as for an exponential.
        has_plateau: It levels off at a value other than 0.
        is_sigmoid: It goes from one level to another, starting before 0. Both are then tails.
    """

    max_derivative: Any = 1.0
    has_plateau: Any = True
    is_sigmoid: Any = False


def sample_curve(
    evaluate: Callable[..., Any], operands: Sequence[Array], parameters: Sequence[Any]
) -> Curve:
    """The curve at each entry of the parameters, which stand for the operands after x.

    `respond(*operands)` gives the output and the derivative.
    """
    block = wrap_jaxpr(jax.make_jaxpr(evaluate)(*operands))
    zero = jnp.zeros((), jnp.result_type(operands[0]))

    def sample_at(*scalars: Array) -> Curve:
        y, derivative = jax.vmap(lambda x: eval_on_scalars(block, [x, *scalars]))(
            _GRID.astype(zero.dtype)
        )
        y, derivative = y.astype(np.float32), abs(derivative).astype(np.float32)
        derivative = jnp.where(jnp.isnan(derivative), 0, derivative)
        is_bounded = derivative.max() / 4 <= jnp.where(_INNER, derivative, 0).max()
        max_derivative = jnp.where(is_bounded & (derivative.max() < np.inf), derivative.max(), 1)
        is_flat = derivative[np.array([0, -1])] <= _FLAT * max_derivative
        has_plateau = (
            is_flat & (abs(y[np.array([0, -1])]) > _FLAT * jnp.minimum(max_derivative, 1))
        ).any()
        rises = (y[len(_HALF_GRID)] != y[0]) & (abs(y[-1] - y[0]) > _FLAT * abs(y).max())
        return Curve(max_derivative, has_plateau, is_flat.all() & rises)

    if any(jnp.issubdtype(jnp.result_type(p), jax.dtypes.prng_key) for p in parameters):
        return Curve()
    try:
        return (
            Curve(*jnp.vectorize(lambda *ps: tuple(sample_at(*ps)))(*parameters))
            if parameters
            else sample_at()
        )
    except NotElementwise:
        return Curve()
