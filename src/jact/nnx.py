"""Activations with trainable parameters, for Flax NNX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from . import _learnable

__all__ = ["Learnable"]


class Learnable(nnx.Module):
    """An activation whose parameters are trained.

    Each parameter is an `nnx.Param` attribute under its own name, as in `layer.beta`. A
    pytree has an `nnx.Param` at each leaf.

    Args:
        activation: Any function of arrays: jact's, one from `get` or `define`, or your own.
        param_dtype: The dtype of the parameters. The output has the input's dtype.
        **parameters: The initial values: scalars, arrays that broadcast against the input,
            or the pytrees and coefficient vectors that your own function takes. Each call
            projects a parameter of one of jact's functions into its domain. Settings such as
            `kink_grad` and `axis` are passed on and not trained.
    """

    def __init__(
        self,
        activation: Callable[..., Array],
        *,
        param_dtype: DTypeLike = jnp.float32,
        **parameters: Any,
    ) -> None:
        self.activation, values = _learnable.split_parameters(activation, parameters)
        self.parameter_names = tuple(sorted(values))
        _learnable.check_initial_values(self.activation, values, param_dtype)
        self.activation = _learnable.record_initial_sign(self.activation, values)
        for name, value in values.items():
            if hasattr(self, name):
                raise ValueError(
                    f"Learnable: a parameter cannot be called {name!r}, which is already an "
                    "attribute of the module. Rename it in the function."
                )
            variables = jax.tree.map(nnx.Param, _learnable.copy_as_parameter(value, param_dtype))
            setattr(self, name, nnx.data(variables))

    def __call__(self, *inputs: Any, **options: Any) -> Array:
        """Applies the activation, passing on keywords such as `where` or `key`."""
        parameters = jax.tree.map(
            lambda variable: variable[...],
            {name: getattr(self, name) for name in self.parameter_names},
            is_leaf=lambda node: isinstance(node, nnx.Variable),
        )
        return _learnable.apply_activation(self.activation, parameters, inputs, options)
