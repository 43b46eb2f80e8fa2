"""The definition of an elementwise function: its value, its derivative and its kinks."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._numerics.backend import MathBackend
from .._numerics.derivatives import forward_derivative, make_differentiable
from .._numerics.piecewise import Numeric, where
from . import kinks as pieces
from .checks import KinkGrad
from .kinks import Kink


@dataclass(frozen=True)
class Recurrence:
    """Expresses every derivative of y = f(x) in terms of y and an auxiliary function u(x).

    The derivatives then need no separate kernels, and x is not a residual of the backward pass.

    Attributes:
        auxiliary: The formula of u.
        derivatives: Maps `(y, u, *parameters)` to `(dy/dx, du/dx)`.
    """

    auxiliary: "Formula"
    derivatives: Callable[..., tuple[Array, Array]]

    def bind(self, *parameters: Numeric) -> "Recurrence":
        return Recurrence(
            self.auxiliary.bind(*parameters), lambda y, u: self.derivatives(y, u, *parameters)
        )

    def compute_derivative(self, order: int, y: Array, u: Array, *parameters: Numeric) -> Array:
        if order == 0:
            return y

        def compute_lower_order(y: Array, u: Array) -> Array:
            return self.compute_derivative(order - 1, y, u, *parameters)

        return jax.jvp(compute_lower_order, (y, u), self.derivatives(y, u, *parameters))[1]


@dataclass(frozen=True, eq=False)
class Formula:
    """The definition of one function, independent of dtype and platform.

    Attributes:
        value: Maps `(backend, x, *parameters)` to f(x). Autodiff of it must be correct: it gives
            the gradients of the parameters and, under `portable`, the gradient of x.
        derivative: Maps the same arguments to f′(x). With kinks, it returns a tuple with the
            derivative on each piece from left to right. A literal 0 marks a flat piece.
        kinks: Maps `(*parameters)` to the kinks, from left to right.
        linear: True if f is piecewise linear. The residual is then each element's piece index,
            which `derivative` receives in place of x.
        selects_only: True if `value` only selects among x and constants, so needs no upcast.
        needs_rule: True if autodiff of `value` differs from `derivative`, as it does for a
            surrogate gradient.
        is_recurrent_gate: True if recurrent cells combine several calls of f elementwise.
        definition: f up to a piecewise-linear term, as a direct composition of backend functions.
            It is differentiated for orders above `MathBackend.max_order_from_derivative`, where
            differentiating the denominator of `derivative` would lose precision.
        recurrence: A cheaper form of the derivatives, used in higher-order differentiation.
        parameter_derivatives: Maps `(backend, x, *parameters)` to the derivative with respect to
            each parameter. Set it where that is faster or more accurate than autodiff of `value`.
    """

    value: Callable[..., Array]
    derivative: Callable[..., Any]
    kinks: Callable[..., Sequence[Kink]] = lambda *_: ()
    linear: bool = False
    selects_only: bool = False
    needs_rule: bool = False
    is_recurrent_gate: bool = False
    definition: Callable[..., Array] | None = None
    recurrence: Recurrence | None = None
    parameter_derivatives: Callable[..., Sequence[Array]] | None = None

    def bind(self, *parameters: Numeric) -> "Formula":
        """Returns this formula with `parameters` bound as constants."""
        definition = self.definition
        return replace(
            self,
            value=lambda backend, x: self.value(backend, x, *parameters),
            derivative=lambda backend, x: self.derivative(backend, x, *parameters),
            kinks=lambda: self.kinks(*parameters),
            definition=definition and (lambda backend, x: definition(backend, x, *parameters)),
            recurrence=self.recurrence and self.recurrence.bind(*parameters),
            parameter_derivatives=None,
        )

    def with_kink_grad(self, kink_grad: KinkGrad) -> "Formula":
        """Returns this formula with `kink_grad` as the gradient at each sharp kink."""

        def kinks(*parameters: Numeric) -> list[Kink]:
            return [
                kink._replace(default=kink_grad) if kink.is_sharp else kink
                for kink in self.kinks(*parameters)
            ]

        def value(backend: MathBackend, x: Array, *parameters: Numeric) -> Array:
            # At a kink, add derivative × (x - stop_gradient(x)), so autodiff gives `kink_grad`.
            detached = lax.stop_gradient(x)
            on_kink = functools.reduce(
                jnp.logical_or, [x == k.position for k in kinks(*parameters)]
            )
            residual = overridden.compute_residual(detached, *parameters)
            derivative = overridden.select_derivative(backend, residual, *parameters)
            derivative = overridden.zero_where_flat(derivative, backend, residual, *parameters)
            delta = where(on_kink, x, 0.0) - where(on_kink, detached, 0.0)
            y = self.value(backend, where(on_kink, detached, x), *parameters)
            return where(on_kink, y + where(on_kink, derivative, 0.0) * delta, y)

        overridden = replace(self, value=value, kinks=kinks, selects_only=False)
        return overridden

    def compute_residual(self, x: Array, *parameters: Numeric) -> Array:
        """Returns the input of `derivative`: the piece index if `linear`, and otherwise x."""
        return pieces.compute_piece_index(x, self.kinks(*parameters)) if self.linear else x

    def select_derivative(
        self, backend: MathBackend, residual: Array, *parameters: Numeric
    ) -> Numeric:
        """Returns each element's derivative. It is unspecified on flat pieces if `linear`."""
        derivatives, is_past = self._evaluate_pieces(backend, residual, *parameters)
        nonzero = [derivative for derivative in derivatives if not pieces.is_flat(derivative)]
        return (
            nonzero[0]
            if self.linear and len(nonzero) == 1
            else pieces.select_by_piece(derivatives, is_past)
        )

    def zero_where_flat(
        self, term: Numeric, backend: MathBackend, residual: Array, *parameters: Numeric
    ) -> Numeric:
        """Returns `term` with 0 on each flat piece, even where `term` is inf or NaN."""
        derivatives, is_past = self._evaluate_pieces(backend, residual, *parameters)
        return pieces.zero_on_pieces(list(map(pieces.is_flat, derivatives)), is_past, term)

    def _evaluate_pieces(
        self, backend: MathBackend, residual: Array, *parameters: Numeric
    ) -> tuple[list, list[Array]]:
        """Returns the derivative on each piece, and the mask of each boundary between pieces."""
        kinks, derivatives = (
            self.kinks(*parameters),
            self.derivative(backend, residual, *parameters),
        )
        if not kinks:
            return [derivatives], []
        derivatives = pieces.insert_kink_derivatives(derivatives, kinks)
        if self.linear:
            return derivatives, pieces.decode_piece_index(residual, len(derivatives))
        # Assign NaN to a piece whose derivative depends on x, so that the NaN propagates.
        nan_piece = next(
            k for k, derivative in enumerate(derivatives) if isinstance(derivative, Array)
        )
        return derivatives, pieces.compare_to_boundaries(residual, kinks, nan_piece=nan_piece)


def make_autodiff_formula(value: Callable[..., Array]) -> Formula:
    """Returns the formula of a smooth function, with its derivative from forward-mode autodiff."""

    def derivative(backend: MathBackend, *arguments: Numeric) -> Array:
        function = functools.partial(value, make_differentiable(backend))
        return forward_derivative(function)(*arguments)

    return Formula(value, derivative)


IDENTITY = Formula(lambda backend, x: x, lambda backend, x: 1, linear=True, selects_only=True)
