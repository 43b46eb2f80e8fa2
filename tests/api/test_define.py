"""`define` turns a user's formula into an activation function."""

import functools
import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jact
from tests.reference import accuracy
from tests.reference.cases import BY_ID


@jact.define(kinks={0.0: 0.3})
def penalised(x, leak=0.25, *, power=1):
    """A docstring."""
    return jnp.where(x > 0, x, leak * x) ** power


def cube(x):
    return x**3


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_input_is_computed_in_float32(dtype):
    def naive_sigmoid(x):
        return 1 / (1 + jnp.exp(-jnp.clip(x, -40, 80)))

    x = accuracy.generate_inputs(dtype)
    x = x[abs(x.astype(np.float32)) < 30]
    max_errors = [
        max(errors.max() for errors in accuracy.compute_elementwise_errors(BY_ID["sigmoid"], f, x))
        for f in (jact.define(naive_sigmoid), naive_sigmoid)
    ]
    assert max_errors[0] <= 1 < max_errors[1]


def test_kink_gradients_apply_in_forward_and_reverse_mode():
    x = jnp.array([-1.0, 0.0, 2.0])
    for derive in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(jax.vmap(derive(penalised))(x), [0.25, 0.3, 1])
    for option, expected in [("left", 0.25), ("right", 1), ("mean", 0.625), (2, 2)]:
        assert jax.grad(penalised)(0.0, kink_grad=option) == expected


def test_one_sided_derivatives_apply_at_multiple_kinks():
    ramp = jact.define(lambda x: jnp.clip(x + 3, 0, 6), kinks={3: "left", -3: "left"})
    np.testing.assert_array_equal(
        jax.vmap(jax.grad(ramp))(jnp.array([-3.0, 0, 3, 4])), [0, 1, 1, 0]
    )


def test_kink_gradient_overrides_infinite_derivative():
    root = jact.define(lambda x: jnp.sqrt(abs(x)), kinks={0.0: 0.0})
    assert jax.grad(root)(0.0) == 0


def test_parameters_broadcast_and_differentiate():
    x, leak = jnp.full((2, 3), -2, jnp.bfloat16), jnp.array([0.5, 0.25, 1])
    assert penalised(x, leak).dtype == jnp.bfloat16
    np.testing.assert_array_equal(penalised(x, leak=leak)[0].astype(float), [-1, -0.5, -2])
    np.testing.assert_array_equal(jax.grad(lambda a: penalised(x, a).astype(float).sum())(leak), -4)
    assert penalised(x=-2.0, power=2) == 0.25


def test_static_options_are_not_traced():
    activation = jact.define(lambda x, smooth=True: jnp.tanh(x) if smooth else jnp.sign(x))
    assert (activation(0.5, False), activation(0.5)) == (1, pytest.approx(np.tanh(0.5)))


def test_a_derivative_can_be_a_surrogate():
    spike = jact.define(
        lambda x, width=2.0: x > 0, derivative=lambda x, width: 1 / (1 + width * abs(x)) ** 2
    )
    assert jax.value_and_grad(spike)(0.5) == (1, 0.25)
    assert jax.grad(spike)(0.5, 6.0) == 1 / 16


def test_unselected_branch_produces_no_nan():
    assert jax.grad(jact.define(lambda x: jnp.where(x > 0, x, jnp.exp(x) - 1)))(200.0) == 1


def test_scalar_only_formula_is_vectorized():
    branching = jact.define(lambda x: jax.lax.cond(x > 0, jnp.square, jnp.negative, x))
    np.testing.assert_array_equal(branching(jnp.array([[-2.0, 3.0]])), [[2, 9]])


def test_second_derivative_is_correct():
    assert jax.grad(jax.grad(jact.define(cube)))(2.0) == 12


def test_ufuncs_and_partials_are_accepted():
    assert jact.define(jnp.tanh)(0.0) == 0
    assert jact.define(functools.partial(jact.leaky_relu, negative_slope=0.5))(-2.0) == -1


def test_closed_over_tracer_raises():
    def compute_loss(scale):
        return jact.define(lambda x: scale * x * x, name="scaled")(scale + 1)

    with pytest.raises(TypeError, match=r"scaled: .*traced value.*as an argument"):
        jax.grad(compute_loss)(2.0)


def test_a_default_may_be_an_array():
    scale = jnp.array([1.0, 2.0])
    np.testing.assert_array_equal(jact.define(lambda x, c=scale: c * x)(jnp.ones(2)), [1, 2])


def test_unselected_branch_produces_no_nan_in_second_derivative():
    naive_elu = jact.define(lambda x: jnp.where(x > 0, x, jnp.exp(x) - 1))
    assert jax.grad(jax.grad(naive_elu))(100.0) == 0


@pytest.mark.usefixtures("differentiable_scan")
@pytest.mark.parametrize("x", [0.0, 0.375, -1.25])
@pytest.mark.parametrize(
    "function",
    [jact.define(lambda x: x > 0, derivative=lambda x: 1 / (1 + 2 * abs(x)) ** 2), penalised],
    ids=["surrogate", "kink"],
)
@pytest.mark.sample(step=3)
def test_higher_derivatives_through_scan_use_declared_derivative(function, x):
    def run_step(y, _=None):
        return 0.5 * y + (function(y) + 1) * y, None

    def apply_scanned(x):
        return jax.lax.scan(run_step, x, length=3)[0] ** 2

    def apply_unrolled(x):
        return run_step(run_step(run_step(x)[0])[0])[0] ** 2

    for derive in (jax.hessian, lambda f: jax.grad(jax.grad(f))):
        assert derive(apply_scanned)(x) == pytest.approx(float(derive(apply_unrolled)(x)), rel=1e-5)


def test_a_closure_is_read_when_the_activation_is_called():
    @jax.jit
    def apply_scales(x):
        # Each lambda is called before `scale` is rebound.
        return [jact.define(lambda x: scale * x)(x) for scale in (2.0, 3.0)]  # noqa: B023

    assert apply_scales(1.0) == [2, 3]


def test_replicated_parameter_gradient_is_correct_in_shard_map():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,), devices=jax.devices("cpu"))
    mapped = jax.shard_map(penalised, mesh=mesh, in_specs=(P("data"), P()), out_specs=P("data"))
    x = jnp.array([-2.0, 0.0, 1.0, -1.0])
    x_gradient, leak_gradient = jax.jit(jax.grad(lambda *xs: mapped(*xs).sum(), (0, 1)))(x, 0.5)
    np.testing.assert_allclose(x_gradient, [0.5, 0.3, 1, 0.5])
    assert leak_gradient == -3


def test_metadata_is_preserved_and_function_pickles():
    assert (penalised.__name__, penalised.__doc__) == ("penalised", "A docstring.")
    assert list(inspect.signature(penalised).parameters) == ["x", "leak", "power", "kink_grad"]
    assert pickle.loads(pickle.dumps(penalised)) is penalised
    copy = pickle.loads(pickle.dumps(jact.define(cube, kinks={0.0: 1.0}, name="cubic")))
    assert (copy.__name__, copy(2.0), jax.grad(copy)(0.0)) == ("cubic", 8, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jact.define("x**3"), TypeError, "formula must be a function"),
        (lambda: jact.define(cube, derivative=0), TypeError, "derivative must be a function"),
        (lambda: jact.define(lambda *xs: xs[0]), TypeError, "must name its input"),
        (lambda: jact.define(cube, kinks=[0.0]), TypeError, "kinks must map"),
        (lambda: jact.define(cube, kinks={0: "up"}), ValueError, 'must be "left"'),
        (lambda: jact.define(cube)(1.0, kink_grad=1), TypeError, "cube: kink_grad needs a kink"),
        (lambda: jact.define(cube)([1.0]), TypeError, "cube: x must be an array"),
        (lambda: penalised(1.0, slope=2), TypeError, "penalised.*unexpected keyword.*slope"),
        (lambda: jact.define(lambda x, a: a * x)(1.0), TypeError, "missing a required argument"),
        (lambda: jact.define(lambda x: x * jnp.ones(3))(1.0), ValueError, "scalar to a scalar"),
    ],
)
def test_invalid_argument_raises(call, error, message):
    with pytest.raises(error, match=message):
        call()


def evaluate_polynomial(x, coefficients):
    return sum(coefficient * x**power for power, coefficient in enumerate(coefficients))


@pytest.mark.parametrize("container", [tuple, list, jnp.array])
def test_coefficients_have_gradients(container):
    polynomial = jact.define(evaluate_polynomial)
    x, coefficients = jnp.array([1.0, 2.0, -1.0]), container([0.5, 0.25, 2.0])
    np.testing.assert_allclose(polynomial(x, coefficients), [2.75, 9, 2.25])
    x_gradient, coefficient_gradient = jax.grad(lambda *xs: polynomial(*xs).sum(), (0, 1))(
        x, coefficients
    )
    np.testing.assert_allclose(x_gradient, [4.25, 8.25, -3.75])
    np.testing.assert_allclose(coefficient_gradient, [3, 2, 6])


@pytest.mark.parametrize("size", [3, 5])
def test_vector_is_not_mapped_and_scale_broadcasts(size):
    function = jact.define(lambda x, p: p["scale"] * jnp.sum(p["terms"] * x ** jnp.arange(3)))
    x, scale = np.arange(1.0, 1 + size), np.arange(2.0, 2 + size)
    y = function(jnp.asarray(x, jnp.bfloat16), {"terms": np.array([1.0, 0, 1]), "scale": scale})
    assert y.dtype == jnp.bfloat16
    np.testing.assert_array_equal(y.astype(float), scale * (1 + x * x))


def test_vmap_maps_over_coefficient_vectors():
    polynomial = jact.define(lambda x, c: jnp.polyval(c, x))
    y = jax.vmap(polynomial, (None, 0))(jnp.array([2.0, 3.0]), jnp.array([[1.0, 0], [2, 1]]))
    np.testing.assert_array_equal(y, [[2, 3], [5, 7]])


def test_an_array_that_only_the_derivative_uses_broadcasts():
    spike = jact.define(lambda x, width: x > 0, derivative=lambda x, width: 1 / width)
    gradient = jax.grad(lambda x: spike(x, jnp.array([2.0, 4.0])).sum())(jnp.ones(2))
    np.testing.assert_array_equal(gradient, [0.5, 0.25])


def test_a_tuple_of_python_numbers_stays_static():
    ramp = jact.define(lambda x, bounds=(0.0, 1.0): jnp.clip(x, min(bounds), max(bounds)))
    assert (ramp(3.0), ramp(3.0, (2.0, -1.0))) == (1, 2)


def test_a_default_vector_leaks_no_tracer():
    default = jnp.array([1.0, 2.0])
    line = jact.define(lambda x, c=default: c[0] + c[1] * x)
    assert jax.jit(line)(1.0) == line(1.0) == 3


def test_an_invalid_leaf_or_vector_raises():
    polynomial = jact.define(evaluate_polynomial)
    with pytest.raises(TypeError, match=r"coefficients\[1\] must be an array or a number"):
        polynomial(1.0, [1.0, object()])
    with pytest.raises(ValueError, match=r"scalar to a scalar, got shape \(3,\)"):
        polynomial(jnp.ones(3), jnp.ones((2, 3)))
