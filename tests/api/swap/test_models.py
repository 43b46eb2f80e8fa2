"""A swapped NNX, Equinox or Linen model preserves its parameters, state and serialisation."""

import copy
import io
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax import nn

import jact
import jact.equinox
import jact.nnx

X = np.float32(np.random.default_rng(0).normal(0, 2, (3, 4)))
KEY = jax.random.key(0, impl="unsafe_rbg")


class Network(nnx.Module):
    def __init__(self, activation=nn.relu, wrap=lambda body: body):
        rngs = nnx.Rngs(KEY)
        layers = nnx.Linear(4, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), activation
        self.body = wrap(nnx.Sequential(*layers))
        self.head = nnx.Linear(4, 1, rngs=rngs)

    def __call__(self, x):
        return self.head(self.body(x))


def assert_leaves_close(actual, expected):
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, e, atol=1e-5)


def test_nnx_submodule_preserves_parameters_and_state():
    swap = lambda body: jact.swap(body, {"relu": jnp.sin})  # noqa: E731
    assigned, constructed, edited = Network(), Network(wrap=swap), Network(jnp.sin)
    assigned.body = swap(assigned.body)
    compute_gradient = nnx.jit(nnx.grad(lambda model: (model(X) ** 2).sum()))
    expected = compute_gradient(edited)
    for model in (assigned, constructed):
        assert_leaves_close(compute_gradient(model), expected)
        assert_leaves_close(nnx.state(model), nnx.state(edited))
    assigned.eval()
    assert assigned.body.model.layers[1].use_running_average


def test_a_swapped_nnx_method_is_a_module_that_can_be_copied():
    swapped = jact.swap(Network().__call__, {"relu": jnp.sin})
    expected = Network(jnp.sin)(X)
    for duplicate in (nnx.merge(*nnx.split(swapped)), copy.deepcopy(swapped)):
        np.testing.assert_allclose(duplicate(X), expected, atol=1e-6)


def test_a_closed_over_nnx_model_that_does_not_change_works_under_jit():
    model = Network()
    model.eval()
    with jax.checking_leaks():
        y = jax.jit(jact.swap(model))(X)
    np.testing.assert_allclose(y, model(X), atol=1e-6)


def test_nnx_graph_updates_propagate_as_under_nnx_jit():
    def update_model(model, x):
        model.eval()
        model.label = "updated"
        model.hidden = nnx.Intermediate(model.body(x))
        model.tied = model.head
        del model.body
        return model

    actual, expected = Network(), Network()
    kernel = actual.head.kernel
    assert jact.swap(update_model)(actual, X) is actual
    nnx.jit(update_model)(expected, X)
    assert nnx.graphdef(actual) == nnx.graphdef(expected)
    assert actual.tied.kernel is kernel
    assert_leaves_close(nnx.state(actual), nnx.state(expected))


def test_nnx_state_in_references_is_updated():
    with nnx.var_defaults(ref=True):
        norm = nnx.BatchNorm(4, momentum=0.5, rngs=nnx.Rngs(KEY))
    jact.swap(lambda norm: nn.relu(norm(X)))(norm)
    np.testing.assert_allclose(norm.mean[...], X.mean(0) / 2, 1e-6)


def test_eval_inside_the_function_takes_effect():
    model = nnx.Dropout(0.5, rngs=nnx.Rngs(KEY))
    jact.swap(lambda model: model.eval())(model)
    assert model.deterministic


def test_the_parameters_of_a_replacement_are_trained():
    expected = np.minimum(X, 0).sum()
    in_nnx = jact.swap(nn.relu, {"relu": jact.nnx.Learnable(jact.leaky_relu, negative_slope=0.1)})
    assert_leaves_close(nnx.grad(lambda model: model(X).sum())(in_nnx), expected)
    layer = jact.equinox.Learnable(jact.leaky_relu, negative_slope=0.1)
    in_equinox = jact.swap(nn.relu, {"relu": layer})
    assert_leaves_close(eqx.filter_grad(lambda model: model(X).sum())(in_equinox), expected)


def make_mlp(activation, seed=0):
    return eqx.nn.MLP(4, 2, 4, 1, activation, key=jax.random.fold_in(KEY, seed))


def test_equinox_model_preserves_parameters():
    swapped, edited = jact.swap(make_mlp(nn.relu), {"relu": jnp.sin}), make_mlp(jnp.sin)
    compute_gradient = eqx.filter_jit(eqx.filter_grad(lambda model: jax.vmap(model)(X).sum()))
    gradient = compute_gradient(swapped)
    assert_leaves_close(gradient, compute_gradient(edited))
    updated = eqx.apply_updates(swapped, gradient)
    assert_leaves_close(updated(X[0]), eqx.apply_updates(edited, gradient.model)(X[0]))


def test_equinox_checkpoint_equals_original():
    model, buffers = make_mlp(nn.gelu), [io.BytesIO(), io.BytesIO()]
    for buffer, saved in zip(buffers, (jact.swap(model), model), strict=True):
        eqx.tree_serialise_leaves(buffer, saved)
        buffer.seek(0)
    assert buffers[0].getvalue() == buffers[1].getvalue() != b""
    restored = eqx.tree_deserialise_leaves(buffers[0], jact.swap(make_mlp(nn.gelu, seed=1)))
    np.testing.assert_allclose(restored(X[0]), model(X[0]), atol=1e-6)


def test_a_pytree_of_arrays_is_an_argument_of_jax_grad():
    model = jax.tree_util.Partial(lambda w, x: nn.relu(w * x).sum(), jnp.ones(4))
    gradient = jax.jit(jax.grad(lambda f: f(X)))(jact.swap(model, {"relu": lambda x: 2 * x}))
    assert_leaves_close(gradient, 2 * X.sum(0))


def test_patterns_round_trip_through_pickle():
    swapped = pickle.loads(pickle.dumps(jact.swap(nn.gelu, exclude="gelu*", include=["x"])))
    with pytest.raises(ValueError, match="include has the pattern 'x'"):
        swapped(X)


class Parent(linen.Module):
    run: object

    @linen.compact
    def __call__(self, x):
        return self.run(self, x)


WRITES = {
    "submodule": lambda _, x: jact.swap(linen.Sequential([linen.Dense(4), nn.relu]))(x),
    "created inside": lambda _, x: jact.swap(lambda x: nn.gelu(linen.Dense(4)(x)))(x),
    "own parameter": lambda self, x: jact.swap(lambda: self.param("w", jax.random.normal, (4,)))(),
    "sown value": lambda self, x: jact.swap(lambda x: self.sow("trace", "h", nn.relu(x)))(x),
}


@pytest.mark.parametrize("run", WRITES.values(), ids=WRITES)
def test_writing_a_linen_variable_is_an_error(run):
    with pytest.raises(ValueError, match=r"swap: fn creates or updates.*swap\(model.apply"):
        jax.eval_shape(Parent(run).init, KEY, X)


def test_bound_linen_module_leaks_no_tracers():
    norm = linen.BatchNorm(use_running_average=False)
    bound = norm.bind(norm.init(KEY, X), mutable="batch_stats")
    with pytest.raises(ValueError, match="Linen variables 'mean', 'var'"):
        jact.swap(lambda x: nn.relu(bound(x)))(X)
    np.testing.assert_array_equal(bound.variables["batch_stats"]["mean"], np.zeros(4))


def test_an_unbound_linen_module_is_an_error():
    with pytest.raises(TypeError, match="Swap the whole model's apply method"):
        jact.swap(linen.Dense(4))(X)


def test_linen_module_can_swap_stateless_function():
    def run(_, x):
        return jact.swap(nn.relu, {"relu": jnp.sin})(linen.Dense(4)(x))

    y, variables = jact.swap(Parent(run).init_with_output)(KEY, X)
    np.testing.assert_allclose(y, np.sin(X @ variables["params"]["Dense_0"]["kernel"]), atol=1e-6)
