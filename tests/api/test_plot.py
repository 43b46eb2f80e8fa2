"""`jact.plot`, tested through the lines and markers of its figure."""

import math
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jact
from jact._extras import require


@pytest.fixture(autouse=True)
def _use_headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def get_curves(ax):
    return [line for line in ax.lines if line.get_marker() != "o"]


def get_markers(ax):
    """Returns the filled markers and the hollow markers, each as sorted (x, y) pairs."""
    markers = {True: [], False: []}
    for line in set(ax.lines) - set(get_curves(ax)):
        filled = line.get_markerfacecolor() == line.get_color()
        markers[filled].append(tuple(line.get_xydata()[0].round(3)))
    return sorted(markers[True]), sorted(markers[False])


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("function", [jact.tanh, jnp.tanh, np.tanh, math.tanh])
def test_draws_the_value_and_the_derivative_of_any_callable(function):
    values, derivatives = jact.plot(function).axes
    x, y = get_curves(values)[0].get_data()
    np.testing.assert_allclose(y, np.tanh(x), atol=1e-6)
    np.testing.assert_allclose(get_curves(derivatives)[0].get_ydata(), np.cosh(x) ** -2, atol=1e-4)
    assert get_markers(values) == get_markers(derivatives) == ([], [])


@pytest.mark.parametrize("domain", [(-4, 4), (-3.3, 4.123)])
@pytest.mark.parametrize(
    ("function", "filled", "hollow"),
    [
        (jact.relu, [(0, 0)], [(0, 1)]),
        (jax.nn.leaky_relu, [(0, 1)], [(0, 0.01)]),
        (partial(jact.relu, kink_grad="mean"), [(0, 0.5)], [(0, 0), (0, 1)]),
        (partial(jact.hard_tanh, low=-0.3), [(-0.3, 1), (1, 1)], [(-0.3, 0), (1, 0)]),
        (jact.hard_silu, [(-3, 0), (3, 1)], [(-3, -0.5), (3, 1.5)]),
    ],
)
def test_kink_has_filled_marker_at_its_gradient(function, filled, hollow, domain):
    values, derivatives = jact.plot(function, domain=domain).axes
    assert get_markers(values) == ([], [])
    assert get_markers(derivatives) == (filled, hollow)
    assert np.isnan(get_curves(derivatives)[0].get_ydata()).sum() == len(filled)


@pytest.mark.parametrize("function", [jact.thresholded_relu, lambda x: x if x > 1 else 0])
def test_discontinuity_has_markers_and_no_derivative_spike(function):
    values, derivatives = jact.plot(function).axes
    assert get_markers(values) == ([(1, 0)], [(1, 1)])
    assert np.nanmax(get_curves(derivatives)[0].get_ydata()) == pytest.approx(1)


@pytest.mark.parametrize("function", [jact.sine, jact.exponential, jact.log1mexp, jnp.tan])
def test_steep_curve_or_pole_has_no_markers(function):
    assert [get_markers(ax) for ax in jact.plot(function).axes] == [([], [])] * 2


def test_single_axes_shows_derivatives_dashed_in_same_color():
    figure, ax = plt.subplots()
    assert jact.plot(jact.silu, jact.tanh, ax=ax) is figure
    assert [line.get_linestyle() for line in ax.lines] == ["-", "--", "-", "--"]
    first, first_derivative, second, second_derivative = (line.get_color() for line in ax.lines)
    assert first == first_derivative != second == second_derivative


def test_derivative_false_omits_derivative():
    (ax,) = jact.plot(jact.relu, derivative=False).axes
    assert len(ax.lines) == 1


def test_the_legend_names_each_function():
    functions = (jact.relu, partial(jact.elu, alpha=0.5), lambda x: x > 0)
    assert get_legend_labels(jact.plot(*functions).axes[0]) == ["relu", "elu(alpha=0.5)", "lambda"]
    assert get_legend_labels(jact.plot(jact.relu, labels=["ReLU"]).axes[0]) == ["ReLU"]


@pytest.mark.parametrize(
    ("functions", "options", "error", "message"),
    [
        ((), {}, TypeError, "at least one function"),
        (("relu",), {}, TypeError, "jact.get"),
        ((jact.relu,), {"domain": (1, 1)}, ValueError, "increasing order"),
        ((jact.relu,), {"domain": 4}, ValueError, "two finite numbers"),
        ((jact.relu,), {"labels": ["a", "b"]}, ValueError, "one string for each"),
        ((jact.relu,), {"ax": "left"}, TypeError, "Matplotlib Axes"),
        ((lambda x: jnp.stack([x, x]),), {}, ValueError, r"shape \(2,\)"),
    ],
)
def test_invalid_argument_raises_and_leaves_no_open_figure(functions, options, error, message):
    with pytest.raises(error, match=message):
        jact.plot(*functions, **options)
    assert not plt.get_fignums()


def test_without_matplotlib_the_error_names_the_extra():
    script = "import sys; sys.modules['matplotlib'] = None; import jact; jact.plot(jact.relu)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in run.stderr


def test_a_broken_package_is_not_reported_as_missing(tmp_path, monkeypatch):
    (tmp_path / "broken_package.py").write_text("import absent_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="No module named 'absent_dependency'"):
        require("broken_package", "plot")
