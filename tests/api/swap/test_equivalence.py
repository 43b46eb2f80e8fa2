"""A swapped model is identical to the same model edited to call jact."""

import pickle
import re
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax import P, lax
from jax.experimental import pallas
from jax.sharding import AxisType

import jact

RNG = np.random.default_rng(0)
X = np.float32(3 * RNG.normal(size=(4, 4, 8)))
W = np.float32(RNG.normal(size=(8, 8)) / 3)
IS_VALID = np.tri(4, 8, dtype=bool)
SLOPES = np.linspace(0.1, 0.9, 4, dtype=np.float32)
DROP_INS = [name for name in jact.__all__ if hasattr(jax.nn, name) and name != "identity"]


def evaluate_with_gradient(fn, *args):
    def compute_loss(*args):
        y = fn(*args)
        return (y.astype(float) * np.arange(y.size).reshape(y.shape)).sum(), y

    return jax.jit(jax.grad(compute_loss, has_aux=True))(*args)


def assert_identical(swapped, edited, *args):
    actual, expected = (
        jax.tree.leaves(evaluate_with_gradient(fn, *args)) for fn in (swapped, edited)
    )
    for a, b in zip(actual, expected, strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_array_equal(np.float32(a), np.float32(b))


def find_jact_calls(fn, *args):
    """Returns the names of the jact functions in the jaxpr of `fn`."""
    return set(re.findall(r"name=jact_(\w+)", str(jax.make_jaxpr(fn)(*args))))


@pytest.mark.parametrize("name", DROP_INS)
def test_swapped_drop_in_is_identical_to_jact(name):
    x = jnp.asarray(abs(X) if name == "log1mexp" else X, jnp.bfloat16)
    swapped = jact.swap(getattr(jax.nn, name))
    assert find_jact_calls(swapped, x)
    assert swapped.list(x).unreached == ()
    assert_identical(swapped, getattr(jact, name), x)


VARIANTS = {
    "exact gelu": lambda nn, x: nn.gelu(x, approximate=False),
    "slope": lambda nn, x: nn.leaky_relu(x, 0.25),
    "slopes": lambda nn, x: nn.leaky_relu(x, SLOPES.astype(x.dtype)[:, None]),
    "mapped slopes": lambda nn, x: jax.vmap(nn.elu, (1, 0))(x, SLOPES.astype(x.dtype)),
    "learned slope": lambda nn, x: nn.celu(x, abs(x[0, 0, 0])),
    "axis": lambda nn, x: nn.softmax(x, 1),
    "axes": lambda nn, x: nn.log_softmax(x, (0, 2)),
    "all axes": lambda nn, x: nn.softmax(x, None),
    "mask": lambda nn, x: nn.softmax(x, where=IS_VALID),
    "masked log": lambda nn, x: jnp.where(IS_VALID, nn.log_softmax(x, where=IS_VALID), 0),
    "mapped softmax": lambda nn, x: jax.vmap(nn.softmax, 1)(x),
    "mapped mask": lambda nn, x: jax.vmap(lambda x, m: nn.softmax(x, where=m))(
        x, jnp.array(IS_VALID)
    ),
    "shared mask": lambda nn, x: jax.vmap(lambda x: nn.softmax(x, where=IS_VALID), 1)(x),
    "mapped log": lambda nn, x: jax.vmap(partial(nn.log_softmax, axis=0), 1)(x),
    "jitted exact gelu": lambda nn, x: jax.jit(partial(nn.gelu, approximate=False))(x),
    "jitted slope": lambda nn, x: jax.jit(partial(nn.leaky_relu, negative_slope=0.25))(x),
    "jitted axis": lambda nn, x: jax.jit(partial(nn.softmax, axis=0))(x),
    "glu axis": lambda nn, x: nn.glu(x, 1),
}


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_parameters_axes_and_masks_are_forwarded(variant):
    x = jnp.asarray(X, jnp.bfloat16)
    swapped = jact.swap(partial(variant, jax.nn))
    assert swapped.list(x).unreached == ()
    assert_identical(swapped, partial(variant, jact), x)


@pytest.mark.parametrize(
    ("gate", "unit"),
    [
        (jax.nn.silu, jact.swiglu),
        (jax.nn.gelu, jact.geglu),
        (partial(jax.nn.gelu, approximate=False), partial(jact.geglu, approximate=False)),
        (jax.nn.relu, jact.reglu),
    ],
)
def test_a_product_becomes_one_gated_unit(gate, unit):
    x = jnp.asarray(X, jnp.bfloat16)
    assert_identical(jact.swap(lambda x: gate(x) * x[::-1]), lambda x: unit(x, x[::-1]), x)


def apply_layer(nn, x):
    return nn.gelu(x @ W)


def apply_in_shard_map(nn, x):
    mesh = jax.make_mesh((2,), ("data",), axis_types=(AxisType.Auto,))
    return jax.shard_map(
        lambda x: nn.softmax(apply_layer(nn, x), where=IS_VALID),
        mesh=mesh,
        in_specs=P("data"),
        out_specs=P("data"),
    )(x)


NESTED = {
    "jit": lambda nn, x: jax.jit(partial(apply_layer, nn))(x),
    "checkpoint": lambda nn, x: jax.checkpoint(partial(apply_layer, nn))(x),
    "scan": lambda nn, x: lax.scan(
        lambda c, r: (apply_layer(nn, c + r),) * 2, x[0], x, reverse=True
    )[1],
    "cond": lambda nn, x: lax.cond(x.sum() > 0, partial(apply_layer, nn), nn.silu, x),
    "shard_map": apply_in_shard_map,
    "deep": lambda nn, x: jax.jit(lambda x: lax.map(jax.checkpoint(partial(apply_layer, nn)), x))(
        x
    ),
}


@pytest.mark.parametrize("fn", NESTED.values(), ids=NESTED)
@pytest.mark.usefixtures("differentiable_scan")
def test_nested_calls_are_swapped(fn):
    assert_identical(jact.swap(partial(fn, jax.nn)), partial(fn, jact), X)


def test_while_loop_condition_and_body_are_swapped():
    def apply_model(x):
        return lax.while_loop(lambda x: jax.nn.relu(x) > 1, lambda x: jax.nn.silu(x) - 1, x)

    swapped = jact.swap(apply_model, {"relu": jnp.abs, "silu": lambda x: 0 * x + 1.5})
    assert swapped(jnp.float32(-5)) == 0.5


@pytest.mark.parametrize(
    "transform",
    [jax.vmap, jax.hessian, jax.jacfwd, jax.checkpoint, lambda f: partial(lax.map, f)],
)
def test_swap_composes_with_transformations(transform):
    def apply_model(nn, x):
        return jax.jit(nn.tanh)(nn.silu(x) * x[::-1]).sum()

    expected = transform(lambda x: jact.tanh(jact.swiglu(x, x[::-1])).sum())(X[0])
    np.testing.assert_allclose(
        transform(jact.swap(partial(apply_model, jax.nn)))(X[0]), expected, 1e-6
    )


def test_replacements_apply_to_jacts_calls_too():
    def apply_model(x):
        return jax.nn.relu(x) + jact.relu(2 * x) + jact.reglu(x, x + 1)

    expected = jact.gelu(X) + jact.gelu(2 * X) + jact.geglu(X, X + 1)
    np.testing.assert_allclose(jact.swap(apply_model, {"relu": jact.gelu})(X), expected, 1e-6)
    with_kink_grad = jact.swap(apply_model, {"relu": partial(jact.relu, kink_grad=1.0)})
    assert (jax.grad(apply_model)(0.0), jax.grad(with_kink_grad)(0.0)) == (0, 4)


@pytest.mark.parametrize("nn", [jax.nn, jact])
def test_replacement_receives_only_parameters_in_its_signature(nn):
    def call_swapped(fn, **replacements):
        return jact.swap(fn, replacements)(X)

    elu = partial(nn.elu, alpha=0.5)
    np.testing.assert_array_equal(call_swapped(elu, elu=jact.celu), jact.celu(X, 0.5))
    np.testing.assert_array_equal(call_swapped(elu, elu=partial(jact.elu, alpha=2)), jact.elu(X, 2))
    np.testing.assert_array_equal(call_swapped(elu, elu=jnp.sin), jnp.sin(X))
    softmax = partial(nn.softmax, axis=1, where=IS_VALID)
    np.testing.assert_array_equal(
        call_swapped(softmax, softmax=jact.sparsemax), jact.sparsemax(X, 1, IS_VALID)
    )
    np.testing.assert_array_equal(call_swapped(nn.swish, swish=jact.mish), jact.mish(X))


def test_replacement_parameter_is_differentiable():
    def compute_loss(negative_slope):
        return jact.swap(
            jax.jit(jax.nn.relu), {"relu": lambda x: jact.leaky_relu(x, negative_slope)}
        )(X).sum()

    assert jax.grad(compute_loss)(0.1) == pytest.approx(np.minimum(X, 0).sum())


def test_near_matches_of_jax_nn_are_unchanged():
    @jax.jit
    def relu(x):
        return jnp.maximum(x, 0.5 * x)

    straight_through = jax.custom_jvp(lambda x: jax.nn.sigmoid(x))
    straight_through.defjvps(lambda dx, y, x: dx)

    def apply_model(x):
        return relu(x) + straight_through(x) + jnp.exp(x) / jnp.exp(x).sum(0)

    assert jact.swap(apply_model).list(X) == ({}, ("sigmoid in a custom derivative rule",))
    with pytest.warns(UserWarning, match="left sigmoid in a custom derivative rule"):
        assert_identical(jact.swap(apply_model), apply_model, X)


def test_list_reports_swapped_and_unreached_calls():
    def run_kernel(x, out):
        out[...] = jnp.tanh(x[...])

    def apply_model(x):
        x = pallas.pallas_call(run_kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(
            x
        )
        return jnp.tanh(jax.nn.relu(jax.nn.relu(x)))

    listing = jact.swap(apply_model, {"relu": jact.gelu}).list(X)
    assert listing.swapped == {("relu", "gelu"): 2, ("tanh", "tanh"): 1}
    assert str(listing).endswith("Not reached: tanh in a pallas_call.")


def test_differentiated_code_is_unchanged_and_warns():
    derivative = jax.grad(lambda x: (jnp.tanh(x) * jax.nn.gelu(x) + jax.nn.relu(x)).sum())
    with pytest.warns(UserWarning, match=r"tanh, gelu, relu in code that.*grad\(swap\(f\)\)"):
        np.testing.assert_allclose(jact.swap(derivative)(X), derivative(X), 1e-6)
    with pytest.warns(UserWarning, match="silu in code that"):
        assert jact.swap(jax.jit(jax.grad(jax.nn.silu)))(jnp.float32(0)) == 0.5


@pytest.mark.parametrize(
    ("fn", "replacements", "error", "message"),
    [
        (jax.nn.relu, {"rleu": jact.gelu}, ValueError, "'rleu', which the function does not call"),
        (jax.nn.relu, {"relu": jnp.sum}, ValueError, r"sum gave shape \(\) instead of relu"),
        (jax.nn.relu, {"relu": print}, TypeError, "print must return an array, got None"),
        (jax.nn.relu, {"relu": "gelu"}, TypeError, "must map names to functions"),
        (jax.nn.relu, {jax.nn.relu: jact.gelu}, TypeError, "must map names to functions"),
        (X, None, TypeError, "fn must be a function"),
    ],
)
def test_invalid_argument_raises(fn, replacements, error, message):
    with pytest.raises(error, match=message):
        jact.swap(fn, replacements)(X)


def test_swap_pickles_and_does_not_mutate_original():
    inner = jax.jit(jax.nn.relu)
    swapped = pickle.loads(pickle.dumps(jact.swap(jax.nn.gelu, {"gelu": jact.tanh})))
    np.testing.assert_array_equal(swapped(X), jact.tanh(X))
    jact.swap(inner, {"relu": jact.tanh})(X)
    np.testing.assert_array_equal(inner(X), np.maximum(X, 0))


def make_key(seed):
    return jax.random.key(seed, impl="unsafe_rbg")


@pytest.mark.usefixtures("differentiable_scan")
def test_flax_lstm_and_attention_are_swapped():
    def make_lstm(sigmoid, tanh):
        cell = linen.OptimizedLSTMCell(8, gate_fn=sigmoid, activation_fn=tanh, parent=None)
        return linen.RNN(cell)

    variables = jax.jit(make_lstm(linen.sigmoid, linen.tanh).init)(make_key(0), X)
    swapped = jact.swap(make_lstm(linen.sigmoid, linen.tanh).apply)
    assert_identical(swapped, make_lstm(jact.sigmoid, jact.tanh).apply, variables, X)

    attention = linen.MultiHeadDotProductAttention(2)
    variables = jax.eval_shape(attention.init, make_key(0), X)
    assert find_jact_calls(jact.swap(attention.apply), variables, X) == {"softmax"}


def test_equinox_gradient_matches_edited_model():
    models = [
        eqx.nn.MLP(8, 2, 8, 2, activation, key=make_key(0))
        for activation in (jax.nn.gelu, jact.gelu)
    ]

    @eqx.filter_jit
    @eqx.filter_grad
    def compute_gradient(model, wrap):
        return jax.vmap(wrap(model))(X[0]).sum()

    actual, expected = (
        compute_gradient(models[0], jact.swap),
        compute_gradient(models[1], lambda model: model),
    )
    np.testing.assert_array_equal(actual.layers[0].weight, expected.layers[0].weight)


def test_nnx_state_updates_are_preserved():
    def build_model(activation):
        rngs = nnx.Rngs(make_key(0))
        layers = nnx.Linear(8, 8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        return nnx.Sequential(*layers, activation, nnx.BatchNorm(8, rngs=rngs))

    def compute_loss(model, x):
        return (model(x) ** 3).mean()

    unedited, edited = build_model(nnx.relu), build_model(jact.mish)
    steps = (
        nnx.jit(nnx.grad(jact.swap(compute_loss, {"relu": jact.mish}))),
        nnx.jit(nnx.grad(compute_loss)),
    )
    for _ in range(2):
        actual, expected = steps[0](unedited, X), steps[1](edited, X)
        np.testing.assert_allclose(
            *(g["layers"][0]["kernel"][...] for g in (actual, expected)), 1e-5
        )
    np.testing.assert_allclose(jact.swap(unedited, {"relu": jact.mish})(X), edited(X), atol=1e-5)
    np.testing.assert_allclose(unedited.layers[3].mean[...], edited.layers[3].mean[...], 1e-5)
