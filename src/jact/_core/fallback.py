"""The textbook expression of an activation, used under `portable` and for complex input."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array


class Fallback(NamedTuple):
    """An implementation in ordinary JAX operations, with no custom rule or primitive.

    Attributes:
        function: Takes the inputs, and each non-default parameter as a keyword argument.
        parameters: The parameters that `function` supports under `portable`. If any other has a
            non-default value, the formula is used instead.
        accepts_complex: If True, `function` also handles complex input, with all parameters.
    """

    function: Callable[..., Array]
    parameters: tuple[str, ...] = ()
    accepts_complex: bool = False


def wrap_jax_nn(name: str, *parameters: str, accepts_complex: bool = False) -> Fallback:
    """Returns a `Fallback` that calls `jax.nn.<name>`."""

    def function(x: Array, **kwargs: Any) -> Array:
        # Look the function up at each call, since jax2onnx patches `jax.nn` during conversion.
        return getattr(jax.nn, name)(x, **kwargs)

    return Fallback(function, parameters, accepts_complex)
