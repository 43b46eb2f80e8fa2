"""Projects trained parameters into their domain.

A layer cannot edit its parameters after an optimiser step, so it projects them at each call. A
value inside the domain is unchanged, and so is its gradient.

Outside the domain the projection has derivative 0, so a parameter would stay there. With a
straight-through gradient it would drift away for as long as the optimum is outside. Reverse mode
therefore passes the gradient only where a descent step moves the parameter towards the domain.
That rule is not linear in the cotangent, so it is the transpose of a primitive. Unlike
`custom_vjp`, a primitive also supports forward mode, which gives the true derivative.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad

from ._conventions.bound import unbind
from ._core.domains import Interval, Ordering, find_domains, has_domains
from ._core.primitives.registration import register_batching, register_lowering
from ._numerics import dtypes


def project_parameters(
    activation: Callable[..., Array],
    parameters: Mapping[str, Any],
    options: Mapping[str, Any],
    keeps_positive: Any,
) -> dict[str, Any]:
    """Returns the parameters, each in its domain.

    Args:
        activation: The function, with its fixed arguments bound.
        parameters: The stored values.
        options: The other keywords of the call.
        keeps_positive: Whether an `overflow_band` counts as outside the domain. It may be traced.
    """
    function, fixed = unbind(activation)
    if not has_domains(function):
        return dict(parameters)
    signature = inspect.signature(function).parameters
    arguments = {name: argument.default for name, argument in signature.items()}
    arguments |= {**fixed, **options, **parameters}
    for domain in find_domains(function, arguments):
        trained = [name for name in domain.arguments if name in parameters]
        if not trained:
            continue
        # Of two trained bounds the upper one is projected, as the lower may have its own minimum.
        name = trained[-1]
        # A 16-bit dtype would round a bound to a value outside the domain.
        value = dtypes.upcast(jnp.asarray(arguments[name]))
        if isinstance(domain, Interval):
            arguments[name] = _project_to_interval(value, domain, keeps_positive)
        elif isinstance(domain, Ordering):
            is_upper = name == domain.upper
            bound = jnp.asarray(arguments[domain.lower if is_upper else domain.upper], value.dtype)
            value, bound = jnp.broadcast_arrays(value, bound)
            arguments[name] = _substitute(
                value, value < bound if is_upper else value > bound, bound
            )
    return {name: arguments[name] for name in parameters}


def _project_to_interval(value: Array, interval: Interval, keeps_positive: Any) -> Array:
    is_outside = ~interval.contains(value) & ~jnp.isnan(value)
    substitute = interval.low if interval.substitute is None else interval.substitute
    target = jnp.full_like(value, substitute)
    if interval.high < math.inf:
        # Half the bound, since the bound itself can round up to an invalid value.
        is_large = (abs(value) if interval.signed else value) > interval.high
        target = jnp.where(is_large, interval.high / 2, target)
    if interval.signed:
        is_negative = value < 0
        if interval.overflow_band:
            is_in_band = keeps_positive & is_negative & (value > -interval.overflow_band)
            is_outside, is_negative = is_outside | is_in_band, is_negative & ~is_in_band
        target = jnp.where(is_negative, -target, target)
    return _substitute(value, is_outside, target)


@jax.custom_jvp
def _substitute(value: Array, is_outside: Array, target: Array) -> Array:
    return jnp.where(is_outside, target, value)


@_substitute.defjvp
def _substitute_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (value, is_outside, target), (value_tangent, _, target_tangent) = primals, tangents
    direction = jnp.where(is_outside, jnp.sign(target - value), 0)
    tangent = jnp.where(is_outside, target_tangent, value_tangent)
    return _substitute(*primals), tangent + _inward_gradient_p.bind(direction, value_tangent)


def _transpose(cotangent: Any, direction: Array, tangent: Any) -> list[Array | None]:
    if isinstance(cotangent, ad.Zero):
        return [None, None]
    return [None, jnp.where(direction * cotangent < 0, cotangent, 0)]


def _batching_rule(operands: Sequence[Array], axes: Sequence[Any]) -> tuple[Array, int]:
    aligned = jax.vmap(lambda *operands: operands, tuple(axes))(*operands)
    return _inward_gradient_p.bind(*aligned), 0


# Its result is 0. `direction` points from the value to the domain, and is 0 inside the domain.
_inward_gradient_p = Primitive("jact_inward_gradient")
_inward_gradient_p.def_abstract_eval(lambda direction, tangent: tangent)
register_lowering(_inward_gradient_p, lambda direction, tangent: jnp.zeros_like(tangent))
ad.defjvp(_inward_gradient_p, None, None)
ad.primitive_transposes[_inward_gradient_p] = _transpose
register_batching(_inward_gradient_p, _batching_rule)
