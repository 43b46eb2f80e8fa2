"""Continual backpropagation's selection: a fixed fraction of the least useful mature units.

Dohare et al., "Loss of plasticity in deep continual learning", Nature 632 (2024).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# The decay of the moving average in each step, as in the paper.
_DECAY = 0.99


class Utilities(NamedTuple):
    """The state of one site, with a row for each layer.

    Attributes:
        average: A moving average of each unit's mean |output| times its sum of |outgoing weights|.
        age: The number of steps since the unit was replaced.
        credit: The fraction of a unit that each layer has yet to replace.
    """

    average: Array
    age: Array
    credit: Array

    @classmethod
    def make_zeros(cls, layer_count: int, unit_count: int) -> "Utilities":
        widths = unit_count, unit_count, 1
        return cls(*(jnp.zeros((layer_count, width), jnp.float32) for width in widths))

    def select_units(
        self, contribution: Array, step_count: int, rate: float, maturity: int
    ) -> tuple[Array, "Utilities"]:
        """Returns the units to replace after `step_count` more steps, and the new state."""
        decay, age = _DECAY**step_count, self.age + step_count
        # A checkpoint may hold a non-finite average, and a NaN batch gives no contribution.
        previous = jnp.where(jnp.isfinite(self.average), self.average, 0)
        average = decay * previous + (1 - decay) * contribution
        average = jnp.where(jnp.isfinite(average), average, previous)
        is_mature = age > maturity
        credit = self.credit + rate * step_count * is_mature.sum(1, jnp.float32, keepdims=True)
        utility = jnp.where(is_mature, average / (1 - _DECAY**age), math.inf)
        ranks = jnp.argsort(jnp.argsort(utility)).astype(jnp.float32)
        selected = is_mature & jnp.isfinite(contribution) & (ranks < jnp.floor(credit))
        return selected, Utilities(average, age, credit % 1)

    def reset_units(self, selected: Array) -> "Utilities":
        average, age = (jnp.where(selected, 0, x) for x in (self.average, self.age))
        return self._replace(average=average, age=age)
