"""Restyles the curves and markers of a plot so that none hides another."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# Curves overlap where their distance is under this fraction of the y range: about a line width.
_OVERLAP_TOLERANCE = 0.006
_STRIPE_COUNT = 48
_POINTS_PER_STRIPE = 8
# Curves that only touch or cross overlap in fewer stripes than this, and are left solid.
_MIN_OVERLAP_STRIPES = 4
# In points.
_RING_WIDTH = 2.25


def get_markers(ax: Axes) -> list[Line2D]:
    """Returns the dots that `jact.plot` draws at jumps."""
    return [line for line in ax.lines if line.get_marker() == "o"]


def stripe_overlapping_curves(ax: Axes) -> bool:
    """Alternates the colours of curves where they overlap, and returns whether any do."""
    markers = get_markers(ax)
    curves = [line for line in ax.lines if line not in markers]
    stripes = np.linspace(*ax.dataLim.intervalx, _STRIPE_COUNT + 1)
    x = np.linspace(stripes[:-1], stripes[1:], _POINTS_PER_STRIPE, axis=1)
    # Indexed by curve, stripe and point. A stripe that contains a jump may contain NaN.
    y = np.array([np.interp(x, *curve.get_data()) for curve in curves])
    tolerance = _OVERLAP_TOLERANCE * np.ptp(ax.get_ylim())
    overlaps = (abs(y[:, None] - y) < tolerance).all(axis=-1)
    overlaps &= overlaps.sum(axis=-1, keepdims=True) >= _MIN_OVERLAP_STRIPES
    has_stripes = False
    for index, curve in enumerate(curves):
        curve_counts = overlaps[index].sum(axis=0)
        ranks = overlaps[index, :index].sum(axis=0)
        is_on_top = np.arange(_STRIPE_COUNT) % np.maximum(curve_counts, 1) == ranks
        is_on_top &= (curve_counts > 1) & ~_contains_jump(curve, stripes)
        if is_on_top.any():
            segments = (_join_with_nan(values[is_on_top]) for values in (x, y[index]))
            ax.plot(*segments, color=curve.get_color(), zorder=2.5, solid_capstyle="butt")
            has_stripes = True
    return has_stripes


def _contains_jump(curve: Line2D, stripes: np.ndarray) -> np.ndarray:
    x, y = curve.get_data()
    jumps = x[np.isnan(y)]
    # A jump on the boundary between two stripes counts for both.
    return (np.sign(jumps - stripes[:-1, None]) != np.sign(jumps - stripes[1:, None])).any(axis=1)


def _join_with_nan(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows, ((0, 0), (0, 1)), constant_values=np.nan).ravel()


def nest_overlapping_markers(ax: Axes) -> bool:
    """Enlarges each marker that another covers into a ring, and returns whether any was covered."""
    counts = Counter()
    scale = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) / 100
    # Closed dots have the higher zorder, so they stay innermost.
    for marker in sorted(get_markers(ax), key=lambda line: -line.zorder):
        position = tuple(np.round(marker.get_xydata()[0] / scale))
        depth = counts[position]
        marker.set(markersize=marker.get_markersize() + 2 * _RING_WIDTH * depth)
        marker.set(zorder=4 - 0.01 * depth)
        counts[position] += 1
    return counts.total() > len(counts)
