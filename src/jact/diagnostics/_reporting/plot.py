"""A report as a figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..._extras import require
from .rows import VERDICTS, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    "healthy": "#0072B2",
    "sparse": "#56B4E9",
    "dormant": "#F0E442",
    "saturated": "#E69F00",
    "dead": "#D55E00",
    "nonfinite": "#CC79A7",
    "unreached": "#999999",
}


def draw_figure(layers: Sequence[Row]) -> "Figure":
    pyplot = require("matplotlib.pyplot", "diagnostics")
    indices = np.arange(len(layers))
    # A gradient of None, 0 or inf cannot be drawn on a log scale.
    gradients = np.array([row.mean("gradient") or np.nan for row in layers])
    graded = bool(np.isfinite(gradients).any())
    size = (8, 1.4 + 0.26 * len(layers))
    fig, axes = pyplot.subplots(
        1, 1 + graded, figsize=size, sharey=True, squeeze=False, layout="constrained"
    )

    units = axes[0, 0]
    fractions = {v: np.array([100 * row[v].mean() for row in layers]) for v in VERDICTS}
    left = np.zeros(len(layers))
    for verdict, fraction in {"healthy": 100 - sum(fractions.values()), **fractions}.items():
        if np.any(fraction > 1e-9):
            units.barh(indices, fraction, left=left, color=_COLOURS[verdict], label=verdict)
            left = left + fraction
    units.set_yticks(indices, [row.label for row in layers], parse_math=False)
    units.set(xlim=(0, 100), ylim=(len(layers) - 0.5, -0.5), xlabel="units (%)")
    fig.legend(loc="outside upper center", ncols=4, frameon=False)
    if graded:
        axes[0, 1].semilogx(gradients, indices, "o-", color=_COLOURS["healthy"])
        # A decade on each side, so that small differences look small.
        finite = gradients[np.isfinite(gradients)]
        axes[0, 1].set(xlim=(finite.min() / 10, finite.max() * 10), xlabel="mean |gradient|")
        axes[0, 1].grid(alpha=0.3)
    return fig
