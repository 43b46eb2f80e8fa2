"""Models as lists of named arrays, whichever library they come from."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import GetAttrKey

# The keys from the root of a tree to one array. Unlike their text, they are never ambiguous.
type Path = tuple[Any, ...]


def is_array(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def get_nnx() -> Any:
    """Returns `flax.nnx` if it has been imported, which any NNX model requires, or None."""
    return sys.modules.get("flax.nnx")


def is_nnx(x: Any) -> bool:
    """Whether x is an object whose state a call may change in place."""
    return get_nnx() is not None and isinstance(x, get_nnx().Pytree | get_nnx().Variable)


def format_path(path: Sequence[Any]) -> str:
    """A key path as `layers.0.kernel`, without the box that Flax puts around an array."""
    if path and path[-1] == GetAttrKey("value"):
        path = path[:-1]
    return jax.tree_util.keystr(tuple(path), simple=True, separator=".")


class Flattened:
    """A pytree split into its array leaves and its static structure.

    NNX objects are split together, so that what they share stays shared. `context_tag` names the
    `nnx.update_context` that the split belongs to, if any.

    Attributes:
        arrays: The arrays.
        paths: The key path to each.
        objects: The NNX objects, by their index among the tree's leaves.
    """

    def __init__(self, tree: Any, context_tag: Hashable = None) -> None:
        outer, self._outer_def = jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_nnx)
        self._outer = [leaf for _, leaf in outer]
        self.objects = {i: leaf for i, leaf in enumerate(self._outer) if is_nnx(leaf)}
        self._plain = [i for i, leaf in enumerate(self._outer) if is_array(leaf)]
        self.paths = [outer[i][0] for i in self._plain]
        self.arrays = [self._outer[i] for i in self._plain]
        if self.objects:
            with get_nnx().split_context(context_tag) as context:
                self._graph_def, state = context.split(self.objects)
            inner, self._state_def = jax.tree_util.tree_flatten_with_path(state)
            self.paths += [(*outer[path[0].key][0], *path[1:]) for path, _ in inner]
            self.arrays += [leaf for _, leaf in inner]

    def rebuild(
        self, arrays: Sequence[Any], context_tag: Hashable = None, *, is_inner: bool | None = None
    ) -> Any:
        """Returns a copy of the tree that holds `arrays`. The rest is for `nnx.merge_context`."""
        leaves = dict(enumerate(self._outer)) | dict(zip(self._plain, arrays, strict=False))
        if self.objects:
            state = self._state_def.unflatten(arrays[len(self._plain) :])
            # `context.merge` would copy each `jax.Ref`, and writes to the copy would be lost.
            with get_nnx().merge_context(context_tag, is_inner) as context:
                leaves |= context.unflatten(self._graph_def, get_nnx().to_flat_state(state))
        return self._outer_def.unflatten(leaves.values())

    def take_arrays(self) -> list[Any]:
        """Returns the arrays and drops them, so that this object can outlive their trace."""
        arrays, taken = self.arrays, {*self._plain, *self.objects}
        self._outer = [None if i in taken else leaf for i, leaf in enumerate(self._outer)]
        self.arrays, self.objects = [], dict.fromkeys(self.objects)
        return arrays

    def get_arrays_by_path(self) -> dict[Path, Any]:
        return dict(zip(self.paths, self.arrays, strict=True))
