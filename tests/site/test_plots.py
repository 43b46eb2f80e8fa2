"""The plots on the function pages show what their legends and captions say."""

import itertools
import re

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb

from jact._core.registry import ACTIVATIONS
from tools.site import overlaps, plots, views
from tools.site.figures import STYLE

SWEEPS = [(name, parameter) for name in ACTIVATIONS for parameter in views.get_sweeps(name)]
# As a fraction of the y range, which includes 0: about three line widths.
MIN_SEPARATION = 0.03
# In points, for a 10-point font.
CHARACTER_WIDTH = 6.4


@pytest.mark.parametrize(("name", "parameter"), SWEEPS)
def test_every_pair_of_curves_in_a_sweep_differs_visibly(name, parameter):
    plot = views.make_sweep_plot(name, parameter)
    x = np.linspace(*plot.domain, 201)
    # Indexed by curve, panel (value or derivative) and x.
    samples = np.array([curve.sample(x) for curve in plot.curves.values()])
    y_ranges = samples.max(axis=(0, 2), initial=0) - samples.min(axis=(0, 2), initial=0)
    assert len(samples) > 1
    for lhs, rhs in itertools.combinations(samples, 2):
        assert (abs(lhs - rhs).max(axis=1) > MIN_SEPARATION * y_ranges).any()


@pytest.mark.parametrize(
    ("name", "panel_index"), [("hardmax", 0), ("hardmax", 1), ("sparsemax", 0)]
)
def test_every_output_is_visible_where_outputs_coincide_at_zero(name, panel_index):
    with mpl.rc_context(STYLE):
        ax = plots.plot_curves(views.make_plots(name)["outputs"])[panel_index]
        curves = [line for line in ax.lines if line not in overlaps.get_markers(ax)]
        assert overlaps.stripe_overlapping_curves(ax)
        canvas = FigureCanvasAgg(ax.figure)
        canvas.draw()
    image = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255
    # For x > 2, outputs 1 and 2 are both 0.
    (start, row), (stop, _) = ax.transData.transform([(2, 0), (4, 0)]).astype(int)
    for curve in curves[1:]:
        distances = abs(image[row - 1 : row + 2, start:stop] - to_rgb(curve.get_color())).max(-1)
        assert (distances.min(axis=0) < 0.02).mean() > 0.2


def test_no_y_tick_label_is_clipped_by_the_edge_of_its_figure(site):
    right_aligned = re.compile(r'text-anchor: end[^>]* x="([\d.]+)"[^>]*>(−[\d.]+)<')
    labels = [
        (path.name, float(x), text)
        for path in (site / "figures/functions").glob("*-light.svg")
        for x, text in right_aligned.findall(path.read_text("utf-8"))
    ]
    assert labels
    assert [(name, text) for name, x, text in labels if x < CHARACTER_WIDTH * len(text)] == []


def test_a_stripe_does_not_bridge_a_jump():
    with mpl.rc_context(STYLE):
        _, ax = plots.plot_curves(views.make_sweep_plot("threshold", "value"))
    assert overlaps.stripe_overlapping_curves(ax)
    # The derivative is constant on each side of the jump.
    assert not any((abs(np.diff(line.get_ydata())) > 0.5).any() for line in ax.lines)


def test_coincident_markers_get_different_sizes():
    with mpl.rc_context(STYLE):
        ax, _ = plots.plot_curves(views.make_plots("hardmax")["outputs"])
    assert overlaps.nest_overlapping_markers(ax)
    markers = [(*m.get_xydata()[0], m.get_markersize()) for m in overlaps.get_markers(ax)]
    assert len(set(markers)) == len(markers) == 4


@pytest.mark.parametrize(
    ("name", "has_markers"), [("hardmax", True), ("sparsemax", True), ("softmax", False)]
)
def test_a_plot_explains_its_markers_if_it_has_any(page, name, has_markers):
    page.goto(f"functions/{name}/")
    assert page.get_by_text("A closed dot is").count() == has_markers
