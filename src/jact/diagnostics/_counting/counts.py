"""The sums at one site, and the verdicts that follow from them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

DORMANCY = 0.025
# The mean entropy in nats under which a head has collapsed: a row at it puts 98% on one key.
COLLAPSE = 0.1
# A moving average does not decay a count below this, far from where float32 would underflow.
_MIN_COUNT = 2.0**-60


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Counts:
    """Sums over one site's samples, with an entry for each unit, head or expert.

    They are floats, which cannot overflow. `dead` and `saturated` compare one with zero, which
    stays exact however long the run.

    Attributes:
        samples: How many samples reached the unit. A head's samples are its rows.
        active: On how many its output or its derivative was not negligible. For an expert, how many
            chose it, and for a head, how many had more than one key to choose from.
        unsaturated: On how many it was not saturated.
        magnitude: The sum of |output|. It is not finite if any input or output was not.
        largest_sum: `largest` times `samples`, which keeps its meaning when it is scaled.
        entropy_sum: The sum of the entropies of a softmax's rows.
        kind: "units", attention "heads", a router's "experts", or another softmax's "output".
        layer_axes: The axes that come from scans over layers, counted from the end.
        unit_axes: The axes of one layer's units, likewise.
    """

    samples: Array
    active: Array
    unsaturated: Array
    magnitude: Array
    largest_sum: Array
    entropy_sum: Array | None = None
    kind: str = field(default="units", metadata={"static": True})
    layer_axes: tuple[int, ...] = field(default=(), metadata={"static": True})
    unit_axes: tuple[int, ...] = field(default=(-1,), metadata={"static": True})

    @property
    def _array_module(self) -> Any:
        # `diagnose` sums in NumPy's float64.
        return self.samples.__array_namespace__()

    def _divide(self, total: Any, count: Any) -> Any:
        return total / self._array_module.where(count > 0, count, 1)

    @property
    def unreached(self) -> Array:
        """No sample reached the unit."""
        return self.samples == 0

    @property
    def nonfinite(self) -> Array:
        """An input or an output was NaN or infinite."""
        return ~(self.magnitude < np.inf)

    @property
    def _is_measured(self) -> Array:
        return ~self.unreached & ~self.nonfinite

    @property
    def dead(self) -> Array:
        """The unit was never active, or the expert was never chosen."""
        return (self.active == 0) & self._is_measured & (self.kind in ("units", "experts"))

    @property
    def saturated(self) -> Array:
        """The unit was saturated on every sample, or the head's attention has collapsed."""
        if self.kind == "heads" and self.entropy_sum is not None:
            return (self.entropy_sum < COLLAPSE * self.active) & self._is_measured
        return (self.unsaturated == 0) & self._is_measured

    @property
    def activity(self) -> Array:
        """The fraction of samples on which the unit was active."""
        return self._divide(self.active, self.samples)

    @property
    def score(self) -> Array:
        """ReDo's score: the unit's mean |output| over its layer's mean. 0 where there is none."""
        mean = self._divide(
            self._array_module.where(self._is_measured, self.magnitude, 0), self.samples
        )
        total, count = (
            x.sum(self.unit_axes, keepdims=True)
            for x in (mean, self._is_measured.astype(mean.dtype))
        )
        return self._divide(mean, self._divide(total, count))

    def dormant(self, dormancy: float = DORMANCY) -> Array:
        """The unit's score is at most this, as a dead unit's is."""
        return (self.score <= dormancy) & self._is_measured

    @property
    def largest(self) -> Array:
        """The largest |output|, or a softmax's largest logit. It is 0 with no samples."""
        return self._divide(self.largest_sum, self.samples)

    @property
    def entropy(self) -> Array | None:
        """The mean entropy of a softmax's rows, in nats."""
        return None if self.entropy_sum is None else self._divide(self.entropy_sum, self.samples)

    @property
    def load(self) -> Array | None:
        """Each expert's fraction of its router's choices, or of its weight if it mixes them all."""
        total = self.magnitude.sum(self.unit_axes, keepdims=True)
        return self._divide(self.magnitude, total) if self.kind == "experts" else None

    def __add__(self, other: "Counts") -> "Counts":
        largest = self._array_module.maximum(self._largest_or_neg_inf, other._largest_or_neg_inf)
        return jax.tree.map(operator.add, self, other)._replace_largest(largest)

    def scale(self, weight: Any) -> "Counts":
        """Returns the sums times `weight`. A positive count stays positive if `weight` is."""
        xp = jnp if isinstance(weight, Array) else self._array_module
        # Where the sample count reaches the floor, all sums stop decaying, to keep their ratios.
        floor = _MIN_COUNT / xp.where(self.samples > 0, self.samples, 1)
        factor = xp.where(weight > 0, xp.maximum(xp.ones_like(floor) * weight, floor), weight)
        scaled = jax.tree.map(lambda total: total * factor, self)

        def clamp(old: Array, new: Array) -> Array:
            return xp.where((old > 0) & (factor > 0), xp.maximum(new, _MIN_COUNT), new)

        return replace(
            scaled,
            active=clamp(self.active, scaled.active),
            unsaturated=clamp(self.unsaturated, scaled.unsaturated),
        )

    def reduce(
        self, total: Callable[[Array], Array], maximum: Callable[[Array], Array]
    ) -> "Counts":
        """Joins parts, given the functions that take their sum and their maximum."""
        return jax.tree.map(total, self)._replace_largest(maximum(self._largest_or_neg_inf))

    @property
    def _largest_or_neg_inf(self) -> Array:
        return self._array_module.where(self.unreached, -np.inf, self.largest)

    def _replace_largest(self, largest: Array) -> "Counts":
        return replace(
            self, largest_sum=self._array_module.where(self.unreached, 0, largest) * self.samples
        )

    def scalars(self, dormancy: float = DORMANCY) -> dict[str, Array]:
        """Its figures over all its units, then those of each scanned layer, by `"[layer]/name"`."""
        flat = {f"/{name}": x for name, x in self._summarize(None, dormancy).items()}
        if self.layer_axes:
            rank = self.samples.ndim
            others = tuple(a for a in range(-rank, 0) if a not in self.layer_axes)
            by_layer = self._summarize(others, dormancy)
            for index in np.ndindex(*(self.samples.shape[a] for a in self.layer_axes)):
                flat |= {
                    f"{format_layer_index(index)}/{name}": x[index] for name, x in by_layer.items()
                }
        return flat

    def _summarize(self, axes: tuple[int, ...] | None, dormancy: float) -> dict[str, Array]:
        def mean(total: Any) -> Array:
            return self._divide(total.sum(axes), self.samples.sum(axes))

        largest = self._largest_or_neg_inf.max(axes)
        metrics = {
            "nonfinite": self.nonfinite.mean(axes),
            "largest": self._array_module.where(largest == -np.inf, 0, largest),
        }
        if self.kind in ("units", "heads"):
            metrics["saturated"] = self.saturated.mean(axes)
        if self.entropy_sum is not None:
            return metrics | {"entropy": mean(self.entropy_sum)}
        metrics["dead"] = self.dead.mean(axes)
        metrics["dormant"] = self.dormant(dormancy).mean(axes)
        if (load := self.load) is not None:
            return metrics | {"least_load": load.min(axes), "most_load": load.max(axes)}
        return metrics | {"active": mean(self.active), "magnitude": mean(self.magnitude)}


def format_layer_index(index: tuple[int, ...]) -> str:
    return "".join(f"[{i}]" for i in index)
