"""Nested forward mode, reverse mode and `vmap` match a reference written in plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jact

# Pairs of (jact function, reference). Both take x and a per-unit parameter.
PAIRS = {
    "tanh": (lambda x, a: a * jact.tanh(x), lambda x, a: a * jnp.tanh(x)),
    "silu": (lambda x, a: jact.silu(x, beta=a), lambda x, a: x * jax.nn.sigmoid(a * x)),
    "softplus": (lambda x, a: jact.softplus(x, beta=a), lambda x, a: jax.nn.softplus(a * x) / a),
    "elu": (jact.elu, jax.nn.elu),
    "leaky_relu": (jact.leaky_relu, jax.nn.leaky_relu),
    "swiglu": (jact.swiglu, lambda x, a: jax.nn.silu(x) * a),
    "reglu": (jact.reglu, lambda x, a: jax.nn.relu(x) * a),
    "softmax": (lambda x, a: jact.softmax(a * x), lambda x, a: jax.nn.softmax(a * x)),
    "define": (jact.define(lambda x, a: jnp.sin(a * x)), lambda x, a: jnp.sin(a * x)),
}
NESTINGS = {
    "forward over reverse": (jax.jacfwd, jax.jacrev),
    "reverse over forward": (jax.jacrev, jax.jacfwd),
    "forward twice": (jax.jacfwd, jax.jacfwd),
    "reverse twice": (jax.jacrev, jax.jacrev),
}


def make_training_step(activation, outer, inner):
    def compute_loss(parameters, points):
        first, a, second = parameters

        def evaluate_field(point):
            return activation(activation(point @ first, a) @ second, a) @ a

        return jnp.sum(jax.vmap(outer(inner(evaluate_field)))(points) ** 2)

    return jax.jit(jax.grad(compute_loss))


def make_arguments():
    rng = np.random.default_rng(0)
    first, second, points = (rng.normal(size=shape) for shape in ((2, 5), (5, 5), (4, 2)))
    return (first, rng.uniform(0.5, 1.5, 5), second), points


def assert_close(actual, expected, tolerance):
    for actual_leaf, expected_leaf in zip(
        jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True
    ):
        np.testing.assert_allclose(
            actual_leaf, expected_leaf, atol=tolerance * abs(expected_leaf).max()
        )


@pytest.mark.parametrize(
    ("name", "nesting"),
    [(name, "forward over reverse") for name in PAIRS]
    + [(name, nesting) for name in ("tanh", "silu") for nesting in list(NESTINGS)[1:]],
)
@pytest.mark.sample(step=4)
def test_hessian_loss_gradient_matches_reference(name, nesting):
    with jax.enable_x64(True):
        assert_close(
            *(make_training_step(f, *NESTINGS[nesting])(*make_arguments()) for f in PAIRS[name]),
            1e-11,
        )


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.sample(step=2)
def test_sharded_hessian_loss_gradient_matches_reference(kind):
    mesh = jax.make_mesh((4,), ("data",), (kind,), devices=jax.devices("cpu"))
    parameters, points = make_arguments()
    jact_step, reference_step = (
        make_training_step(f, jax.jacfwd, jax.jacrev) for f in PAIRS["silu"]
    )
    expected = reference_step(parameters, points)
    with jax.set_mesh(mesh):
        actual = jact_step(parameters, jax.device_put(points, NamedSharding(mesh, P("data"))))
    assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (1, 0), (2, None), (0, 0)])
@pytest.mark.parametrize("name", ["silu", "leaky_relu", "swiglu"])
@pytest.mark.sample(step=4)
def test_gradients_through_vmap_match_reference(name, axes):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3, 3) if axes[0] is None else (3, 3, 3)).astype(np.float32)
    a = rng.uniform(0.5, 1.5, 3).astype(np.float32)

    def compute_gradients(function):
        return jax.grad(lambda x, a: jnp.sum(jax.vmap(function, axes)(x, a) ** 2), (0, 1))(x, a)

    assert_close(*map(compute_gradients, PAIRS[name]), 1e-5)
