"""Resetting an optimiser's state for some weights, and for no others."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._jaxpr import trees
from ..._jaxpr.trees import Flattened, Path
from .optax_states import ResetPolicy, get_reset_policy
from .weights import Masks, replace_entries

# Incoming gradients pass through outgoing weights that start at zero, so they are about a tenth
# of the layer's maximum. A larger second moment would only slow the new unit's learning.
_INCOMING_FRACTION = 0.01
# A layer whose scale is below this fraction of the model's maximum has had almost no gradient.
_MIN_LAYER_SCALE = 1e-6
_AVERAGED = {ResetPolicy.ROW_SCALE: -1, ResetPolicy.COLUMN_SCALE: -2}


class TrainedSubtree(NamedTuple):
    """The part of a model that an optimiser is given.

    Attributes:
        shapes: That part, with a `ShapeDtypeStruct` for each array.
        paths: The model's path for each of its leaves.
    """

    shapes: Any
    paths: list[Path]


def match_params(model: Any, params: Any) -> TrainedSubtree:
    """Returns the subtree of `model` that `params` is, by its names or else by its shapes."""

    def get_names(path: Path) -> tuple[str, ...]:
        return tuple(filter(None, (trees.format_path([key]) for key in path)))

    arrays, shapes = Flattened(model).get_arrays_by_path(), _get_leaf_shapes(params)
    by_name = {get_names(path): path for path in arrays}
    names = [get_names(path) for path, _ in jax.tree.leaves_with_path(params)]
    named = ([by_name.get((*prefix, *n)) for n in names] for prefix in ((), ("params",)))
    for paths in itertools.chain(named, (part.paths for part in _iter_subtrees(model))):
        if [np.shape(arrays[path]) for path in paths if path is not None] == shapes:
            abstract = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), params)
            return TrainedSubtree(abstract, [path for path in paths if path is not None])
    raise ValueError("reviving: params do not have the shapes of init(key), or of a part of it.")


def match_state(optimizer: Any, state: Any, model: Any) -> TrainedSubtree:
    """Returns the subtree of `model` that `state` was initialised for."""
    cause = None
    for part in _iter_subtrees(model):
        try:
            initial = jax.eval_shape(optimizer.init, part.shapes)
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            cause = error  # The optimiser's labels or masks are for another subtree.
        else:
            if _get_leaf_shapes(initial) == _get_leaf_shapes(state):
                return part
    raise ValueError(
        "revive: opt_state does not have the shapes of optimizer.init(params). "
        "Pass the optimiser that made it, and the parameters that it trains."
    ) from cause


def _iter_subtrees(model: Any) -> Iterator[TrainedSubtree]:
    """Yields what plain JAX, NNX, Equinox and Linen each give to an optimiser."""
    flat = Flattened(model)
    # Each marker is a new object, so its identity tells which array a leaf stands for.
    markers = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in flat.arrays]
    paths, abstract = dict(zip(map(id, markers), flat.paths, strict=True)), flat.rebuild(markers)
    if trees.is_nnx(model):
        subtrees = [trees.get_nnx().state(abstract, trees.get_nnx().Param)]
    else:
        arrays = jax.tree.map(lambda x: x if trees.is_array(x) else None, abstract)
        floats = jax.tree.map(lambda x: x if jnp.issubdtype(x.dtype, jnp.inexact) else None, arrays)
        has_collections = isinstance(model, Mapping) and "params" in model
        subtrees = [arrays, floats, *([abstract["params"]] if has_collections else [])]
    for shapes in subtrees:
        yield TrainedSubtree(shapes, [paths[id(leaf)] for leaf in jax.tree.leaves(shapes)])


def _get_leaf_shapes(tree: Any) -> list[tuple[int, ...]]:
    return list(map(np.shape, jax.tree.leaves(tree)))


class _Slot(NamedTuple):
    """One leaf of the state that has an entry for each of a parameter's."""

    policy: ResetPolicy
    field: object
    path: Path
    shape: tuple[int, ...]


def _get_slot_shape(shape: tuple[int, ...], kind: ResetPolicy) -> tuple[int, ...] | None:
    if kind not in _AVERAGED:
        return shape
    return tuple(np.delete(shape, np.argsort(shape)[_AVERAGED[kind]])) if len(shape) > 1 else None


class StateReset:
    """Returns the entries of replaced weights to their initial values, except for their scales.

    Step counts are shared with the other weights and the schedule, so they stay. Adam's
    bias correction is then over, and a second moment of zero would make steps six times
    the learning rate. It is set from the largest in its layer instead.

    Raises:
        ValueError: If the state holds an array that is unknown, or that matches no parameter.
    """

    def __init__(self, caller: str, optimizer: Any, trained: TrainedSubtree) -> None:
        self._caller, self._optimizer, self._trained = caller, optimizer, trained
        self._slots = list(
            self._iter_slots(jax.eval_shape(optimizer.init, trained.shapes), "the state")
        )

    def __call__(self, state: Any, params: Sequence[Any], masks: Masks) -> Any:
        """Returns the new state. `params` are the leaves of the trained subtree, after revival."""
        leaves, structure = jax.tree.flatten(state)
        initial = jax.tree.leaves(
            self._optimizer.init(jax.tree.structure(self._trained.shapes).unflatten(params))
        )

        def reset(slot: _Slot | None, old: Any, start: Any) -> Any:
            new = old
            for side, fraction in ((masks.outgoing, 1.0), (masks.incoming, _INCOMING_FRACTION)):
                if slot is None or slot.path not in side:
                    continue
                mask = jnp.broadcast_to(side[slot.path], slot.shape)
                if slot.policy in _AVERAGED:
                    mask = mask.all(int(np.argsort(slot.shape)[_AVERAGED[slot.policy]]))
                is_scale = slot.policy != ResetPolicy.INITIAL
                new = replace_entries(
                    new, mask, fraction * self._get_scale(slot, old, leaves) if is_scale else start
                )
            return new

        return structure.unflatten(
            [reset(*arguments) for arguments in zip(self._slots, leaves, initial, strict=True)]
        )

    def _get_scale(self, slot: _Slot, own: Any, leaves: Sequence[Any]) -> Any:
        same_field = (
            x
            for other, x in zip(self._slots, leaves, strict=True)
            if other and other.field is slot.field
        )
        layer, model = jnp.max(own), jnp.max(jnp.array([jnp.max(x, initial=0) for x in same_field]))
        return jnp.where(layer > _MIN_LAYER_SCALE * model, layer, model)

    def _iter_slots(self, node: Any, location: str) -> Iterator[_Slot | None]:
        """A slot or None for each leaf, in order."""
        if isinstance(node, jax.ShapeDtypeStruct):
            if math.prod(node.shape) > 1 and jnp.issubdtype(node.dtype, jnp.inexact):
                raise self._make_error(f"{location}, which jact does not know how to reset")
            yield None
        elif hasattr(node, "_fields"):
            for field, child in zip(node._fields, node, strict=True):
                kind, label = get_reset_policy(type(node), field), f"{type(node).__name__}.{field}"
                is_state = type(node).__name__.endswith("State") or location == "the state"
                yield from (
                    self._iter_field_slots(child, kind, label)
                    if kind
                    else self._iter_slots(child, label if is_state else location)
                )
        else:
            for child in jax.tree.leaves(node, is_leaf=lambda x: x is not node):
                yield from self._iter_slots(child, location) if child is not node else [None]

    def _iter_field_slots(
        self, node: Any, kind: ResetPolicy, location: str
    ) -> Iterator[_Slot | None]:
        if kind == ResetPolicy.KEEP:
            yield from (None for _ in jax.tree.leaves(node))
            return
        layout_error = self._make_error(f"{location}, which is not laid out like the parameters")
        shapes, structure = jax.tree.flatten(self._trained.shapes)
        # Optax replaces each masked parameter with an empty tuple.
        parts, layout = jax.tree.flatten(node, is_leaf=lambda x: isinstance(x, tuple) and not x)
        try:
            owners = layout.flatten_up_to(structure.unflatten(range(len(shapes))))
        except (ValueError, TypeError):
            raise layout_error from None
        field = object()
        for part, owner in zip(parts, owners, strict=True):
            if isinstance(part, tuple):
                continue
            if not isinstance(owner, int):
                raise layout_error
            if part.shape == _get_slot_shape(shapes[owner].shape, kind):
                yield _Slot(kind, field, self._trained.paths[owner], shapes[owner].shape)
            elif part.shape == (1,) and location.startswith("FactoredState"):
                yield None  # A placeholder, for the form of average that it does not use.
            else:
                raise layout_error

    def _make_error(self, description: str) -> ValueError:
        return ValueError(
            f"{self._caller}: the optimiser's state holds {description}. Use another optimiser, "
            "or revive without one and call optimizer.init again."
        )
