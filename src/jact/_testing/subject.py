"""The function under test, with its bound parameters made explicit."""

import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._conventions.bound import SETTINGS, get_function_name

type Kind = Literal["elementwise", "gated", "row"]

INPUT_NAMES = {"elementwise": ("x",), "gated": ("gate", "value"), "row": ("x",)}
_DEFAULT_ROW_SIZE = 8


class Subject:
    """A function of one of the three kinds.

    Attributes:
        parameters: Each float leaf that a `functools.partial` binds, by name.
        is_random: A random key is bound, so the result depends on the input's shape and dtype.
        takes_mask: It is a function of a row, with an unbound `where`.
        input_shape: The shape of each input in one call: a row, or one element for each channel.
        output_size: The number of elements that such a call returns.
    """

    def __init__(self, function: Callable[..., Any], kind: Kind, row_size: int | None) -> None:
        self.function, self.kind, self.name = (
            function,
            kind,
            get_function_name(getattr(function, "func", function)),
        )
        self.input_names = INPUT_NAMES[kind]
        self.parameters: dict[str, Any] = {}
        self.is_random = False
        self._array_shapes: list[tuple[int, ...]] = []
        _map_bound_leaves(function, self._record_leaf)
        where = _list_arguments(function).get("where")
        self.takes_mask = kind == "row" and where is not None and where.default is None
        self.input_shape = self._find_row_shape(row_size) if kind == "row" else self._find_shape()
        outputs = jax.tree.leaves(self._trace_shapes(self.input_shape))
        self.output_size = sum(math.prod(output.shape) for output in outputs)

    def call(
        self, inputs: Sequence[Array], mask: Array | None, parameters: Mapping[str, Any]
    ) -> Any:
        """Calls the function, with `parameters` replacing those bound values."""
        is_float64 = inputs[0].dtype == np.float64

        def replace_leaf(name: str, leaf: Any) -> Any:
            if name in parameters:
                return parameters[name]
            # A `custom_vjp` may require its parameters to have the dtype of x.
            is_array = name in self.parameters and _is_array(leaf)
            return leaf.astype(np.float64) if is_float64 and is_array else leaf

        function = _map_bound_leaves(self.function, replace_leaf)
        return function(*inputs) if mask is None else function(*inputs, where=mask)

    def is_declared_constant(self, name: str) -> bool:
        """Returns True for a parameter in the `nondiff_argnums` of a custom rule."""
        function = getattr(self.function, "func", None)
        if not isinstance(function, jax.custom_jvp | jax.custom_vjp):
            return False
        arguments = list(_list_arguments(function))
        return re.split(r"[.\[]", name)[0] in (arguments[k] for k in function.nondiff_argnums)

    def _record_leaf(self, name: str, leaf: Any) -> Any:
        dtype = getattr(leaf, "dtype", None) if _is_array(leaf) else None
        if dtype is not None:
            self._array_shapes.append(leaf.shape)
            self.is_random |= name == "key" or jnp.issubdtype(dtype, jax.dtypes.prng_key)
        is_float = isinstance(leaf, float) or (
            dtype is not None and jnp.issubdtype(dtype, jnp.floating) and leaf.size > 0
        )
        if is_float and name.rpartition(".")[2] not in SETTINGS:
            self.parameters[name] = leaf
        return leaf

    def _trace_shapes(self, shape: tuple[int, ...]) -> Any:
        inputs = [jax.ShapeDtypeStruct(shape, jnp.result_type(float))] * len(self.input_names)
        return jax.eval_shape(lambda *xs: self.call(xs, None, {}), *inputs)

    def _find_shape(self) -> tuple[int, ...]:
        """Returns a batch axis of size 1, followed by the shape that the parameters have."""
        output = self._trace_shapes((1,))
        if not hasattr(output, "shape"):
            raise TypeError(
                f"check_activation: with kind={self.kind!r}, {self.name} must return one array, "
                f'got {type(output).__name__}. For several outputs, pass kind="row".'
            )
        return (1,) if output.shape == (1,) else (1, *output.shape)

    def _find_row_shape(self, row_size: int | None) -> tuple[int]:
        if row_size is not None:
            return (row_size,)
        # A bound mask or weight vector fixes the size.
        sizes = [_DEFAULT_ROW_SIZE, *(shape[-1] for shape in self._array_shapes if shape), 12]
        errors = []
        for size in sizes:
            try:
                self._trace_shapes((size,))
            except (TypeError, ValueError) as error:
                errors.append(error)
            else:
                return (size,)
        errors[0].add_note("check_activation: if the row needs another size, pass row_size.")
        raise errors[0]


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray | np.generic)


def _list_arguments(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # A built-in function may have no signature.
        return {}


def _map_bound_leaves(function: Any, transform: Callable[[str, Any], Any], prefix: str = "") -> Any:
    """Returns a partial with `transform(name, leaf)` for each leaf of its bound arguments."""
    if not isinstance(function, functools.partial):
        return function

    def map_argument(name: str, value: Any) -> Any:
        def map_leaf(path: Any, leaf: Any) -> Any:
            leaf_name = prefix + name + jax.tree_util.keystr(path)
            if isinstance(leaf, functools.partial):
                return _map_bound_leaves(leaf, transform, f"{leaf_name}.")
            return transform(leaf_name, leaf)

        return jax.tree.map_with_path(
            map_leaf, value, is_leaf=lambda node: isinstance(node, functools.partial)
        )

    return functools.partial(
        _map_bound_leaves(function.func, transform, prefix),
        *map(map_argument, _iter_positional_names(function.func), function.args),
        **{name: map_argument(name, value) for name, value in function.keywords.items()},
    )


def _iter_positional_names(function: Callable[..., Any]) -> Iterator[str]:
    for argument in _list_arguments(function).values():
        if argument.kind in (argument.POSITIONAL_ONLY, argument.POSITIONAL_OR_KEYWORD):
            yield argument.name
    yield from (f"args[{index}]" for index in itertools.count())
