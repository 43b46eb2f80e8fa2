"""The NNX, Linen and Equinox `Learnable` layers: shared cases, then framework-specific ones."""

import functools
import io
import pickle

import equinox as eqx
import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jact
import jact.equinox
import jact.linen

X = np.array([[-2.0, -1.0, 3.0], [-4.0, 0.5, -0.5]], np.float32)
SLOPES = np.array([0.125, 0.25, 0.5], np.float32)


# Each builder returns a layer's state as a pytree, and a pure function of that state.
def build_nnx_layer(activation, *inputs, dtype=jnp.float32, **parameters):
    from flax import nnx

    from jact.nnx import Learnable

    graph, state = nnx.split(Learnable(activation, param_dtype=dtype, **parameters), nnx.Param)
    return state, lambda state, *xs, **options: nnx.merge(graph, state)(*xs, **options)


def build_linen_layer(activation, *inputs, dtype=jnp.float32, **parameters):
    layer = jact.linen.Learnable(activation, param_dtype=dtype, **parameters)
    return layer.init(jax.random.key(0), *(inputs or [X])), layer.apply


def build_equinox_layer(activation, *inputs, **parameters):
    layer = jact.equinox.Learnable(activation, **parameters)
    return layer, lambda layer, *xs, **options: layer(*xs, **options)


@pytest.fixture(params=[build_nnx_layer, build_linen_layer, build_equinox_layer])
def build_layer(request):
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield request.param


def compute_gradients(state, call, *inputs):
    gradient_fn = jax.jit(jax.grad(lambda state: call(state, *inputs).astype(jnp.float32).sum()))
    return jax.tree.leaves(gradient_fn(state))


def test_per_channel_slopes_match_prelu(build_layer):
    state, call = build_layer(jact.leaky_relu, negative_slope=SLOPES)
    assert_array_equal(call(state, X), np.where(X > 0, X, SLOPES * X))
    assert_array_equal(compute_gradients(state, call, X), [np.minimum(X, 0).sum(0)])


def test_only_the_parameters_given_are_trained(build_layer):
    state, call = build_layer(jact.get("star_relu", bias=1.0), scale=2)
    assert_array_equal(call(state, X), 2 * np.maximum(X, 0) ** 2 + 1)
    assert compute_gradients(state, call, X) == [9.25]


def test_partial_preserves_positional_arguments(build_layer):
    state, call = build_layer(functools.partial(lambda shift, x, a: a * x + shift, 1.0), a=2.0)
    assert_array_equal(call(state, X), 2 * X + 1)


def test_overriding_default_preserves_kink_grad(build_layer):
    state, call = build_layer(jact.get("prelu", "torch"), negative_slope=0.5)
    assert_array_equal(jax.grad(lambda x: call(state, x).sum())(jnp.zeros(3)), 0.5)


def test_static_options_are_forwarded_and_not_trained(build_layer):
    state, call = build_layer(jact.leaky_relu, negative_slope=0.25, kink_grad=0.75)
    assert jax.tree.leaves(state) == [0.25]
    assert jax.grad(call, 1)(state, 0.0) == 0.75


def test_a_row_function_takes_an_axis_and_a_mask(build_layer):
    state, call = build_layer(jact.entmax, alpha=2.0, axis=0)
    mask = np.array([[True, True, False], [True, True, True]])
    assert_allclose(call(state, X, where=mask), [[1, 0, 0], [0, 1, 1]], atol=1e-6)


def test_a_gated_unit_takes_both_inputs(build_layer):
    state, call = build_layer(jact.clamped_swiglu, X, X, alpha=0.0)
    assert_allclose(call(state, X, X), X / 2 * (X + 1))


def test_key_is_forwarded_to_random_activation(build_layer):
    state, call = build_layer(jact.rrelu, upper=0.5)
    key = jax.random.key(1)
    assert_array_equal(call(state, X, key=key), jact.rrelu(X, key, upper=0.5))


def leak(x, slope):
    return jnp.where(x > 0, x, slope * x)


@pytest.mark.parametrize("kind", ["own", "defined", "plain"])
def test_parameters_stay_float32_in_a_bfloat16_model(build_layer, kind):
    activation, name = {
        "own": (jact.leaky_relu, "negative_slope"),
        "defined": (jact.define(leak), "slope"),
        "plain": (leak, "slope"),
    }[kind]
    # A bfloat16 sum of 1,001 ones cannot be exact: the nearest value is 1,000.
    x = jnp.full(1001, -1, jnp.bfloat16)
    with jax.numpy_dtype_promotion("standard" if kind == "plain" else "strict"):
        state, call = build_layer(activation, x, **{name: jnp.bfloat16(0.25)})
        assert call(state, x).dtype == jnp.bfloat16
        (gradient,) = compute_gradients(state, call, x)
    assert (gradient.dtype, gradient) == (jnp.float32, -1001)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_parameters_have_requested_dtype_and_no_weak_type(build_layer, dtype):
    state, call = build_layer(jact.snake, alpha=1, beta=jnp.full(3, 2.0), dtype=dtype)
    assert [(p.dtype, p.weak_type) for p in jax.tree.leaves(state)] == [(dtype, False)] * 2
    assert call(state, X).dtype == jnp.float32


def test_parameters_from_one_array_can_be_donated(build_layer):
    initial_value = jnp.ones(3)
    state, _ = build_layer(jact.snake, alpha=initial_value, beta=initial_value)
    doubled = jax.jit(lambda s: jax.tree.map(lambda p: 2 * p, s), donate_argnums=0)(state)
    assert_array_equal(jax.tree.leaves(doubled), [2 * initial_value] * 2)


def test_a_layer_can_be_built_under_jit(build_layer):
    state = jax.jit(lambda: build_layer(jact.celu, alpha=jnp.full(3, 2.0))[0])()
    assert_array_equal(jax.tree.leaves(state), [[2, 2, 2]])


@pytest.mark.parametrize(
    ("activation", "parameters", "error", "message"),
    [
        ("prelu", {"alpha": 1.0}, TypeError, r"must be a function, got 'prelu'.*jact\.get"),
        (jact.leaky_relu, {"alpha": 1.0}, TypeError, "'alpha'.*parameters: negative_slope"),
        (jact.silu, {"x": 1.0}, TypeError, "'x'.*parameters: beta"),
        (jact.snake, {}, ValueError, "at least one.*snake: alpha, beta"),
        (jact.relu, {"kink_grad": 0.5}, ValueError, "at least one.*relu: none"),
        (jact.silu, {"beta": [1.0]}, TypeError, "beta must be an array or a number, got list"),
        (jact.silu, {"beta": 1j}, TypeError, "beta must be real"),
        (jact.silu, {"beta": True}, TypeError, "beta=True cannot be trained"),
        (jact.silu, {"beta": 1.0, "dtype": jnp.int32}, TypeError, "float dtype, got int32"),
        (jact.snake, {"alpha": SLOPES, "beta": np.ones(2)}, ValueError, "must broadcast"),
        (jact.celu, {"alpha": SLOPES - 0.25}, ValueError, ".alpha. must be from"),
        (jact.entmax, {"alpha": 0.5}, ValueError, "alpha must be at least 1"),
    ],
)
def test_invalid_argument_raises_under_tracing(build_layer, activation, parameters, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: build_layer(activation, **parameters)[0])


def test_parameter_paths_are_stable(build_layer):
    state, _ = build_layer(jact.xielu, alpha_p=0.75, alpha_n=SLOPES)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state)]
    pattern = {
        build_nnx_layer: "['{}'].value",
        build_linen_layer: "['params']['{}']",
        build_equinox_layer: ".parameters['{}']",
    }[build_layer]
    assert paths == [pattern.format("alpha_n"), pattern.format("alpha_p")]


def assert_restored(layer):
    assert_array_equal(layer(X), np.where(X > 0, X, SLOPES * X))


def test_nnx_saves_and_restores(tmp_path):
    import orbax.checkpoint as ocp
    from flax import nnx

    from jact.nnx import Learnable

    saved = Learnable(jact.leaky_relu, negative_slope=SLOPES)
    abstract = nnx.eval_shape(lambda: Learnable(jact.leaky_relu, negative_slope=jnp.zeros(3)))
    graph, template = nnx.split(abstract)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "layer", nnx.state(saved))
        checkpointer.wait_until_finished()
        assert_restored(nnx.merge(graph, checkpointer.restore(tmp_path / "layer", template)))
    assert_restored(pickle.loads(pickle.dumps(saved)))


def test_nnx_raises_if_parameter_shadows_attribute():
    from jact.nnx import Learnable

    with pytest.raises(ValueError, match="cannot be called 'train'"):
        Learnable(lambda x, train: train * x, train=1.0)


def test_linen_saves_and_restores():
    saved, _ = build_linen_layer(jact.leaky_relu, negative_slope=SLOPES)
    template, call = build_linen_layer(jact.leaky_relu, negative_slope=jnp.zeros(3))
    restored = flax.serialization.from_bytes(template, flax.serialization.to_bytes(saved))
    assert_restored(functools.partial(call, restored))


@pytest.mark.parametrize("lift", [lambda cls: cls, nn.jit, nn.remat], ids=["bare", "jit", "remat"])
def test_linen_layer_is_a_submodule_under_lifted_transforms(lift):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            layer = lift(jact.linen.Learnable)
            return layer(jact.leaky_relu, negative_slope=jnp.asarray(SLOPES), name="prelu")(x)

    variables = jax.jit(Model().init)(jax.random.key(0), X)
    assert_array_equal(variables["params"]["prelu"]["negative_slope"], SLOPES)
    assert_restored(functools.partial(Model().apply, variables))


def test_linen_layer_compares_by_value_and_pickles():
    layer = jact.linen.Learnable(jact.leaky_relu, negative_slope=SLOPES)
    same = jact.linen.Learnable(jact.leaky_relu, negative_slope=SLOPES.copy())
    assert len({layer, same, layer.clone(), pickle.loads(pickle.dumps(layer))}) == 1
    assert layer != jact.linen.Learnable(jact.leaky_relu, negative_slope=2 * SLOPES)


def test_equinox_saves_and_restores():
    saved = jact.equinox.Learnable(jact.get("prelu", "torch"), negative_slope=SLOPES)
    template = jact.equinox.Learnable(jact.get("PReLU", "torch"), negative_slope=jnp.zeros(3))
    assert jax.tree.structure(saved) == jax.tree.structure(template)
    file = io.BytesIO()
    eqx.tree_serialise_leaves(file, saved)
    assert_restored(eqx.tree_deserialise_leaves(io.BytesIO(file.getvalue()), template))
    assert_restored(pickle.loads(pickle.dumps(saved)))


def test_equinox_layer_composes_with_sequential_and_mlp():
    key = jax.random.key(0)
    layer = jact.equinox.Learnable(jact.leaky_relu, negative_slope=SLOPES)
    assert_restored(functools.partial(eqx.nn.Sequential([layer]), key=key))

    swish = jact.equinox.Learnable(jact.silu, beta=1.0)
    mlp = eqx.nn.MLP(3, "scalar", 4, 2, swish, key=key)
    gradient = eqx.filter_jit(eqx.filter_grad(lambda mlp: mlp(X[0])))(mlp)
    assert gradient.activation.parameters["beta"].shape == (2, 4)
    assert jnp.all(gradient.activation.parameters["beta"] != 0)


def test_invalid_initial_value_raises_before_key_is_given():
    with pytest.raises(ValueError, match="temperature must be at least 0"):
        jact.equinox.Learnable(jact.gumbel_softmax, temperature=-1.0)


def evaluate_rational(x, numerator, denominator):
    return jnp.polyval(numerator, x) / (
        1 + abs(denominator["odd"][0] * x) + denominator["even"] * x * x
    )


def test_pytrees_and_coefficient_vectors_are_trained(build_layer):
    denominator = {"odd": (0.5,), "even": np.full(3, 0.25, np.float32)}
    state, call = build_layer(
        jact.define(evaluate_rational), numerator=SLOPES, denominator=denominator
    )
    divisor = 1 + abs(0.5 * X) + 0.25 * X * X
    y = np.polyval(SLOPES, X) / divisor
    assert_allclose(call(state, X), y, rtol=1e-6)
    expected = [
        (-y * X * X / divisor).sum(0),
        (-y * abs(X) / divisor).sum(),
        [(X**power / divisor).sum() for power in (2, 1, 0)],
    ]
    for actual, expected_gradient in zip(compute_gradients(state, call, X), expected, strict=True):
        assert_allclose(actual, expected_gradient, rtol=1e-5)


def test_invalid_leaf_error_names_its_path(build_layer):
    with pytest.raises(TypeError, match=r"terms\[1\] must be an array or a number, got str"):
        build_layer(lambda x, terms: x, terms=(1.0, "a"))


def test_linen_layer_with_a_pytree_is_hashable():
    layers = [jact.linen.Learnable(leak, slope={"a": [SLOPES * k]}) for k in (1, 1, 2)]
    assert len(set(layers)) == 2


@pytest.mark.parametrize(
    ("function", "name", "stored"),
    [(jact.soft_shrink, "threshold", -1), (jact.celu, "alpha", -0.01)],
)
def test_each_layer_projects_its_parameter(build_layer, function, name, stored):
    state, call = build_layer(function, **{name: 0.5})
    state = jax.tree.map(lambda p: jnp.full_like(p, stored), state)
    expected = X if name == "threshold" else np.maximum(X, 0)
    assert_allclose(call(state, X), expected, atol=1.1e-3)
