"""The result of `swap` for an NNX model. Importing this module imports Flax."""

import types
from collections.abc import Callable
from typing import Any

from flax import nnx

from .._jaxpr.tracing import split_bound_method
from .plan import SwapOptions
from .substitutes import Function
from .swapped import SwappedBase


class SwappedModule(SwappedBase, nnx.Module):
    """An NNX module that shares its variables with the model that was swapped.

    Attributes:
        model: The model, or the owner of the method, that was swapped.
        replacements: The replacements that are NNX modules, by name.
    """

    def __init__(
        self, fn: Callable[..., Any], replacements: dict[str, Function], options: SwapOptions
    ) -> None:
        self.model, self._method = split_bound_method(fn)
        modules = {name: f for name, f in replacements.items() if isinstance(f, nnx.Module)}
        self.replacements = nnx.Dict(modules)
        self._functions = tuple(item for item in replacements.items() if item[0] not in modules)
        self._options = options

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The swapped callable, whose signature `inspect` then reports."""
        return types.MethodType(self._method, self.model) if self._method else self.model

    def _get_swap_arguments(self) -> tuple[Callable[..., Any], dict[str, Function], SwapOptions]:
        return self.__wrapped__, dict(self._functions) | dict(self.replacements), self._options
