"""`Learnable` keeps each parameter in its domain."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jact
from jact._conventions.bound import list_input_names, unbind
from jact._core.domains import _DOMAINS
from jact.equinox import Learnable

X = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)
X[0] = 0

# A function, a value inside its domain, and a value outside.
CASES = {
    "celu": (jact.celu, {"alpha": 0.5}, {"alpha": -0.1}),
    "clamped_swiglu": (jact.clamped_swiglu, {"limit": 0.5}, {"limit": -0.1}),
    "entmax": (jact.entmax, {"alpha": 1.5}, {"alpha": 0.9}),
    "entmax_loss": (jact.entmax_loss, {"alpha": 1.5}, {"alpha": 0.9}),
    "general_relu": (
        jact.get("ReLU", "keras", max_value=2.0, negative_slope=0.5),
        {"threshold": 0.5},
        {"threshold": -0.1},
    ),
    "gumbel_softmax": (
        jact.get("gumbel_softmax", key=jax.random.key(0)),
        {"temperature": 0.5},
        {"temperature": -0.1},
    ),
    "hard_shrink": (jact.hard_shrink, {"threshold": 0.5}, {"threshold": -0.1}),
    "hard_sigmoid": (jact.hard_sigmoid, {"slope": 0.25}, {"slope": -0.1}),
    "hard_tanh": (jact.hard_tanh, {"low": -0.25, "high": 0.25}, {"low": 0.1, "high": -0.1}),
    "hard_tanh_low": (jact.hard_tanh, {"low": 0.5}, {"low": 1.1}),
    "laplace": (jact.get("laplace", mu=0.0), {"sigma": 0.5}, {"sigma": -0.1}),
    "offset_hard_sigmoid": (
        jact.get("HardSigmoid", "onnx", offset=0.25),
        {"slope": 0.25},
        {"slope": -0.1},
    ),
    "rrelu": (jact.rrelu, {"upper": 0.5}, {"upper": 0.0}),
    "shrink": (jact.get("Shrink", "onnx", bias=0.1), {"threshold": 0.5}, {"threshold": -0.1}),
    "situ_glu": (
        jact.situ_glu,
        {"gate_cap": 0.5, "value_cap": 0.5},
        {"gate_cap": -0.1, "value_cap": -0.1},
    ),
    "snake": (jact.snake, {"beta": 0.5}, {"beta": 0.0}),
    "soft_cap": (jact.soft_cap, {"cap": 0.5}, {"cap": -0.1}),
    "soft_shrink": (jact.soft_shrink, {"threshold": 0.5}, {"threshold": -0.1}),
    "softplus": (jact.softplus, {"beta": 0.5}, {"beta": -0.1}),
    "squareplus": (jact.squareplus, {"b": 0.5}, {"b": -0.1}),
    "thresholded_softplus": (
        jact.get("Softplus", "torch", threshold=5.0),
        {"beta": 0.5},
        {"beta": -0.1},
    ),
}
# These functions are discontinuous at `threshold`, so its gradient is 0 everywhere.
NO_GRADIENT = ("hard_shrink", "shrink")
# The gradient is so large near the boundary that Adam then takes thousands of steps to converge.
STIFF = ("snake", "softplus", "thresholded_softplus", "squareplus")
SLOW = ("entmax", "entmax_loss", "gumbel_softmax")


def get_inputs(function):
    names = list_input_names(function)
    return (X, np.arange(16) % 4) if "labels" in names else (X, X[::-1])[: len(names)]


def replace_parameters(layer, values):
    stored = {name: jnp.asarray(values[name], p.dtype) for name, p in layer.parameters.items()}
    return eqx.tree_at(lambda layer: layer.parameters, layer, stored)


@jax.jit
def train(layer, inputs, target):
    """Returns the layer after 300 steps of Adam, and the loss at each step."""
    optimizer = optax.adam(1e-2)

    def run_step(carry, _):
        layer, state = carry
        loss, gradient = jax.value_and_grad(lambda f: jnp.mean((f(*inputs) - target) ** 2))(layer)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(layer, updates), state), loss

    (layer, _), losses = jax.lax.scan(run_step, (layer, optimizer.init(layer)), length=300)
    return layer, losses


def test_every_function_with_a_domain_has_a_case():
    assert {unbind(function)[0] for function, *_ in CASES.values()} == set(_DOMAINS)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
@pytest.mark.sample(step=2)
def test_training_stays_finite_and_recovers_from_outside_the_domain(name):
    function, inside, outside = CASES[name]
    layer, inputs = Learnable(function, **inside), get_inputs(function)
    expected = eqx.filter_jit(layer)(*inputs)
    assert_allclose(expected, function(*inputs, **inside), rtol=1e-5, atol=1e-6)

    # The optimum of this target is beyond the boundary.
    at_boundary = eqx.filter_jit(replace_parameters(layer, outside))(*inputs)
    trained, losses = train(layer, inputs, 3 * at_boundary - 2 * expected)
    assert np.isfinite(losses).all()
    assert np.isfinite(jax.tree.leaves(trained)).all()

    recovered, losses = train(replace_parameters(layer, outside), inputs, expected)
    assert np.isfinite(losses).all()
    for parameter, value in recovered.parameters.items():
        if name in NO_GRADIENT:
            assert value == np.float32(outside[parameter])
        elif name in STIFF:
            assert value > 1e-3
        else:
            assert value == pytest.approx(inside[parameter], abs=0.05)


@pytest.mark.parametrize(
    ("function", "name", "target"),
    [
        (jact.soft_shrink, "threshold", 2 * X),
        (jact.squareplus, "b", np.maximum(X, 0) - 1),
        (jact.celu, "alpha", abs(X)),
    ],
)
def test_parameter_stays_near_boundary_when_optimum_is_outside(function, name, target):
    trained, losses = train(Learnable(function, **{name: jnp.float32(0.5)}), (X,), target)
    assert np.isfinite(losses).all()
    assert -0.15 < trained.parameters[name] <= 1e-3


def test_forward_mode_is_the_true_derivative_and_reverse_mode_points_inward():
    layer = Learnable(jact.soft_shrink, threshold=0.5)

    def apply_model(threshold, x):
        return replace_parameters(layer, {"threshold": threshold})(x)

    stored, x = jnp.array([0.5, 0.0, -1.0, -1.0]), jnp.array([2.0, 2.0, 2.0, -2.0])
    assert_array_equal(jax.vmap(jax.jacfwd(apply_model))(stored, x), [-1, -1, 0, 0])
    assert_array_equal(jax.vmap(jax.grad(apply_model))(stored, x), [-1, -1, -1, 0])
    assert_array_equal(
        jax.grad(lambda t: jax.vmap(apply_model)(t, x).sum())(stored), [-1, -1, -1, 0]
    )
    assert jax.hessian(lambda t: apply_model(t, 2.0) ** 2)(0.5) == 2
    assert jax.grad(jax.grad(lambda t: apply_model(t, 2.0) ** 2))(0.5) == 2


def test_a_16_bit_parameter_is_projected_without_rounding_out_of_the_domain():
    layer = Learnable(jact.laplace, sigma=0.5, dtype=jnp.bfloat16)
    assert_array_equal(replace_parameters(layer, {"sigma": -1})(X), jact.laplace(X, sigma=1e-3))


@pytest.mark.parametrize(("initial", "stored"), [(-0.5, -0.5), (1.0, -1.5), (1.0, 1e-10)])
def test_valid_celu_alpha_is_not_projected(initial, stored):
    layer = replace_parameters(Learnable(jact.celu, alpha=initial), {"alpha": stored})
    assert_array_equal(pickle.loads(pickle.dumps(layer))(X), jact.celu(X, stored))


def test_conditional_constraint_is_not_applied_without_its_argument():
    relu = jact.get("ReLU", "keras", negative_slope=0.5)
    assert_array_equal(Learnable(relu, threshold=-1.0)(X), relu(X, threshold=-1.0))


def test_the_projection_is_not_an_activation_site():
    def apply_model(layer, x):
        return layer(x)

    layer = Learnable(jact.soft_shrink, threshold=jnp.full(4, 0.5))
    assert len(jact.diagnostics.watch(apply_model)(layer, X)[1]) == 1


def test_linen_reads_the_sign_of_a_traced_initial_value():
    @jax.jit
    def apply_model(alpha):
        layer = jact.linen.Learnable(jact.celu, alpha=alpha)
        return layer.init_with_output(jax.random.key(0), X)[0]

    assert_allclose(apply_model(-0.5), jact.celu(X, -0.5), rtol=1e-6)
