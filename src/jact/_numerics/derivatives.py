"""The exact derivative of each backend function, which autodiff of a formula then uses.

Differentiating a polynomial approximation would lose a digit or more at each order.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._wrappers import custom_jvp
from .backend import LN2, MathBackend

_INV_SQRT_TWO_PI = 1 / math.sqrt(2 * math.pi)

# Maps `(backend, *arguments, y)`, where y is the result, to the derivative in the first argument.
_DERIVATIVES: dict[str, Callable[..., Any]] = {
    "exp": lambda backend, x, y: y,
    "exp_unbounded": lambda backend, x, y: y,
    "scaled_exp": lambda backend, x, y: y,
    "expm1": lambda backend, x, y: backend.exp(x),
    "small_expm1": lambda backend, x, y: 1 + y,
    # Only n / d is specified, so its derivative is split equally between n and d.
    "exp_ratio": lambda backend, x, y: (0.5 * y[0], -0.5 * y[1]),
    "exp2_ratio": lambda backend, x, y: (0.5 * LN2 * y[0], -0.5 * LN2 * y[1]),
    "tanh": lambda backend, x, y: backend.tanh_derivative(x),
    "tanh_derivative": lambda backend, x, y: -2 * backend.tanh(x) * y,
    "x_minus_tanh": lambda backend, x, y: backend.tanh(x) ** 2,
    "x_over_log1p": lambda backend, t, x, y: y * (1 - y / (1 + x)),
    "small_logistic": lambda backend, x, y: y * (1 - y),
    "log1p_negative": lambda backend, x, y: 1 / (1 + x),
    "mills": lambda backend, a, y: a * y - _INV_SQRT_TWO_PI,
    "gelu_derivative_tail": lambda backend, a, y: (
        backend.gaussian(a) * ((a * a - 2) * _INV_SQRT_TWO_PI)
    ),
    "sin_pi": lambda backend, x, y: math.pi * backend.cos_pi(x),
    "cos_pi": lambda backend, x, y: -math.pi * backend.sin_pi(x),
}


def make_differentiable(backend: MathBackend) -> MathBackend:
    """Returns `backend` at full precision, with a `custom_jvp` on each function."""
    return _subclass_with_jvp_rules(type(backend))(backend.full_precision.precision)


def forward_derivative(function: Callable[..., Array], index: int = 0) -> Callable[..., Array]:
    """Returns the derivative of an elementwise `function` with respect to argument `index`.

    Forward mode selects between the tangents of branches, so an unused branch cannot produce NaN.
    """

    def derivative(*arguments: Array) -> Array:
        def restricted(x: Array) -> Array:
            return function(*arguments[:index], x, *arguments[index + 1 :])

        return jax.jvp(restricted, (arguments[index],), (jnp.ones_like(arguments[index]),))[1]

    return derivative


@functools.cache
def _subclass_with_jvp_rules(backend_type: type[MathBackend]) -> type[MathBackend]:
    def make_method(name: str) -> Callable[..., Any]:
        def method(backend: MathBackend, *arguments: Array) -> Any:
            def value(x: Array, *rest: Array) -> Any:
                y = getattr(backend_type(backend.precision), name)(x, *rest)
                # A ratio's denominator can be a Python float, but its tangent is an array.
                return jax.tree.map(
                    lambda part: part * jnp.ones_like(x) if isinstance(part, float) else part, y
                )

            def jvp_rule(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
                y = method(backend, *primals)
                derivatives = _DERIVATIVES[name](backend, *primals, y)
                return y, jax.tree.map(lambda derivative: derivative * tangents[0], derivatives)

            return custom_jvp(value, jvp_rule)(*arguments)

        return method

    return type(
        backend_type.__name__, (backend_type,), {name: make_method(name) for name in _DERIVATIVES}
    )
