"""Parameters broadcast, vmap and differentiate, and never widen the result."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference import accuracy, elementwise
from tests.reference.cases import ELEMENTWISE, EMPTY_INTERVAL, REAL_LINE, Case
from tests.reference.elementwise import FLOAT64


def generate_parameter_cases():
    for case in ELEMENTWISE:
        if case.is_default:
            for name, argument in inspect.signature(case.function).parameters.items():
                if type(argument.default) in (float, int):
                    yield pytest.param(case, name, float(argument.default), id=f"{case.id}-{name}")
    yield pytest.param(Case("snake"), "beta", 2.0, id="snake-beta")


@pytest.mark.parametrize(("case", "name", "default"), list(generate_parameter_cases()))
@pytest.mark.sample(step=3)
def test_array_parameter_value_and_gradients_match_reference(case, name, default):
    x = np.array([[-3.25, -1.5, 0.25], [-0.75, 0.75, 2.25], [1.25, -0.125, 4.5], [-60, 60, 0.375]])
    x = np.clip(x, -3, 3) if case.period < np.inf else x
    parameter = (default * np.array([0.9, 1.05, 1.2])).astype(np.float32)

    def apply_function(x, parameter):
        return case.function(x, **{name: parameter})

    def compute_reference(parameter):
        with np.errstate(all="ignore"):
            return getattr(elementwise, case.name)(FLOAT64, x, **case.kwargs | {name: parameter})

    @jax.jit
    def compute_results(x, bfloat16_values, parameter):
        def compute_gradients(x):
            y, pullback = jax.vjp(apply_function, x, parameter)
            return y, *pullback(jnp.ones_like(y))

        return (
            compute_gradients(x),
            compute_gradients(bfloat16_values),
            jax.vmap(apply_function, (1, 0), 1)(x, parameter),
        )

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        full, bfloat16_values, mapped = compute_results(
            x.astype(np.float32), x.astype(jnp.bfloat16), parameter
        )

    parameter_float64 = parameter.astype(np.float64)
    parameter_gradient = (
        (
            compute_reference(parameter_float64 + 1e-7)[0]
            - compute_reference(parameter_float64 - 1e-7)[0]
        )
        / 2e-7
    ).sum(0)
    tolerance_scale = 300 if case.name == "sine" else 1
    for actual, expected in zip(
        full, (*compute_reference(parameter_float64), parameter_gradient), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6 * tolerance_scale)
    np.testing.assert_allclose(mapped, full[0], rtol=1e-6, atol=1e-7 * tolerance_scale)
    assert [part.dtype for part in bfloat16_values] == [jnp.bfloat16, jnp.bfloat16, jnp.float32]
    np.testing.assert_allclose(bfloat16_values[2], full[2], rtol=1e-5, atol=2e-6 * tolerance_scale)


@pytest.mark.parametrize(("case", "name", "default"), list(generate_parameter_cases()))
@pytest.mark.sample(step=3)
def test_a_parameter_has_a_finite_gradient_at_huge_inputs(case, name, default):
    x = jnp.array([-1e18, -1e4, 0.0, 1e4, 1e18])
    gradient = jax.grad(lambda p: case.function(x, **{name: p}).sum())(default)
    assert np.isfinite(gradient)


def test_bfloat16_parameter_gradient_accumulates_in_float32():
    x = jnp.full(4096, -1, jnp.bfloat16)
    gradient = jax.grad(lambda a: jact.leaky_relu(x, a).astype(float).sum())(jnp.bfloat16(0.25))
    assert (gradient.dtype, gradient) == (jnp.bfloat16, -4096)


def test_x_broadcasts_against_larger_parameter():
    slopes = jnp.array([0.5, 0.25])
    np.testing.assert_array_equal(jact.leaky_relu(-2.0, slopes), [-1, -0.5])
    assert jax.grad(lambda x: jact.leaky_relu(x, slopes).sum())(-2.0) == 0.75
    assert jax.grad(lambda x: jact.star_relu(x, 1.0, slopes).sum())(3.0) == 12


def test_zero_parameter_tangent_produces_no_nan():
    _, tangent = jax.jvp(lambda x: jact.leaky_relu(x, jnp.float32(0.5)), (-jnp.inf,), (1.0,))
    assert tangent == 0.5


def test_new_python_scalar_does_not_retrace():
    x = -jnp.ones(3)
    jact.leaky_relu(x, 0.3)
    with jax.no_tracing(True):
        y = jact.leaky_relu(x, 0.5)
    assert y[0] == -0.5


def test_rrelu_samples_per_element_slopes_and_uses_them_in_gradient():
    x, key = jnp.full(4000, -1.0), jax.random.key(0)
    y, pullback = jax.vjp(lambda x: jact.rrelu(x, key, 0.1, 0.3), x)
    np.testing.assert_allclose(np.quantile(-y, [0, 0.5, 1]), [0.1, 0.2, 0.3], atol=0.01)
    np.testing.assert_allclose(pullback(jnp.ones(4000))[0], -y, rtol=1e-6)
    np.testing.assert_array_equal(jact.rrelu(x, jax.random.PRNGKey(0), 0.1, 0.3), y)


def test_nnx_variable_is_accepted_as_parameter():
    from flax import nnx

    assert jact.leaky_relu(-2.0, nnx.Param(jnp.array(0.25))) == -0.5


@pytest.mark.parametrize(
    ("name", "parameter", "invalid_value"),
    [
        ("celu", "alpha", 0),
        ("hard_shrink", "threshold", -1),
        ("hard_sigmoid", "slope", -0.5),
        ("hard_tanh", "low", 2),
        ("laplace", "sigma", -1),
        ("rrelu", "lower", 1),
        ("snake", "beta", 0),
        ("soft_cap", "cap", -3),
        ("soft_shrink", "threshold", -1),
        ("softplus", "beta", -1),
        ("squareplus", "b", -1),
    ],
)
def test_out_of_domain_traced_parameter_gives_nan_only_at_its_index(name, parameter, invalid_value):
    def apply_function(x, value):
        return getattr(jact, name)(x, **{parameter: value})

    x, values = np.float32([[-5, -5], [0.25, 0.25], [5, 5]]), np.float32([invalid_value, 0.25])
    y, pullback = jax.vjp(jax.jit(apply_function), x, values)
    for part in (y, *pullback(jnp.ones_like(y))):
        assert np.isnan(part[..., 0]).all()
        assert np.isfinite(part[..., 1]).all()


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *(("celu", {"alpha": 2.0**k}) for k in (-66, 20, 99)),
        *(("soft_cap", {"cap": 2.0**k}) for k in (-66, 20, 99)),
        *(("softplus", {"beta": 2.0**k}) for k in (-66, -20, 66)),
        *(("squareplus", {"b": 2.0**k}) for k in (-93, 20, 93)),
        *(("xielu", {"alpha_p": 2.0**k, "alpha_n": 2.0**k, "beta": 0}) for k in (-66, 0, 66)),
        ("elu", {"alpha": 2.0**66}),
        ("laplace", {"mu": 0.0, "sigma": 2.0**-9}),
    ],
    ids=str,
)
def test_ulp_bounds_hold_at_parameter_range_limits(name, parameters):
    class Scaled(Case):
        ill_conditioned = (
            REAL_LINE if name in ("celu", "soft_cap", "softplus", "laplace") else EMPTY_INTERVAL,
        ) * 2

    case = Scaled(name, parameters)
    errors = accuracy.measure_errors(case, case.function, "float32", 100_000)
    assert errors.value <= 4
    assert errors.gradient <= 8


@pytest.mark.parametrize(
    "call", [lambda: jact.celu(1.0, 1e35), lambda: jact.squareplus(1.0, 1e-36)]
)
def test_parameter_outside_accurate_range_raises(call):
    with pytest.raises(ValueError, match=r"must be .*from"):
        call()


def test_squareplus_second_derivative_in_b_is_accurate_at_large_x():
    second = jax.grad(jax.grad(jact.squareplus, 1), 1)(1003.0, 0.01)
    assert second == pytest.approx(-1.2388e-10, rel=1e-4, abs=0)


def test_snake_gives_its_limit_at_alpha_0():
    def compute_derivatives(x, alpha):
        return jact.snake(x, alpha), *jax.grad(jact.snake, (0, 1))(x, alpha)

    with jax.debug_nans(True):
        for alpha in (0.0, 1e-30):
            assert compute_derivatives(1.5, alpha) == (1.5, 1, 2.25)
    assert jax.jit(compute_derivatives)(1.5, 0.0) == (1.5, 1, 2.25)
    assert jax.jit(compute_derivatives)(np.inf, 0.0)[:2] == (np.inf, 1)
    third = jax.grad(jax.grad(jax.grad(jact.snake, 1), 1), 1)(1.5, 0.0)
    assert third == pytest.approx(-2 * 1.5**4)


@pytest.mark.parametrize("alpha", [2.0**-100, 2.0**-50, -(2.0**-8)])
def test_snake_is_accurate_at_a_small_alpha(alpha):
    x = np.float32([-3, 0.002, 0.0099, 0.0101, 0.7]) / np.float32(alpha)
    value, derivative = elementwise.snake(FLOAT64, x.astype(np.float64), alpha)
    actual = jax.vmap(jax.value_and_grad(jact.snake), (0, None))(x, alpha)
    np.testing.assert_allclose(actual, (value, derivative), rtol=1e-6)


@pytest.mark.parametrize("cap", [None, np.inf, np.full(5, np.inf)], ids=["none", "inf", "array"])
def test_none_or_infinite_cap_disables_capping(cap):
    x = np.float32([-np.inf, -3e38, -2, 100, np.inf])

    def differentiate(function):
        y, pullback = jax.vjp(function, x)
        return y, *pullback(jnp.ones_like(y))

    np.testing.assert_array_equal(differentiate(lambda x: jact.soft_cap(x, cap)), [x, np.ones(5)])
    expected = np.array(differentiate(lambda x: jact.swiglu(x, 2.0)))
    situ = differentiate(lambda x: jact.situ_glu(x, 2.0, cap, cap))
    np.testing.assert_allclose(situ, expected, rtol=2e-6, atol=1e-34)
    # An infinite gate is on the kink of an infinite limit, where the gradient is 0.
    expected[1, -1] = 0
    clamped = differentiate(lambda x: jact.clamped_swiglu(x, 2.0, 1.0, cap, offset=0.0))
    np.testing.assert_allclose(clamped, expected, rtol=2e-6, atol=1e-34)
    if cap is not None:
        assert np.all(jax.jit(jax.grad(lambda cap: jact.soft_cap(x, cap).sum()))(cap) == 0)
