"""Each activation is recognised, and each unit gets the expected verdict."""

import functools
import gc
import sys
import weakref

import jax
import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jact
from jact._core.registry import ACTIVATIONS
from jact.diagnostics import diagnose, tap, watch

from .models import (
    X,
    apply_mlp,
    apply_stacked,
    compute_mlp_loss,
    find_indices,
    make_mlp_params,
    make_stacked_params,
    sample_cases,
    sample_normal,
)

# Three units, with inputs near -30, 0 and 30.
TAILS = np.linspace(-1, 1, 8, dtype=np.float32)[:, None] + np.float32([-30, 0, 30])

# The sign function, with the gradient of a hard tanh (a straight-through estimator).
binary = jax.custom_vjp(lambda x: jnp.sign(x))
binary.defvjp(lambda x: (jnp.sign(x), x), lambda x, g: (jnp.where(abs(x) <= 1, g, 0),))

# Each entry is (function, dead unit indices, saturated unit indices).
CASES = {
    "relu": (jact.relu, [0], []),
    "gelu": (jact.gelu, [0], []),
    "relu6": (jact.relu6, [0], [2]),
    "sigmoid": (jact.sigmoid, [], [0, 2]),
    "hard_sigmoid": (jact.hard_sigmoid, [], [0, 2]),
    "tanh": (jact.tanh, [], [0, 2]),
    "elu": (jact.elu, [], [0]),
    "leaky_relu": (lambda x: jact.leaky_relu(x, jnp.full(3, 0.2)), [], []),
    "hard_shrink": (lambda x: jact.hard_shrink(x, 2.0), [1], []),
    "soft_cap": (lambda x: jact.soft_cap(x, 50.0), [], []),
    "xielu": (jact.xielu, [], []),
    "rrelu": (lambda x: jact.rrelu(x, jax.random.key(0, impl="rbg")), [], []),
    "swiglu": (lambda x: jact.swiglu(x, -x), [0], []),
    "clamped_swiglu": (lambda x: jact.clamped_swiglu(x, x), [0], [2]),
    "gated": (lambda x: jact.gated(jact.tanh, x, x), [], [0, 2]),
    "glu": (lambda x: jact.glu(jnp.concatenate([0 * x + 1, x], 1)), [], [0, 2]),
    "nn.relu6": (jax.nn.relu6, [0], [2]),
    "nn.sigmoid": (jax.nn.sigmoid, [], [0, 2]),
    "nn.gelu": (jax.nn.gelu, [0], []),
    "tapped.gelu": (tap(lambda x: x * jax.nn.sigmoid(1.7 * x), "gelu"), [0], []),
    "tapped.shallow": (tap(lambda x: 1e-3 * jnp.tanh(x), "shallow"), [], [0, 2]),
    "tapped.binary": (tap(binary, "binary"), [], [0, 2]),
    "defined.arc": (lambda x: jact.define(jnp.arctan, name="arc")(x), [], [0, 2]),
}


@sample_cases("case", list(CASES))
def test_dead_and_saturated_units_are_detected(case):
    fn, dead, saturated = CASES[case]
    ((name, counts),) = jax.jit(watch(fn))(TAILS)[1].items()
    assert name == case.rpartition(".")[2]
    assert (find_indices(counts.dead), find_indices(counts.saturated)) == (dead, saturated)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_counts_are_exact(dtype):
    x = jnp.tile(TAILS, (601, 1)).astype(dtype)
    counts = jax.jit(watch(jact.tanh))(x)[1]["tanh"]
    assert counts.unsaturated.tolist() == [0, 4808, 0]


def test_recognises_every_activation():
    def get_site_names(fn, dtype=jnp.float32):
        return list(jax.eval_shape(watch(fn), X.astype(dtype))[1])

    for name, entry in ACTIVATIONS.items():
        if entry.kind == "elementwise" and entry.op.has_defaults and name != "identity":
            assert get_site_names(entry.function) == [name]
            if hasattr(jax.nn, name):
                assert get_site_names(getattr(jax.nn, name)) == [name]
    exact = functools.partial(jax.nn.gelu, approximate=False)
    assert (
        get_site_names(exact)
        == get_site_names(exact, jnp.bfloat16)
        == get_site_names(jax.vmap(jax.nn.gelu))
        == ["gelu"]
    )


def test_tap_distinguishes_input_from_closure():
    def apply_model(shift, x):
        return tap(lambda x: jnp.maximum(x + shift, 0), "ramp")(x)

    out, stats = jax.jit(watch(apply_model))(jnp.zeros_like(TAILS), TAILS)
    np.testing.assert_array_equal(out, np.maximum(TAILS, 0))
    assert stats["ramp"].active.tolist() == [0, 4, 8]


def test_tap_raises_for_invalid_function():
    with pytest.raises(TypeError, match=r"tap\(f\)\(x\)"):
        tap(X)
    with pytest.raises(ValueError, match="sum must be elementwise"):
        tap(jnp.sum)(X)


def test_each_verdict_selects_expected_units():
    x = np.ones((100, 7), np.float32)
    x[1:, 1], x[0, 1] = -1, 5.9
    x[:, 2], x[:, 3], x[:, 4] = -1, 1e-3, 7
    x[:, 5], x[3, 6] = np.nan, -np.inf

    def get_verdicts(**options):
        (site,) = diagnose(lambda _, x: jact.relu6(x), None, np.split(x, 2), **options).sites
        assert site.samples.tolist() == [100] * 7
        return [
            find_indices(getattr(site, v))
            for v in ("sparse", "dead", "dormant", "saturated", "nonfinite")
        ]

    assert get_verdicts() == [[1], [2], [3], [4], [5, 6]]
    assert get_verdicts(dormancy=0.05) == [[], [2], [1, 3], [4], [5, 6]]
    assert get_verdicts(sparsity=0, dormancy=0) == [[], [2], [], [4], [5, 6]]


def test_saturation_threshold_is_applied():
    # tanh'(2) is 7% of tanh'(0).
    x = jnp.array([[2.0], [-2.0]])
    results = [
        jax.jit(watch(jact.tanh, saturation=s))(x)[1]["tanh"].saturated for s in (0.06, 0.08)
    ]
    assert np.ravel(results).tolist() == [False, True]


@pytest.mark.parametrize(("gain", "problem"), [(0.05, "vanishing"), (20, "exploding")])
def test_vanishing_and_exploding_gradients_are_detected_per_layer(gain, problem):
    def compute_loss(weights, x):
        return jax.lax.scan(lambda x, w: (jact.relu(x @ w), None), x, weights)[0].sum()

    weights = np.tile(gain * np.eye(5, dtype=np.float32), (5, 1, 1))
    report = diagnose(compute_loss, weights, [abs(X), abs(X[:7])])
    (site,) = report.sites
    np.testing.assert_allclose(site.gradient[:, 0], float(gain) ** np.arange(4, -1, -1), rtol=1e-5)
    assert getattr(site, problem).tolist() == [True, True, False, False, False]
    assert (site.vanishing ^ site.exploding).sum() == 2
    assert any(f"gradient {problem[:6]}" in line for line in report.advice)


def test_gradient_is_omitted_without_loss_or_reverse_mode():
    def compute_loss_with_while(params, x):
        return jax.lax.while_loop(lambda v: v > 1, lambda v: v / 2, compute_mlp_loss(params, x))

    assert diagnose(apply_mlp, make_mlp_params(), [X]).sites[0].gradient is None
    report = diagnose(compute_loss_with_while, make_mlp_params(), [X])
    assert find_indices(report["one/relu"].dead) == [1, 4]
    assert "Not seen: gradients" in str(report)


def test_batches_are_garbage_collected():
    weak_references = []

    def generate_batches():
        for i in range(6):
            weak_references.append(weakref.ref(x := X + i))
            yield {"x": x, "source": "train"}
        gc.collect()
        assert sum(ref() is not None for ref in weak_references) <= 2

    report = diagnose(
        lambda p, batch: apply_mlp(p, batch["x"]), make_mlp_params(), generate_batches()
    )
    assert report.sites[0].samples[0] == 6 * len(X)


def test_progress_bar_shows_in_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    diagnose(apply_mlp, make_mlp_params(), iter([X]))
    assert "Diagnosing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fn", "batches", "options", "error", "message"),
    [
        (apply_mlp, iter([]), {}, ValueError, "batches is empty"),
        (apply_mlp, {"x": X}, {}, TypeError, r"pass \[batch\]"),
        (lambda p, x: x, [X], {}, ValueError, "diagnose: found no activation"),
        (apply_mlp, [X], {"dormancy": -1}, ValueError, "dormancy must be"),
        (apply_mlp, [X], {"gradient_ratio": 0.1}, ValueError, "gradient_ratio must be"),
    ],
)
def test_invalid_argument_raises(fn, batches, options, error, message):
    with pytest.raises(error, match=message):
        diagnose(fn, make_mlp_params(), batches, **options)


def test_site_names_are_escaped_in_text_and_html():
    name = "<b>[/bold]$_$"
    weights = {name: sample_normal(0, 5, 4) * np.float32([1, 1, 1, 0])}
    report = diagnose(lambda p, x: jact.relu(x @ p[name]).sum(), weights, [X])
    header, _, row, *_ = str(report).splitlines()
    cells = dict(zip(header.split(), row.split(), strict=True))
    assert [cells[c] for c in ("site", "units", "samples", "dead")] == [
        f"{name}/relu",
        "4",
        "24",
        "1",
    ]
    assert f"Dead units at {name}/relu." in str(report)
    assert "<b>" not in report._repr_html_()
    assert "<td>&lt;b&gt;[/bold]$_$/relu</td>" in report._repr_html_()
    with pytest.raises(KeyError, match="No site is named 'relu'"):
        report["relu"]


def test_plot_has_a_bar_for_each_layer():
    matplotlib.use("agg")
    report = diagnose(lambda p, x: apply_stacked(p, x).sum(), make_stacked_params(), [X])
    figure = report.plot()
    plt.close(figure)
    units, gradients = figure.axes
    (dead,) = (bars for bars in units.containers if bars.get_label() == "dead")
    np.testing.assert_allclose([bar.get_width() for bar in dead], 20 * report.sites[0].dead.sum(1))
    assert len(gradients.lines[0].get_xdata()) == 3


def test_missing_dependency_error_names_the_extra(monkeypatch):
    report = diagnose(apply_mlp, make_mlp_params(), [X])
    for module in ("rich.console", "matplotlib.pyplot"):
        monkeypatch.setitem(sys.modules, module, None)
    for use in (report.__str__, report.plot):
        with pytest.raises(ModuleNotFoundError, match='"diagnostics" extra'):
            use()
