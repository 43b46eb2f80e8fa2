"""Reading and replacing the weights of units. Every function here can be traced."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ..._jaxpr.control_flow import replicate
from ..._jaxpr.trees import Path
from .labels import Labels
from .unit_parameters import UnitParameterMap


class Masks(NamedTuple):
    """The entries of each parameter that feed a selected unit, and those that it feeds."""

    incoming: dict[Path, Any]
    outgoing: dict[Path, Any]


def make_masks(selections: Iterable[tuple[UnitParameterMap, Any]]) -> Masks:
    """Returns the masks for pairs of a map and a boolean for each of its units."""
    masks = Masks({}, {})
    for unit_map, selected in selections:
        # The label -1 indexes the False at the end.
        padded = (np if isinstance(selected, np.ndarray) else jnp).append(selected, False)
        for side, parameters in zip(masks, (unit_map.incoming, unit_map.outgoing), strict=True):
            for path, labels in parameters.items():
                side[path] = side.get(path, False) | padded[labels]
    return masks


def reset_weights(
    weights: Mapping[Path, Any], fresh: Mapping[Path, Any], masks: Masks
) -> list[Any]:
    """Returns the weights in order, with zero outgoing entries and fresh incoming entries."""

    def reset(path: Path, weight: Any) -> Any:
        # Zeroing comes first, since a revived unit needs its weights from other revived units.
        if path in masks.outgoing:
            weight = replace_entries(weight, masks.outgoing[path], 0.0)
        if path in masks.incoming:
            weight = replace_entries(weight, masks.incoming[path], fresh[path][...])
        return weight

    return [reset(path, weight) for path, weight in weights.items()]


def replace_entries(old: Any, mask: Any, new: Any) -> Array:
    """Returns `where(mask, new, old)`, with the dtype and the sharding of `old`."""
    result = _select(mask, new, old)
    is_committed = not isinstance(old, Tracer) and getattr(old, "committed", False)
    return jax.device_put(result, old.sharding) if is_committed else result


@jax.jit
def _select(mask: Array, new: Array, old: Array) -> Array:
    # The zeros give the other two the sharding of `old`, which explicit mesh axes require.
    mask = jnp.zeros_like(old, bool) | mask
    return jnp.where(mask, jnp.zeros_like(old) + jnp.asarray(new, old.dtype), old)


def get_fan_axes(labels: Labels) -> tuple[int, ...]:
    """Returns the axes of a parameter along which all entries belong to one unit."""
    return tuple(axis for axis, size in enumerate(labels.shape) if size == 1)


def compute_l1_norms(
    parameters: Mapping[Path, Labels], arrays: Mapping[Path, Any], unit_count: int
) -> Array:
    """Returns, for each unit, the sum of the absolute values of its entries in `arrays`."""
    norms = jnp.zeros(unit_count, np.float32)
    for path, labels in parameters.items():
        sums = replicate(abs(arrays[path]).sum(get_fan_axes(labels), np.float32)).ravel()
        if np.array_equal(labels.ravel(), np.arange(unit_count)):
            norms += sums  # Unlike a scatter, this fuses with its users.
        else:
            norms += jax.ops.segment_sum(sums, labels.ravel(), unit_count)
    return norms
