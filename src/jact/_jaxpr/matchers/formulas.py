"""Proving that a formula in a model is the activation that its label names."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from ..._functions.sigmoids import sigmoid
from ..calls import ActivationCall, DefUseIndex, outline_matches
from ..ir import Equation
from .libraries import attach_proof, match_library_call
from .unification import Pattern, build_pattern, trace_reference, unify

_TANH_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
# Twice the normal distribution function, and its tanh approximation.
_GELU_FACTORS = (
    lambda x: 1 + lax.erf(x / math.sqrt(2)),
    lambda x: 1 + lax.erf(x * math.sqrt(0.5)),
    lambda x: lax.erfc(-x / math.sqrt(2)),
    lambda x: 1 + jnp.tanh(_TANH_SCALE * (x + _CUBIC * x**3)),
    lambda x: 1 + jnp.tanh(_TANH_SCALE * (x + _CUBIC * jnp.power(x, 3.0))),
    lambda x: 1 + jnp.tanh(_TANH_SCALE * (x + _CUBIC * x * x * x)),
    lambda x: 1 + jnp.tanh(_TANH_SCALE * (x + _CUBIC * (x * x * x))),
    lambda x: 1 + jnp.tanh(x * _TANH_SCALE * (1 + _CUBIC * x * x)),
)
_HALF_PRODUCTS = (
    lambda x, factor: 0.5 * x * factor,
    lambda x, factor: x * (0.5 * factor),
    lambda x, factor: x * (factor / 2),
    lambda x, factor: x / 2 * factor,
    lambda x, factor: x * factor * 0.5,
    lambda x, factor: x * factor / 2,
)
_SELECTIONS = (
    lambda x, negative: jnp.where(x > 0, x, negative),
    lambda x, negative: jnp.where(x >= 0, x, negative),
    lambda x, negative: jnp.where(x < 0, negative, x),
    lambda x, negative: jnp.where(x <= 0, negative, x),
)


def _combine(outer: Any, inner: Any) -> list[Callable[..., Any]]:
    """Returns `f(x, g(x, ...))` for each `f` in `outer` and each `g` in `inner`."""
    return [
        lambda x, f=f, g=g, **parameters: f(x, g(x, **parameters))
        for f, g in itertools.product(outer, inner)
    ]


# The usual ways to write each function, by its name and the names of its arguments.
_FORMS: dict[tuple[str, ...], list[Callable[..., Any]]] = {
    ("relu", "x"): [
        lambda x: jnp.maximum(x, 0),
        lambda x: x * (x > 0),
        lambda x: x * (x >= 0),
        *_combine(_SELECTIONS, [lambda x: 0]),
    ],
    ("leaky_relu", "x", "negative_slope"): _combine(
        [*_SELECTIONS, jnp.maximum], [lambda x, negative_slope: negative_slope * x]
    ),
    ("elu", "x"): _combine(_SELECTIONS, [jnp.expm1, lambda x: jnp.exp(x) - 1]),
    ("elu", "x", "alpha"): _combine(
        _SELECTIONS,
        [lambda x, alpha: alpha * jnp.expm1(x), lambda x, alpha: alpha * (jnp.exp(x) - 1)],
    ),
    ("silu", "x"): [lambda x: x * sigmoid(x), lambda x: x / (1 + jnp.exp(-x))],
    # Under a name of its own, so that a replacement for "silu" does not apply to it.
    ("swish", "x", "beta"): [lambda x, beta: x * sigmoid(beta * x)],
    ("gelu", "x"): _combine(_HALF_PRODUCTS, _GELU_FACTORS),
    ("mish", "x"): [
        lambda x: x * jnp.tanh(nn.softplus(x)),
        lambda x: x * jnp.tanh(jnp.log1p(jnp.exp(x))),
        lambda x: x * jnp.tanh(jnp.log(1 + jnp.exp(x))),
    ],
    ("hard_silu", "x"): [
        lambda x: x * nn.hard_sigmoid(x),
        lambda x: x * (nn.relu6(x + 3) / 6),
        lambda x: x * nn.relu6(x + 3) / 6,
    ],
}

FORMULA_FUNCTIONS = frozenset(function for function, *_ in _FORMS)


def prove_formula(equation: Equation, index: DefUseIndex, function: str) -> ActivationCall | None:
    """Returns the call of `function` that ends at `equation`, if it is written in a known form.

    The library calls in the indexed jaxpr must already be outlined.
    """
    (result,) = equation.outvars
    # The 8-bit formats have no implicit promotion, so the forms cannot be traced.
    if result.aval.dtype.itemsize == 1:
        return None
    for names, pattern in _build_patterns(function, result.aval.dtype):
        if proof := unify(pattern, result, index):
            inputs = [proof.arguments[name].atom for name in names]
            if all(index.is_broadcast(parameter, result) for parameter in inputs[1:]):
                call = index.outline(inputs, equation, function, "formula", "elementwise")
                return attach_proof(call, proof, names)
    return None


@functools.cache
def _build_patterns(function: str, dtype: np.dtype) -> list[tuple[list[str], Pattern]]:
    patterns = []
    for (name, *argument_names), forms in _FORMS.items():
        for form in forms if name == function else ():
            types = dict.fromkeys(argument_names, (dtype, False))
            jaxpr = trace_reference(form, types, x64=dtype.itemsize == 8)
            pattern = build_pattern(outline_matches(jaxpr, match_library_call), argument_names)
            patterns.append((argument_names, pattern))
    return patterns
