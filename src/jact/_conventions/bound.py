"""A partial application of a function that hashes and compares by value."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

# The arguments that are not differentiable, although some of them are numbers.
SETTINGS = frozenset({"approximate", "axis", "hard", "key", "kink_grad", "pieces", "where"})


class Bound(functools.partial[Array]):
    """A `partial` that hashes and compares by value, so it is safe as a static field."""

    # On Python 3.12 a `partial` does not bind, and `inspect.signature` rejects one with `__get__`.
    if sys.version_info >= (3, 13):

        def __get__(self, instance: object, owner: type | None = None) -> Self:
            # As a class attribute, a `partial` would bind the instance as x.
            return self

    def _get_key(self) -> Hashable:
        return self.func, _make_hashable(self.args), _make_hashable(sorted(self.keywords.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.keywords.items())
        return f"{get_function_name(self)}({settings})"


def bind(function: Callable[..., Array], parameters: Mapping[str, Any]) -> Callable[..., Array]:
    """Binds `parameters`, omitting those equal to their defaults, which have a fast path."""
    function, bound_parameters = unbind(function)
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    non_default = {
        # Copied so that the caller cannot change the hash later.
        name: _copy_mutable(value)
        for name, value in {**bound_parameters, **parameters}.items()
        if name not in defaults or _make_hashable(value) != _make_hashable(defaults[name])
    }
    return Bound(function, **non_default) if non_default else function


def unbind(function: Callable[..., Array]) -> tuple[Callable[..., Array], dict[str, Any]]:
    """Returns the underlying function and its bound keyword arguments."""
    if isinstance(function, functools.partial) and not function.args:
        return function.func, dict(function.keywords)
    return function, {}


def list_input_names(function: Callable[..., Array]) -> list[str]:
    """Returns the data arguments: the first one, or gate and value, or logits and labels."""
    names = list(inspect.signature(function).parameters)
    if names[:2] == ["logits", "labels"]:
        return names[:2]
    return names[: names.index("value") + 1] if {"gate", "value"} <= {*names} else names[:1]


def list_parameter_names(function: Callable[..., Array]) -> list[str]:
    """Returns the names of the arguments that follow the inputs."""
    return list(inspect.signature(function).parameters)[len(list_input_names(function)) :]


def get_function_name(function: Callable[..., Array]) -> str:
    unbound = unbind(function)[0]
    return getattr(unbound, "__name__", type(unbound).__name__)


def is_builtin(function: Callable[..., Array]) -> bool:
    """Returns True for jact's own functions, and for their variants in other conventions."""
    packages = ("jact._functions.", "jact._conventions.")
    return inspect.isfunction(function) and str(function.__module__).startswith(packages)


def _copy_mutable(value: Any) -> Any:
    if not isinstance(value, list | tuple | dict | np.ndarray):
        return value
    return jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, value)


def _make_hashable(value: Any) -> Hashable:
    if isinstance(value, Tracer):
        # A tracer has no concrete value, so it is compared by identity.
        return "traced", id(value)
    if isinstance(value, Array | np.ndarray):
        is_key = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(value) if is_key else value)
        return str(value.dtype), value.shape, data.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(_make_hashable, value))
    if isinstance(value, dict):
        return dict, _make_hashable(sorted(value.items()))
    leaves, structure = jax.tree.flatten(value)
    if not jax.tree_util.treedef_is_leaf(structure):
        return structure, _make_hashable(leaves)
    # True equals 1, but a function may accept one and raise for the other.
    return isinstance(value, bool | np.bool_), value
