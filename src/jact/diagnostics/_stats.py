"""`Stats`: what `watch` returns."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import jax
from jax import Array, lax
from jax.typing import ArrayLike

from ._counting.counts import DORMANCY, Counts


@jax.tree_util.register_pytree_node_class
class Stats(Mapping[str, Counts]):
    """The `Counts` of each site, by name and in call order.

    `a + b` joins batches and `psum` joins devices. A number scales them, so
    `0.99 * average + 0.01 * stats` is a moving average.

    Attributes:
        unseen: The parts of the function that may hold activations which were not counted.
    """

    # Keeps NumPy from treating it as a sequence in `np.float32(0.9) * stats`.
    __array_ufunc__ = None

    def __init__(self, counts: Mapping[str, Counts], unseen: tuple[str, ...] = ()) -> None:
        self._counts, self.unseen = dict(counts), unseen

    def __getitem__(self, name: str) -> Counts:
        return self._counts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)

    def __repr__(self) -> str:
        return f"Stats({self._counts}, unseen={self.unseen})"

    def __add__(self, other: "Stats") -> "Stats":
        if not isinstance(other, Stats):
            return NotImplemented
        lhs, rhs = ({n: c.samples.shape for n, c in s.items()} for s in (self, other))
        if lhs != rhs:
            raise ValueError(
                f"Stats: both operands must have the same sites and units, got {lhs} and {rhs}. "
                "If a site's size depends on the batch, exclude it or pass unit_axis."
            )
        counts = {name: each + other[name] for name, each in self.items()}
        return Stats(counts, tuple(dict.fromkeys(self.unseen + other.unseen)))

    def __radd__(self, other: int) -> "Stats":
        # Lets `sum` start from 0.
        return self if other == 0 else NotImplemented

    def __mul__(self, weight: ArrayLike) -> "Stats":
        if isinstance(weight, Stats) or jax.numpy.ndim(weight):
            raise TypeError(f"Stats: the multiplier must be a scalar, got {weight!r:.60}.")
        return self._map(lambda counts: counts.scale(weight))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float | Array) -> "Stats":
        return self * (1 / divisor)

    def psum(self, axis_name: Hashable) -> "Stats":
        """Joins the statistics of the devices along a mapped axis.

        `jax.lax.psum(stats, axis_name)` does too, but makes `largest` the mean of the devices'.
        """
        sums, maxima = (lambda x: lax.psum(x, axis_name)), (lambda x: lax.pmax(x, axis_name))
        return self._map(lambda counts: counts.reduce(sums, maxima))

    def _map(self, change: Callable[[Counts], Counts]) -> "Stats":
        return Stats({name: change(counts) for name, counts in self.items()}, self.unseen)

    def scalars(self, dormancy: float = DORMANCY) -> dict[str, Array]:
        """A flat dict for a logger, with keys such as `"hidden.0/relu/dead"`.

        `dead`, `saturated`, `nonfinite` and `dormant` are fractions of the site's units. `dormant`
        includes dead units, as in ReDo. `active` is the fraction of outputs that were active, and
        `magnitude` and `largest` are the mean and the maximum of |output|. A softmax has `entropy`,
        and a router `least_load` and `most_load`. A scanned layer adds keys such as
        `"layers/relu[3]/dead"`.
        """
        return {
            name + key: x
            for name, counts in self.items()
            for key, x in counts.scalars(dormancy).items()
        }

    def tree_flatten(self) -> tuple[tuple[Counts, ...], Any]:
        return tuple(self.values()), (tuple(self), self.unseen)

    @classmethod
    def tree_unflatten(cls, static: Any, counts: tuple[Counts, ...]) -> "Stats":
        return cls(dict(zip(static[0], counts, strict=True)), static[1])
