"""The partial derivatives of an activation, of any order, as expressions."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._numerics import dtypes
from .._numerics.backend import MathBackend
from .._numerics.derivatives import forward_derivative, make_differentiable
from .._numerics.native import NativeBackend
from .._numerics.piecewise import Numeric
from .formula import Formula, Recurrence


@dataclass(frozen=True)
class PartialDerivative:
    """A partial derivative of f₁(x₁, θ) ⋯ fₙ(xₙ, θ). n is 2 for a gated unit, and otherwise 1.

    Its arguments are the inputs x and then the parameters θ, all in the compute dtype.

    Attributes:
        formulas: The formula of each factor.
        dtype: The dtype of the activation's result, which sets the precision.
        orders: The derivative order for each argument. All zeros denotes the activation itself.
        is_auxiliary: True for the auxiliary function u of a `Recurrence`.
    """

    formulas: tuple[Formula, ...]
    dtype: np.dtype
    orders: tuple[int, ...]
    is_auxiliary: bool = False

    def differentiate(self, index: int) -> "PartialDerivative":
        """Returns the derivative of this expression with respect to argument `index`."""
        orders = (order + (k == index) for k, order in enumerate(self.orders))
        return replace(self, orders=tuple(orders))

    @property
    def result_dtype(self) -> np.dtype:
        """The activation's dtype for order 0, and the compute dtype for a derivative."""
        return dtypes.get_compute_dtype(self.dtype) if any(self.orders) else self.dtype

    @property
    def cse_key(self) -> int:
        """A small integer that distinguishes this kernel from others with the same inputs."""
        return sum(self.orders) + 32 * self.is_auxiliary

    @property
    def recurrence(self) -> Recurrence | None:
        """The formula's recurrence, if this is a derivative with respect to a single input."""
        is_input_derivative = len(self.formulas) == 1 and self.orders[0] == sum(self.orders) > 0
        return self.formulas[0].recurrence if is_input_derivative else None

    def get_recurrence_state(
        self, recurrence: Recurrence
    ) -> tuple["PartialDerivative", "PartialDerivative"]:
        """Returns the activation y and the auxiliary function u, both in the compute dtype."""
        y = PartialDerivative(
            self.formulas, dtypes.get_compute_dtype(self.dtype), (0,) * len(self.orders)
        )
        return y, replace(y, formulas=(recurrence.auxiliary,), is_auxiliary=True)

    @property
    def is_linear(self) -> bool:
        return all(formula.linear for formula in self.formulas)

    @property
    def is_zero(self) -> bool:
        return any(f.linear and k > 1 for f, k in zip(self.formulas, self.orders, strict=False))

    def evaluate(self, backend_type: type[MathBackend], *arguments: Array) -> Array:
        """Evaluates the expression. On flat pieces the caller must apply `zero_where_flat`."""
        input_count = len(self.formulas)
        orders, parameter_orders = list(self.orders[:input_count]), list(self.orders[input_count:])
        backend = backend_type.for_dtype(self.dtype)
        if max(orders) > 1 or any(parameter_orders):
            backend = make_differentiable(backend)

        def product(*arguments: Array) -> Array:
            factors = zip(self.formulas, orders, arguments, strict=False)
            values = (
                _make_derivative(f, backend, k)(x, *arguments[input_count:]) for f, k, x in factors
            )
            return jnp.asarray(functools.reduce(operator.mul, values), arguments[0].dtype)

        function = product
        closed_form = self.formulas[0].parameter_derivatives
        if closed_form and orders == [0] and any(parameter_orders):
            first = next(k for k, order in enumerate(parameter_orders) if order)
            parameter_orders[first] -= 1
            function = lambda *arguments: closed_form(backend, *arguments)[first]  # noqa: E731
        for index, order in enumerate(parameter_orders, input_count):
            for _ in range(order):
                function = forward_derivative(function, index)
        return function(*arguments)

    def zero_where_flat(self, term: Array, *arguments: Array) -> Array:
        """Zeroes `term`, a tangent times this derivative, on flat pieces, even if inf or NaN."""
        backend, parameters = NativeBackend.for_dtype(self.dtype), arguments[len(self.formulas) :]
        for formula, order, x in zip(self.formulas, self.orders, arguments, strict=False):
            if order and formula.kinks(*parameters):
                residual = formula.compute_residual(dtypes.upcast(x), *parameters)
                term = formula.zero_where_flat(term, backend, residual, *parameters)
        return term


def _make_derivative(formula: Formula, backend: MathBackend, order: int) -> Callable[..., Numeric]:
    """Returns the function that computes the derivative of `formula` of this `order` in x."""
    if order == 0:
        return functools.partial(formula.value, backend)
    if order > backend.max_order_from_derivative and formula.definition:
        function = functools.partial(formula.definition, backend)
        for _ in range(order):
            function = forward_derivative(function)
        return function
    if order > 1:
        return forward_derivative(_make_derivative(formula, backend, order - 1))

    def first_derivative(x: Array, *parameters: Array) -> Numeric:
        return formula.select_derivative(
            backend, formula.compute_residual(x, *parameters), *parameters
        )

    return first_derivative
