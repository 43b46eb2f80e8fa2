"""Activations with trainable parameters, for Flax Linen."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from . import _learnable
from ._conventions.bound import Bound, unbind

__all__ = ["Learnable"]


class _KeywordParameterModule(nn.Module):
    """Gives subclasses a constructor that takes the activation's parameters as keywords.

    Linen writes a new `__init__` for each subclass, including those that `nn.remat` and
    `nn.vmap` make, and clones a module by passing its fields back in.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        fields, set_fields = {field.name for field in dataclasses.fields(cls)}, cls.__init__

        def __init__(self: Any, activation: Callable[..., Array], **keywords: Any) -> None:
            parameters = {name: keywords.pop(name) for name in list(keywords) if name not in fields}
            if parameters or not keywords.get("parameter_names"):
                activation, values = _learnable.split_parameters(activation, parameters)
                # Storing the arrays in a `Bound` makes the module hashable, as `nn.jit` requires.
                function, settings = unbind(activation)
                activation = Bound(function, **settings, **values)
                keywords["parameter_names"] = tuple(sorted(values))
            set_fields(self, activation, **keywords)

        cls.__init__ = __init__


class Learnable(_KeywordParameterModule):
    """An activation whose parameters are trained.

    Each parameter is in the "params" collection under its own name.

    Args:
        activation: Any function of arrays: jact's, one from `get` or `define`, or your own.
        param_dtype: The dtype of the parameters. The output has the input's dtype.
        **parameters: The initial values: scalars, arrays that broadcast against the input,
            or the pytrees and coefficient vectors that your own function takes. Each call
            projects a parameter of one of jact's functions into its domain. Settings such as
            `kink_grad` and `axis` are passed on and not trained.
    """

    activation: Bound
    parameter_names: tuple[str, ...] = ()
    param_dtype: DTypeLike = jnp.float32

    if TYPE_CHECKING:

        def __init__(
            self,
            activation: Callable[..., Array],
            *,
            param_dtype: DTypeLike = jnp.float32,
            name: str | None = None,
            **parameters: Any,
        ) -> None: ...

    @nn.compact
    def __call__(self, *inputs: Any, **options: Any) -> Array:
        """Applies the activation, passing on keywords such as `where` or `key`."""
        values = {name: self.activation.keywords[name] for name in self.parameter_names}
        if self.is_initializing():
            _learnable.check_initial_values(self.activation, values, self.param_dtype)

        def initializer(key: Array, name: str) -> Any:
            return _learnable.copy_as_parameter(values[name], self.param_dtype)

        parameters = {name: self.param(name, initializer, name) for name in values}
        keeps_positive = _learnable.is_initially_positive(self.activation, values)
        return _learnable.apply_activation(
            self.activation, parameters, inputs, options, keeps_positive
        )
