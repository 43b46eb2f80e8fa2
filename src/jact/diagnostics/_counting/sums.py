"""Reducing a site's elements to one sum for each unit."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._axis_analysis.site_spec import SiteSpec
from .counts import Counts
from .elements import Elements


class UnitSums:
    """Sums arrays of a site's shape over the samples of each unit."""

    def __init__(self, spec: SiteSpec, mask: Array | None, experts: Array | None) -> None:
        self._spec, self._axes = spec, spec.sample_axes
        rows = spec.row_axes if spec.kind in ("heads", "output") else ()
        self._shape = spec.split([1 if a in rows else n for a, n in enumerate(spec.shape)])
        self._mask, self._experts = (None if x is None else self._split(x) for x in (mask, experts))

    def _split(self, x: Any) -> Array:
        return jnp.reshape(x, self._spec.split(jnp.shape(x)))

    def _reduce(self, x: Any, reduce_all: Any, by_segment: Any, neutral: float) -> Array:
        x = self._split(x)
        x = x if self._mask is None else jnp.where(self._mask, x, neutral)
        if list(x.shape) != self._shape:
            x = jnp.broadcast_to(x, self._shape)
        if self._experts is None or self._spec.choice is None:
            # An initial value is an equation of its own, so it is given only where it is needed.
            return jnp.atleast_1d(reduce_all(x, self._axes, initial=None if x.size else neutral))
        samples = [n if a in self._axes else 1 for a, n in enumerate(self._shape)]
        rows = jnp.moveaxis(x, self._axes, range(len(self._axes)))
        rows = rows.reshape(math.prod(samples), *rows.shape[len(self._axes) :])
        return by_segment(
            rows,
            jnp.broadcast_to(self._experts, samples).ravel(),
            self._spec.choice.experts.total,
        )

    def count(self, elements: Elements) -> Counts:
        def total(x: Any) -> Array:
            return self._reduce(
                jnp.asarray(x).astype(elements.magnitude.dtype), jnp.sum, jax.ops.segment_sum, 0
            )

        magnitude = total(elements.magnitude)
        samples = jnp.zeros_like(magnitude) + self._count_samples(total)
        largest = self._reduce(elements.largest, jnp.max, jax.ops.segment_max, -np.inf)
        return Counts(
            samples,
            total(elements.active),
            samples if elements.saturated is None else total(~elements.saturated),
            magnitude,
            jnp.where(largest == -np.inf, 0, largest) * samples,
            None if elements.entropy is None else total(elements.entropy),
            self._spec.kind,
            unit_axes=tuple(range(-magnitude.ndim, 0)),
        )

    def _count_samples(self, total: Any) -> Any:
        if self._experts is not None:
            return total(True)
        size = math.prod(self._shape[a] for a in self._axes)
        if self._mask is None:
            return float(size)  # An int would be converted to int32, which can overflow.
        repeats = size // max(math.prod(self._mask.shape[a] for a in self._axes), 1)
        return self._mask.sum(self._axes, np.float32) * float(repeats)

    def broadcast_probe(self, probe: Array, like: Array) -> Array:
        """Broadcasts each unit's entry of `probe` to that unit's unmasked samples."""
        if self._experts is None:
            units = lax.expand_dims(probe if self._spec.unit_axes else probe[0], self._axes)
        else:
            chosen = probe.at[self._experts.squeeze(self._spec.unit_axes)].get(
                mode="fill", fill_value=0
            )
            units = jnp.moveaxis(chosen, range(len(self._axes)), self._axes)
        spread = self._split(jnp.zeros_like(like, probe.dtype)) + units
        return (spread if self._mask is None else jnp.where(self._mask, spread, 0)).reshape(
            like.shape
        )
