"""Gathering the entry for each of a site's samples from a mask or from expert indices."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._sites import sub_axes
from ..._sites.axis_state import AxisState
from ..._sites.sub_axes import Role, SubAxes, SubAxis


class UnsupportedSiteError(Exception):
    """A site cannot be counted correctly. The message is the reason."""


class Term(NamedTuple):
    """Adds `step * (position // inner % size)` to an index.

    The position is that along a site's axis, in a scan, or on a mesh axis: `axis` is which.
    """

    axis: Any
    inner: int
    size: int
    step: int


class Index(NamedTuple):
    start: int
    terms: Sequence[Term]


class Placement(NamedTuple):
    """The index expressions that gather one entry for each sample.

    Attributes:
        sizes: The array is split into axes of these sizes,
        order: which are put in this order,
        merged: and joined into these.
        indices: The index along each of those. With None, a mask is True if any entry there is.
    """

    sizes: Sequence[int]
    order: Sequence[int]
    merged: Sequence[int]
    indices: Sequence[Index | None]

    def apply(self, array: Array, shape: Sequence[int], iterations: Mapping[Any, Array]) -> Array:
        """Returns the gathered entries, at the site's rank. `iterations` has each scan's index."""

        def get_position(key: Any) -> Any:
            if isinstance(key, int):
                sizes = [size if a == key else 1 for a, size in enumerate(shape)]
                return np.arange(shape[key]).reshape(sizes)
            return iterations[key] if key in iterations else lax.axis_index(key)

        array = array.reshape(self.sizes).transpose(self.order).reshape(self.merged)
        if pooled := tuple(a for a, index in enumerate(self.indices) if index is None):
            array = array.any(pooled)
        indices = (
            start + sum(get_position(t.axis) // t.inner % t.size * t.step for t in terms)
            for start, terms in filter(None, self.indices)
        )
        picked = array[tuple(map(jnp.asarray, indices))]
        return picked if picked.ndim else picked.reshape([1] * len(shape))


def iter_sample_axes(
    site: AxisState, ignored: Sequence[int] = ()
) -> Iterator[tuple[SubAxis, Term]]:
    """Each sub-axis of a site's samples, and where it is."""
    own_axes = ((a, axis) for a, axis in enumerate(site.axes) if a not in ignored)
    for key, axis in (*own_axes, *site.outer.items()):
        for k, sub_axis in enumerate(axis):
            if sub_axis.role == Role.SAMPLE:
                yield (
                    sub_axis,
                    Term(key, sub_axes.get_size(axis[k + 1 :]), sub_axis.size, sub_axis.step),
                )


def make_expert_placement(given: SubAxes, site: AxisState) -> Placement:
    """Returns the placement of expert indices, whose sub-axes must reach the site unchanged."""
    remaining, indices = list(iter_sample_axes(site)), []
    for sub_axis in given:
        pair = next((pair for pair in remaining if pair[0] == sub_axis), None)
        if pair is None:
            raise UnsupportedSiteError("the expert index of each sample cannot be determined")
        remaining.remove(pair)
        indices.append(Index(0, [pair[1]._replace(step=1)]))
    sizes = [sub_axis.size for sub_axis in given]
    return Placement(sizes, range(len(sizes)), sizes, indices)
