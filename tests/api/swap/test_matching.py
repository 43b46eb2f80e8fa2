"""Only exact matches of an activation are swapped, with their operands bound by name."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from jax import lax, nn

import jact
from jact import diagnostics

X = np.float32(np.random.default_rng(0).normal(0, 2, (4, 4)))
PARAMS = {"w": np.eye(4, dtype=np.float32)}


def test_a_softmax_shifted_by_the_global_maximum_is_not_matched():
    def normalize(x):
        weights = jnp.exp(x - x.max())
        return weights / weights.sum(-1, keepdims=True)

    np.testing.assert_array_equal(jact.swap(normalize)(jnp.zeros((2, 2))), np.full((2, 2), 0.5))
    assert list(diagnostics.watch(lambda x: normalize(nn.relu(x)))(X)[1]) == ["relu"]


def test_keyword_operands_are_bound_by_name():
    def apply_model(x):
        return nn.leaky_relu(x=x, negative_slope=0.2)

    x = jnp.array([-2.0, 1.0, 3.0])
    np.testing.assert_allclose(jact.swap(apply_model)(x), [-0.4, 1, 3])
    replaced = jact.swap(apply_model, {"leaky_relu": lambda x, negative_slope: x + negative_slope})
    np.testing.assert_allclose(replaced(x), [-1.8, 1.2, 3.2])
    assert diagnostics.watch(apply_model)(X)[1]["leaky_relu"].samples.shape == (4,)


def test_integer_mask_is_preserved():
    def apply_model(x, mask):
        logits = jnp.where(mask, x, -1e9)
        weights = jnp.exp(logits - logits.max(-1, keepdims=True))
        return jnp.where(mask, weights / jnp.where(mask, weights, 0.0).sum(-1, keepdims=True), 0.0)

    y = jact.swap(apply_model)(jnp.zeros((2, 2)), jnp.array([[1, 0], [1, 1]]))
    np.testing.assert_array_equal(y, [[1, 0], [0.5, 0.5]])


@pytest.mark.parametrize(
    ("dtype", "expected"), [(bool, [0, 2, 2]), (jnp.float8_e4m3fn, [0, 1.125, 6.5])]
)
@pytest.mark.parametrize("replacements", [None, {"relu": jact.relu}])
def test_gate_cast_is_preserved(dtype, expected, replacements):
    swapped = jact.swap(lambda x, v: nn.relu(x).astype(dtype).astype(v.dtype) * v, replacements)
    np.testing.assert_array_equal(swapped(jnp.array([-1, 0.55, 3.3]), jnp.full(3, 2.0)), expected)


def test_custom_jvp_around_relu_primal_is_preserved():
    surrogate = jax.custom_jvp(nn.relu.fun)
    surrogate.defjvps(lambda tangent, y, x: 3 * tangent)
    with pytest.raises(ValueError, match="relu in a custom derivative rule"):
        jact.swap(surrogate, {"relu": jact.gelu})(X)
    assert jax.grad(jact.swap(lambda x: surrogate(x)))(jnp.float32(-1)) == 3


def test_effect_inside_pattern_is_preserved():
    values = []

    @jax.jit
    def log_gate(x):
        jax.debug.callback(values.append, x)
        return nn.sigmoid(x)

    jact.swap(lambda x: x * log_gate(x))(X)
    jax.effects_barrier()
    np.testing.assert_array_equal(values, [X])


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (1, 1), (0, 4)])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_softmax_axis_is_found_in_degenerate_shapes(shape, axis):
    x, axes = jnp.zeros(shape), []
    replacement = lambda x, axis: axes.append(axis) or x  # noqa: E731
    jact.swap(lambda x: nn.softmax(x, axis), {"softmax": replacement}).list(x)
    jax.eval_shape(jact.swap(lambda x: nn.softmax(x, axis), {"softmax": replacement}), x)
    assert axes == [axis - 2]


def test_weak_type_is_preserved():
    def apply_model(x):
        return lax.scan(lambda carry, _: (nn.relu(carry), None), x, length=2)[0]

    y = jact.swap(apply_model, {"relu": lambda x: x * np.float32(2)})(jnp.asarray(1.0))
    assert (y, y.weak_type) == (4, True)


def test_activations_are_found_while_jit_is_disabled():
    with jax.disable_jit():
        assert jact.swap(nn.softplus).list(X).swapped == {("softplus", "softplus"): 1}


FORMULAS = [
    ("mish", lambda x: x * jnp.tanh(nn.softplus(x))),
    ("mish", lambda x: jact.tanh(jact.softplus(x)) * x),
    ("relu", lambda x: jnp.maximum(0, x)),
    ("relu", lambda x: jnp.clip(x, 0)),
    ("relu", lambda x: jnp.where(x > 0, x, 0.0)),
    ("relu", lambda x: x * (x > 0)),
    ("leaky_relu", lambda x: jnp.maximum(0.1 * x, x)),
    ("elu", lambda x: jnp.where(x > 0, x, jnp.exp(x) - 1)),
    ("silu", lambda x: x / (1 + jnp.exp(-x))),
    ("silu", lambda x: x * jact.sigmoid(x)),
    ("gelu", lambda x: 0.5 * x * (1 + lax.erf(x / jnp.sqrt(2.0)))),
    ("gelu", lambda x: 0.5 * x * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    ("hard_silu", lambda x: x * nn.relu6(x + 3) / 6),
]


@pytest.mark.parametrize(("name", "formula"), FORMULAS)
def test_a_formula_is_replaced_under_the_name_that_watch_reports(name, formula):
    def apply_model(params, x):
        return formula(x @ params["w"])

    assert list(jax.eval_shape(diagnostics.watch(apply_model), PARAMS, X)[1]) == [f"w/{name}"]
    swapped = jact.swap(apply_model, {name: jnp.sin}, include=f"w/{name}")
    np.testing.assert_allclose(swapped(PARAMS, X), np.sin(X), 1e-6)


def apply_tanh_gelu(x):
    return x * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) * 0.5


# Each formula around a call of `jax.nn`, after the old and the new name that `list` gives it.
FUSED_FORMULAS = [
    ("mish", "mish", lambda x, beta: x * jnp.tanh(nn.softplus(x))),
    ("gelu", "gelu", lambda x, beta: apply_tanh_gelu(x)),
    ("swish", "silu", lambda x, beta: x * nn.sigmoid(1.702 * x)),
    ("swish", "silu", lambda x, beta: nn.sigmoid(x * beta) * x),
]


@pytest.mark.parametrize("in_axis", [0, 1])
@pytest.mark.parametrize("formula", [formula for *_, formula in FUSED_FORMULAS])
def test_a_fused_formula_keeps_its_value_and_gradients(formula, in_axis):
    def compute_loss(params, x):
        activation = jax.vmap(formula, in_axes=(in_axis, 0), out_axes=in_axis)
        return (activation(x @ params["w"], params["beta"]) @ X).sum()

    params = PARAMS | {"beta": np.float32([-1, 0, 0.5, 2])}
    actual, expected = (
        jax.value_and_grad(f, (0, 1))(params, X) for f in (jact.swap(compute_loss), compute_loss)
    )
    for a, e in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(a, e, 1e-4, 1e-4)


@pytest.mark.parametrize(("old", "new", "formula"), FUSED_FORMULAS)
def test_a_formula_around_a_library_call_becomes_one_call(old, new, formula):
    def apply_model(params, x):
        return nn.relu(formula(x @ params["w"], x[0]) @ x)

    site = f"w/{new}"
    assert site in jax.eval_shape(diagnostics.watch(apply_model), PARAMS, X)[1]
    assert jact.swap(apply_model).list(PARAMS, X).sites[site] == ((old, new),)
    assert jact.swap(apply_model, exclude=site).list(PARAMS, X).swapped == {("relu", "relu"): 1}


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x * nn.sigmoid(x * x),
        lambda x: x * nn.sigmoid(2 * x + 1),
        lambda x: x * nn.sigmoid(2 * x.T),
        lambda x: x * jnp.tanh(nn.softplus(2 * x)),
        lambda x: x * (1 + jnp.tanh(0.7 * (x + 0.044715 * x**3))) * 0.5,
    ],
)
def test_a_formula_that_is_no_known_form_keeps_its_values(formula):
    swapped = jact.swap(formula)
    assert {old for old, _ in swapped.list(X).swapped}.isdisjoint({"gelu", "mish", "silu", "swish"})
    np.testing.assert_allclose(swapped(X), formula(X), 1e-5, 1e-6)


def test_a_replacement_applies_inside_a_formula():
    swapped = jact.swap(lambda x: x * jnp.tanh(nn.softplus(x)), {"tanh": jnp.sin})
    np.testing.assert_allclose(swapped(X), X * np.sin(np.logaddexp(X, 0)), 1e-5, 1e-6)


def test_replacing_inexact_formula_match_raises():
    def apply_model(x):
        return nn.silu(x) + (lambda h: h * nn.sigmoid(1.7 * h))(x.T)

    with pytest.raises(ValueError, match=r"site silu#2 resembles silu.*exclude='silu#2'"):
        jact.swap(apply_model, {"silu": jnp.sin})(X)
    y = jact.swap(apply_model, {"silu": jnp.sin}, exclude="silu#2")(X)
    np.testing.assert_allclose(y, np.sin(X) + X.T / (1 + np.exp(-1.7 * X.T)), atol=1e-6)


def test_the_clamp_of_a_variance_is_not_replaced():
    def apply_model(params, x, activation=nn.relu):
        norm = linen.LayerNorm(use_bias=False, use_scale=False)
        return norm.apply({}, activation(x @ params["w"]))

    y = jact.swap(apply_model, {"relu": jnp.sin})(PARAMS, X)
    np.testing.assert_allclose(y, apply_model(PARAMS, X, jnp.sin), atol=1e-6)


def test_the_activation_of_jacts_gated_is_replaced():
    swapped = jact.swap(lambda x: jact.gated(jact.mish, x, x + 1), {"mish": jnp.sin})
    np.testing.assert_allclose(swapped(X), np.sin(X) * (X + 1), atol=1e-6)
