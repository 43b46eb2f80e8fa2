"""A unit's verdict depends on its values, not on its function's name or implementation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import jact
from jact.diagnostics import diagnose, revive, watch

from .models import (
    X,
    apply_affine,
    assert_trees_close,
    find_indices,
    make_dense_params,
    sample_cases,
    sample_normal,
)


def make_samples_near(*centres):
    """Returns 8 samples for each unit, within 0.05 of its entry in `centres`."""
    return np.linspace(-0.05, 0.05, 8, dtype=np.float32)[:, None] + np.float32(centres)


def get_verdicts(fn, *args):
    ((name, counts),) = jax.jit(watch(fn))(*args)[1].items()
    return name, find_indices(counts.dead), find_indices(counts.saturated)


GATED = {
    "swiglu": jact.swiglu,
    "silu": lambda g, v: jax.nn.silu(g) * v,
    "value first.silu": lambda g, v: v * jact.silu(g),
    "widened.silu": lambda g, v: jax.nn.silu(g).astype(jnp.bfloat16) * v.astype(jnp.bfloat16),
    "written out.silu": lambda g, v: g * jax.nn.sigmoid(g) * v,
    "gelu": lambda g, v: jax.nn.gelu(g) * v,
}


@sample_cases("form", list(GATED))
def test_gated_unit_is_classified_by_its_product(form):
    gate, value = make_samples_near(-1.3, -30, 1, 1, -3), np.float32([[2, 2, 0, 0.1, 50]] * 8)
    assert get_verdicts(GATED[form], gate, value) == (form.rpartition(".")[2], [1, 2], [])
    assert get_verdicts(GATED[form], gate, 1e-6 * value)[1] == [1, 2], "a small layer is not dead"


@pytest.mark.parametrize(
    ("fn", "dead"),
    [
        (lambda z: jact.silu(z, beta=0.1), []),
        (lambda z: jact.silu(z, beta=jnp.array([0.1, 10.0, 0.1])), [1]),
        (jact.define(lambda z: jnp.where(z > 0, z, 0.1 * z), name="relu"), []),
        (jact.define(lambda z: jnp.maximum(z, 0), name="leaky_relu"), [0, 1, 2]),
        (lambda z: jact.leaky_relu(z, jnp.array([0.0, 0.2, 0.0])), [0, 2]),
        (lambda z: jact.relu(-z), []),
        (jact.define(lambda z: jnp.exp(-z * z), name="sigmoid"), [0, 1, 2]),
        (jact.define(lambda z: jnp.minimum(z, 0), name="gelu"), []),
    ],
)
def test_verdict_is_independent_of_name_and_input_sign(fn, dead):
    assert get_verdicts(fn, make_samples_near(-5, -5, -5))[1:] == (dead, [])


def test_product_with_targets_is_not_a_gated_unit():
    def compute_loss(p, x, targets):
        return (jact.relu(apply_affine(p, x)) * targets).sum()

    assert get_verdicts(
        compute_loss, make_dense_params(0, 5, 3, [1]), X, np.zeros((24, 3), np.float32)
    )[1] == [1]


def test_saturation_is_relative_to_per_unit_max_derivative():
    slopes = jnp.array([1e-3, 100.0])
    results = get_verdicts(lambda z: jact.hard_sigmoid(z, slope=slopes), make_samples_near(1, 1))
    assert results[1:] == ([], [1])


@pytest.mark.slow
def test_vmapped_parameters_align_with_units():
    fn = jax.vmap(jact.leaky_relu, (1, 0), 1)
    _, stats = watch(fn, unit_axis=0)(make_samples_near(-5, -5, -5), jnp.array([0.0, 0.2, 0.0]))
    assert find_indices(stats["leaky_relu"].dead) == [0, 2]


@pytest.mark.parametrize("name", ["glu", "swiglu", "softmax", "maxout", "identity"])
def test_a_defined_function_may_have_any_name(name):
    assert get_verdicts(jact.define(jnp.tanh, name=name), make_samples_near(0, 9)) == (
        name,
        [],
        [1],
    )


@pytest.mark.parametrize("fn", [jact.exponential, jact.relu2, jact.softplus, jact.sine, jact.snake])
@pytest.mark.parametrize("scale", [1e-5, 1])
@pytest.mark.slow
def test_unit_scale_and_small_inputs_are_not_flagged(fn, scale):
    assert get_verdicts(fn, scale * X)[1:] == ([], [])


@pytest.mark.parametrize(
    ("name", "fn"),
    [
        ("silu", lambda x: x * jax.nn.sigmoid(x)),
        ("silu", lambda x: jact.sigmoid(1.702 * x) * x),
        ("silu", lambda x: x / (1 + jnp.exp(-x))),
        ("relu", lambda x: jnp.maximum(x, 0)),
        ("relu", lambda x: jnp.maximum(0.0, x)),
        ("relu", lambda x: jnp.clip(x, 0)),
        ("relu", lambda x: jnp.where(x > 0, x, 0)),
        ("relu", lambda x: x * (x > 0)),
        ("gelu", lambda x: 0.5 * x * (1 + jax.lax.erf(x / 2**0.5))),
        ("gelu", lambda x: 0.5 * x * (1 + jnp.tanh(0.8 * (x + 0.045 * x * x * x)))),
        ("mish", lambda x: x * jnp.tanh(jax.nn.softplus(x))),
        ("hard_silu", lambda x: x * jax.nn.relu6(x + 3) / 6),
        ("formula", lambda x: jax.nn.relu(x) * jnp.tanh(x)),
    ],
)
def test_inline_formula_is_one_site(name, fn):
    assert get_verdicts(fn, make_samples_near(-30, 0, 30)) == (name, [0], [])


def test_inline_leaky_relu_is_not_dead():
    for fn in (lambda x: jnp.maximum(x, 0.1 * x), lambda x: jnp.where(x >= 0, x, 0.1 * x)):
        assert get_verdicts(fn, make_samples_near(-30, 0, 30)) == ("leaky_relu", [], [])


TWO_SIDED = {
    "difference": lambda h, a: jax.nn.relu(h) - a * jax.nn.relu(-h),
    "Keras": lambda h, a: jax.nn.relu(h) + -a * jax.nn.relu(-h),
    "minimum": lambda h, a: jnp.maximum(h, 0) + a * jnp.minimum(h, 0),
    "linear leak": lambda h, a: jact.relu(h) + a * h,
}


@pytest.mark.parametrize("fn", TWO_SIDED.values(), ids=TWO_SIDED)
def test_prelu_as_sum_is_dead_only_where_slope_is_zero(fn):
    slopes = np.float32([0.25, 0.25, 0])
    assert get_verdicts(fn, make_samples_near(30, -30, -30), slopes)[1:] == ([2], [])


def test_hinge_loss_and_division_guard_are_not_sites():
    def compute_loss(p, x):
        margins = jact.tanh(apply_affine(p, x)).sum(1) / jnp.where(x[:, 0] > 0, x[:, 0], 1)
        counts = abs(x).sum(1)
        return jnp.maximum(0, 1 - margins) / jnp.where(counts > 0, counts, 1)

    assert get_verdicts(compute_loss, make_dense_params(0, 5, 3), X)[0] == "w/tanh"


@pytest.mark.parametrize("norm", [linen.LayerNorm(), linen.GroupNorm(1), linen.RMSNorm()])
def test_variance_clamp_is_not_a_site(norm):
    model = linen.Sequential([linen.Dense(4), norm, linen.relu])
    variables = jax.eval_shape(model.init, jax.random.key(0), X)
    assert list(jax.eval_shape(watch(model.apply), variables, X)[1]) == ["layers_0/relu"]


def test_revive_skips_active_unit_with_negative_gate():
    def apply_model(p, x):
        return apply_affine(
            p["down"], jax.nn.silu(apply_affine(p["gate"], x)) * apply_affine(p["up"], x)
        )

    params = {
        "gate": make_dense_params(0, 5, 6),
        "up": make_dense_params(1, 5, 6),
        "down": make_dense_params(2, 6, 3),
    }
    params["gate"] = {"w": 0.01 * sample_normal(0, 5, 6), "b": np.full(6, -1.3, np.float32)}
    report = diagnose(apply_model, params, [X])
    assert report.advice == []
    assert_trees_close(revive(report, params, jax.tree.map(np.ones_like, params))[0], params, 0)
