"""The JVP rule of every elementwise and gated function.

Write ∂ᵅf for a partial derivative, where α counts the differentiations by each argument xᵢ.
Each is a `custom_jvp` around one kernel, and its rule is the definition of the differential:

    d(∂ᵅf) = Σᵢ ∂ᵅ⁺ⁱf · dxᵢ

So a derivative of order k costs one kernel for each order up to k, for any composition of
forward and reverse mode, and JAX never differentiates the body of a kernel.

The first differential, which is all that ordinary training needs, is one kernel of x and dx.
The residual is then x and not the derivative, which a 16-bit dtype would round or flush to zero.
When that kernel is differentiated again, it is replaced by the sum above.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from .._numerics import dtypes
from .._numerics.backend import MathBackend
from .._wrappers import custom_jvp
from . import piecewise_linear
from .formula import Formula
from .partials import PartialDerivative
from .primitives import elementwise
from .primitives.linear_map import linear_map
from .primitives.product import product

# Maps the argument index i to the tangent dxᵢ.
type Tangents = dict[int, Array]


def apply_formulas(formulas: Sequence[Formula], *arguments: Array) -> Array:
    """Returns the product of `formulas`, each applied to its own input and all the parameters."""
    f = PartialDerivative(tuple(formulas), arguments[0].dtype, orders=(0,) * len(arguments))
    return _attach_jvp_rule(f, _compute_first_differential)(*arguments)


def _compute_derivative(f: PartialDerivative, *arguments: Array) -> Array:
    """Returns ∂ᵅf, with a JVP rule for further differentiation."""
    return _attach_jvp_rule(f, _compute_differential)(*arguments)


def _attach_jvp_rule(
    f: PartialDerivative, differential: Callable[..., Array]
) -> Callable[..., Array]:
    def jvp_rule(arguments: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        y = _compute_derivative(f, *arguments)
        nonzero_tangents = {
            i: dx
            for i, dx in enumerate(tangents)
            if _is_nonzero_tangent(dx) and not f.differentiate(i).is_zero
        }
        dy = differential(f, arguments, nonzero_tangents) if nonzero_tangents else jnp.zeros_like(y)
        if dy.shape != y.shape:
            # Upcast first, so that the transpose of the broadcast sums in the compute dtype.
            dy = jnp.broadcast_to(dtypes.upcast(dy), y.shape)
        return y, dtypes.convert(dy, y.dtype)

    required = any(formula.needs_rule for formula in f.formulas)
    return custom_jvp(
        functools.partial(_compute_value, f), jvp_rule, symbolic_zeros=True, required=required
    )


def _compute_value(f: PartialDerivative, *arguments: Array) -> Array:
    if f.is_linear:
        return piecewise_linear.evaluate(f, *arguments)
    if recurrence := f.recurrence:
        x, *parameters = map(dtypes.upcast, arguments)
        y, u = (_compute_value(g, x, *parameters) for g in f.get_recurrence_state(recurrence))
        return recurrence.compute_derivative(f.orders[0], y, u, *parameters)
    return elementwise.bind_expression(_KernelExpression(f), f.result_dtype, *arguments)


def _compute_differential(
    f: PartialDerivative, arguments: Sequence[Array], tangents: Tangents
) -> Array:
    def compute_term(g: PartialDerivative, dx: Array) -> Array:
        derivative = dtypes.saturate(_compute_derivative(g, *arguments), f.dtype)
        return g.zero_where_flat(product(dtypes.upcast(dx), derivative), *arguments)

    return _sum_terms(compute_term(f.differentiate(i), dx) for i, dx in tangents.items())


def _compute_first_differential(
    f: PartialDerivative, arguments: Sequence[Array], tangents: Tangents
) -> Array:
    if not f.is_linear:
        kernel = _KernelExpression(f, tangent_argnums=tuple(tangents))
        return elementwise.bind_expression(kernel, f.dtype, *arguments, *tangents.values())
    if len(f.formulas) == 1 and set(tangents) == {0}:
        return piecewise_linear.compute_differential(f, arguments, tangents[0])
    return linear_map(functools.partial(_compute_differential, f), arguments, tangents)


@dataclass(frozen=True)
class _KernelExpression:
    """An `elementwise.Expression`: ∂ᵅf, or its differential in the arguments `tangent_argnums`."""

    f: PartialDerivative
    tangent_argnums: tuple[int, ...] = ()

    def evaluate(self, backend_type: type[MathBackend], *operands: Array) -> Array:
        arguments, tangents = self._split_operands(operands)
        if not tangents:
            return self.f.evaluate(backend_type, *arguments)
        terms = ((self.f.differentiate(i), dx) for i, dx in tangents.items())
        return _sum_terms(
            g.zero_where_flat(dx * g.evaluate(backend_type, *arguments), *arguments)
            for g, dx in terms
        )

    def evaluate_unfused(self, *operands: Array) -> Array:
        arguments, tangents = self._split_operands(operands)
        if not tangents:
            return _compute_derivative(self.f, *arguments)
        return _compute_differential(self.f, arguments, tangents)

    def restrict_to_argnum(self, index: int) -> "_KernelExpression":
        return replace(self, tangent_argnums=(index,))

    def _split_operands(self, operands: Sequence[Array]) -> tuple[Sequence[Array], Tangents]:
        argument_count = len(self.f.orders)
        return operands[:argument_count], dict(
            zip(self.tangent_argnums, operands[argument_count:], strict=True)
        )


def _is_nonzero_tangent(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and dtypes.is_float(tangent)


def _sum_terms(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)
