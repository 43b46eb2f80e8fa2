"""Activations with trainable parameters, for Equinox."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from . import _learnable
from ._conventions.bound import list_parameter_names

__all__ = ["Learnable"]


class Learnable(eqx.Module):
    """An activation whose parameters are trained.

    Its only leaves are the arrays in `parameters`, as in `layer.parameters["beta"]`.

    Args:
        activation: Any function of arrays: jact's, one from `get` or `define`, or your own.
        dtype: The dtype of the parameters. The output has the input's dtype.
        **parameters: The initial values: scalars, arrays that broadcast against the input,
            or the pytrees and coefficient vectors that your own function takes. Each call
            projects a parameter of one of jact's functions into its domain. Settings such as
            `kink_grad` and `axis` are passed on and not trained.
    """

    activation: Callable[..., Array] = eqx.field(static=True)
    parameters: dict[str, Any]

    def __init__(
        self, activation: Callable[..., Array], *, dtype: DTypeLike = jnp.float32, **parameters: Any
    ) -> None:
        self.activation, values = _learnable.split_parameters(activation, parameters)
        _learnable.check_initial_values(self.activation, values, dtype)
        self.parameters = {
            name: _learnable.copy_as_parameter(values[name], dtype) for name in values
        }
        self.activation = _learnable.record_initial_sign(self.activation, values)

    def __call__(self, *inputs: Any, key: Array | None = None, **options: Any) -> Array:
        """Applies the activation, passing on keywords such as `where`.

        `eqx.nn.Sequential` passes `key` to every layer. It is forwarded if the activation takes it.
        """
        if key is not None and "key" in list_parameter_names(self.activation):
            options["key"] = key
        return _learnable.apply_activation(self.activation, self.parameters, inputs, options)
