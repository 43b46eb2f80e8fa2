"""The verdicts on one site."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Site:
    """One call of an activation. Each array has an entry for each unit, head or expert.

    In a scan over layers, the arrays have a row for each layer. A unit is at most one of
    `unreached`, `nonfinite`, `dead`, `saturated`, `dormant` and `sparse`, in that order.

    Attributes:
        name: The layer that feeds it, and the function.
        function: The function alone.
        kind: "units", attention "heads", a router's "experts", or another softmax's "output".
        layers: The shape of the leading axes that come from scans.
        samples: How many samples are behind each verdict.
        activity: The fraction of them on which the unit's output or derivative was not negligible.
        score: ReDo's score: the unit's mean |output| over its layer's mean.
        largest: The largest |output|, or a softmax's largest logit.
        entropy: The mean entropy of a softmax's rows in nats, or None.
        load: Each expert's fraction of its router's choices, or None.
        unreached: No sample reached the unit.
        nonfinite: An input or an output was NaN or infinite.
        dead: It was never active, or no sample chose the expert.
        saturated: It was saturated on every sample, or the head's attention has collapsed.
        dormant: Its score is at most `dormancy`.
        sparse: It is alive, but active on at most `sparsity` of the samples.
        gradient: The mean |gradient| of the loss at its input, if that could be measured.
        vanishing: For each layer, whether its gradient is far below the last site's.
        exploding: The same for far above, or not finite.
    """

    name: str
    function: str
    kind: str
    layers: tuple[int, ...]
    samples: np.ndarray
    activity: np.ndarray
    score: np.ndarray
    largest: np.ndarray
    entropy: np.ndarray | None
    load: np.ndarray | None
    unreached: np.ndarray
    nonfinite: np.ndarray
    dead: np.ndarray
    saturated: np.ndarray
    dormant: np.ndarray
    sparse: np.ndarray
    gradient: np.ndarray | None
    vanishing: np.ndarray
    exploding: np.ndarray
    # Finding the weights takes time, so it is deferred until `obstacle` is read.
    _obstacle: Callable[[], str | None] | str | None

    @property
    def obstacle(self) -> str | None:
        """The reason that this site cannot be revived, or None."""
        return self._obstacle() if callable(self._obstacle) else self._obstacle

    def __getstate__(self) -> dict:
        return vars(self) | {"_obstacle": self.obstacle}

    def __repr__(self) -> str:
        return (
            f"Site({self.name!r}, units={self.dead.shape}, dead={self.dead.sum()}, "
            f"saturated={self.saturated.sum()})"
        )
