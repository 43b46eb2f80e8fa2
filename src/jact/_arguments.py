"""Maps the arguments of a formula that `define` takes to the operands of an `ActivationOp`.

Every operand of that op broadcasts against x. A pytree therefore becomes one operand for each
leaf, and an array that the formula takes whole becomes one scalar operand for each element.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ._core import checks

# Pairs of a traced leaf's index and its shape.
type Shapes = tuple[tuple[int, tuple[int, ...]], ...]

# Bounds the search over subsets of the arrays. It is exhaustive for up to 8 arrays.
_MAX_TRACE_COUNT = 256


@dataclass(frozen=True)
class ArgumentLayout:
    """The static part of a formula's arguments, other than x.

    Attributes:
        structure: The pytree structure of the dict of arguments.
        static_leaves: The position, type and value of each leaf that is not traced. The type
            distinguishes True from 1.
        names: The name of each traced leaf, such as "coefficients[0]".
        whole_shapes: The traced leaves that the formula takes whole.
    """

    structure: Any
    static_leaves: tuple[tuple[int, type, Any], ...]
    names: tuple[str, ...]
    whole_shapes: Shapes = ()

    def list_operand_names(self) -> list[str]:
        shapes = dict(self.whole_shapes)
        return [
            name + "".join(f"[{k}]" for k in element)
            for index, name in enumerate(self.names)
            for element in np.ndindex(shapes.get(index, ()))
        ]

    def to_operands(self, leaves: Sequence[Any]) -> Sequence[Any]:
        if not self.whole_shapes:
            return leaves
        shapes = dict(self.whole_shapes)
        return [
            operand
            for index, leaf in enumerate(leaves)
            for operand in (jnp.unstack(jnp.ravel(leaf)) if index in shapes else [leaf])
        ]

    def from_operands(self, operands: Sequence[Array]) -> dict[str, Any]:
        remaining, shapes = iter(operands), dict(self.whole_shapes)

        def take_leaf(index: int) -> Array:
            if index not in shapes:
                return next(remaining)
            elements = list(itertools.islice(remaining, math.prod(shapes[index])))
            return jnp.asarray(elements).reshape(shapes[index])

        return self.unflatten([take_leaf(index) for index in range(len(self.names))])

    def unflatten(self, traced_leaves: Sequence[Array]) -> dict[str, Any]:
        leaves = list(traced_leaves)
        for position, _, value in self.static_leaves:
            leaves.insert(position, value)
        return self.structure.unflatten(leaves)


def flatten_arguments(
    function: str, arguments: Mapping[str, Any]
) -> tuple[ArgumentLayout, list[Any]]:
    """Returns the layout, and the leaves to trace."""
    paths_and_leaves, structure = jax.tree.flatten_with_path(
        dict(arguments), is_leaf=lambda node: _is_array(node) or _is_static(node)
    )
    static_leaves, traced = [], {}
    for position, ((argument, *path), leaf) in enumerate(paths_and_leaves):
        if _is_static(leaf):
            static_leaves.append((position, type(leaf), leaf))
        else:
            name = argument.key + jax.tree_util.keystr(tuple(path))
            # An NNX variable stays one, so that a cached default reads its current value.
            traced[name] = (
                leaf if _is_array(leaf) else checks.check_array_like(function, name, leaf)
            )
    return ArgumentLayout(structure, tuple(static_leaves), tuple(traced)), list(traced.values())


def list_array_shapes(leaves: Sequence[Any]) -> Shapes:
    shapes = (getattr(leaf, "shape", ()) for leaf in leaves)
    return tuple((index, shape) for index, shape in enumerate(shapes) if shape)


def find_whole_arrays(
    evaluate: Callable[[Array, dict[str, Any]], Any], layout: ArgumentLayout, shapes: Shapes
) -> ArgumentLayout:
    """Returns the layout in which each array that the formula reduces to a scalar is whole.

    The shape of x has no part in this, so a vector of coefficients is never broadcast because
    its length happens to equal x's.

    Args:
        evaluate: Calls the formula on a scalar x. It raises unless the result is a scalar.
        layout: The layout in which every array broadcasts.
        shapes: The leaves that are arrays with at least one axis.
    """

    def list_used_arrays(whole: Shapes) -> Shapes:
        leaves = [
            jax.ShapeDtypeStruct(dict(whole).get(index, ()), jnp.result_type(float))
            for index in range(len(layout.names))
        ]
        trace = jax.make_jaxpr(lambda x, leaves: evaluate(x, layout.unflatten(leaves)))
        jaxpr = trace(jax.ShapeDtypeStruct((), jnp.result_type(float)), leaves).jaxpr
        used = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
        return tuple(pair for pair in whole if id(jaxpr.invars[1 + pair[0]]) in used)

    def try_whole(whole: Shapes) -> Shapes | None:
        try:
            return list_used_arrays(whole)
        except (AssertionError, IndexError, TypeError, ValueError):
            return None

    subsets = itertools.islice(_iter_subsets(shapes), _MAX_TRACE_COUNT)
    whole = next((valid for valid in map(try_whole, subsets) if valid is not None), None)
    if whole is None:
        whole = list_used_arrays(shapes)  # Raises the formula's own error.
    for pair in shapes:
        if pair not in whole:
            whole = try_whole(tuple(sorted((*whole, pair)))) or whole
    return replace(layout, whole_shapes=whole)


def _iter_subsets(shapes: Shapes) -> Iterator[Shapes]:
    """Yields all the arrays, then none, then the subsets in order of distance from those two."""
    count = len(shapes)
    for size in sorted(range(count + 1), key=lambda size: (min(size, count - size), -size)):
        yield from itertools.combinations(shapes, size)


def _is_array(value: Any) -> bool:
    return isinstance(value, Array | np.ndarray) or hasattr(value, "__jax_array__")


def _is_static(value: Any) -> bool:
    """Returns True for a value that the formula's Python code may branch on."""
    if isinstance(value, tuple):
        return all(_is_static(item) or _is_static_item(item) for item in value)
    return isinstance(value, int | str | None) or (callable(value) and not _is_array(value))


def _is_static_item(item: Any) -> bool:
    """Returns True for a tuple's item that is neither an array nor a container."""
    return not _is_array(item) and jax.tree_util.all_leaves([item])
