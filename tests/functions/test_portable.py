"""`portable` and complex input. tests/frameworks covers third-party jaxpr consumers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse
from jax.experimental.jet import jet

import jact
from tests.reference.cases import BY_ID, CASES, ELEMENTWISE, HOLOMORPHIC, KINKS, parametrize_cases

X = np.array([[0.3, -1.7, 2.2, 0.8], [4.5, -0.4, -3.6, 1.3]], np.float32)


def format_jaxpr(function, *arguments):
    return str(jax.make_jaxpr(functools.partial(function))(*arguments))


def get_sample_input(case):
    return case.map_into_domain(X)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@parametrize_cases(case for case in CASES if case.peer)
def test_drop_in_jaxpr_equals_jax_nn(case, dtype):
    with jact.portable():
        assert format_jaxpr(case.function, X.astype(dtype)) == format_jaxpr(
            case.peer, X.astype(dtype)
        )


def test_jaxpr_equals_jax_nn_with_mask_or_traced_parameter():
    for call in (lambda m, x: m.softmax(x, 0, x > 0), lambda m, x: m.leaky_relu(x, x[0])):
        with jact.portable():
            actual, expected = (format_jaxpr(functools.partial(call, m), X) for m in (jact, jax.nn))
        assert actual == expected


# `gated` is excluded, since its primitives depend on its `activation` argument.
@parametrize_cases(case for case in CASES if not case.peer and case.name != "gated")
@pytest.mark.sample(step=4)
def test_other_functions_use_standard_primitives_with_equal_results(case):
    @jax.jit
    def compute_value_and_gradient(x):
        y, pullback = jax.vjp(case.apply_unary, x)
        return y, *pullback(jnp.cos(jnp.arange(y.size)).reshape(y.shape).astype(y.dtype))

    expected = compute_value_and_gradient(get_sample_input(case))
    with jact.portable():
        text, actual = (
            format_jaxpr(case.apply_unary, X),
            compute_value_and_gradient(get_sample_input(case)),
        )
    # The bisection for a general alpha is not differentiable, so it retains its custom JVP.
    assert ("custom_jvp" in text) == (case.id == "entmax(alpha=1.25)")
    assert not [word for word in ("jact_", "remat", "platform_index") if word in text]
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            actual_part, expected_part, rtol=1e-4, atol=3e-4 if case.name == "sine" else 2e-6
        )


@pytest.mark.parametrize("name", KINKS)
@pytest.mark.sample(step=3)
def test_kink_gradients_are_preserved(name):
    kink_points, _, _, default = np.array(KINKS[name], np.float32).T
    with jact.portable():
        for option, expected in (None, default), (0.3, 0 * kink_points + 0.3):
            derivative = jax.grad(functools.partial(BY_ID[name].function, kink_grad=option))
            np.testing.assert_allclose(jax.vmap(derivative)(kink_points), expected, rtol=1e-6)


def test_jitted_function_is_retraced_only_inside_context():
    layer = jax.jit(lambda x: jact.tanh(x))
    before = format_jaxpr(layer, X)
    with jact.portable():
        inside = format_jaxpr(layer, X)
    assert "jact_" in before
    assert "jact_" not in inside
    assert format_jaxpr(layer, X) == before


def test_dtype_rules_are_preserved():
    with jact.portable():
        assert jact.leaky_relu(X.astype(jnp.bfloat16), jnp.ones(4)).dtype == jnp.bfloat16
        assert jact.sigmoid(1) == pytest.approx(0.7310586)
        assert jact.softmax(np.uint8([10, 2]))[0] == pytest.approx(0.999665, 1e-5)
        assert jact.relu(np.int32(3)).dtype == np.int32


def test_define_preserves_surrogate_derivative():
    spike = jact.define(lambda x: x > 0, derivative=lambda x: 1 / (1 + abs(x)) ** 2)
    with jact.portable():
        assert jax.value_and_grad(spike)(1.0) == (1, 0.25)
        assert jax.grad(jax.grad(spike))(1.0) == -0.25


# A drop-in has the jaxpr of `jax.nn`, so `jet` supports it only if it supports `jax.nn`'s.
@parametrize_cases(
    c for c in ELEMENTWISE if not c.peer or c.name in ("tanh", "sigmoid", "silu", "gelu")
)
@pytest.mark.sample(step=3)
def test_jet_matches_nested_jvp(case):
    x, one = get_sample_input(case), np.ones_like(X)

    def differentiate(f):
        return lambda x: jax.jvp(f, (x,), (one,))[1]

    first = differentiate(case.function)
    expected = jax.jit(lambda x: [first(x), differentiate(first)(x)])(x)
    with jact.portable():
        _, series = jax.jit(lambda x: jet(case.function, (x,), ([one, 0 * one],)))(x)
    np.testing.assert_allclose(series, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("function", [jact.tanh, jact.sine, jact.identity])
def test_sparsify_preserves_sparsity_and_values(function):
    dense = X * (X > 1)
    with jact.portable():
        y = sparse.sparsify(function)(sparse.BCOO.fromdense(dense))
    assert y.nse == 3
    np.testing.assert_allclose(y.todense(), function(dense), atol=1e-4)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", HOLOMORPHIC)
def test_a_holomorphic_function_takes_complex_input(name, dtype):
    z = np.array([0.5 + 0.25j, -1.5 - 0.125j, 2 + 0j])
    value_and_grad = jax.vmap(jax.value_and_grad(BY_ID[name].function, holomorphic=True))
    with jax.enable_x64(dtype == "complex128"), jax.numpy_dtype_promotion("strict"):
        y, derivative = value_and_grad(z.astype(dtype))
    exact = HOLOMORPHIC[name]
    assert y.dtype == dtype
    np.testing.assert_allclose(
        y, exact(z), rtol=100 * np.finfo(dtype).eps, atol=np.finfo(dtype).eps
    )
    np.testing.assert_allclose(derivative, (exact(z + 1e-6) - exact(z - 1e-6)) / 2e-6, rtol=1e-4)


@pytest.mark.parametrize("z", [1.5 - 2j, -0.25 + 0.5j, 3 + 0j, 0j])
def test_soft_sign_takes_complex_input(z):
    def compute_expected(z):
        return z / (abs(z) + 1)

    # It is not holomorphic, so its derivative depends on the direction.
    for direction in (1 + 0j, 1j):
        y, tangent = jax.jvp(jact.soft_sign, (z,), (direction,))
        step = 1e-7 * direction
        expected = (compute_expected(z + step) - compute_expected(z - step)) / 2e-7
        np.testing.assert_allclose([y, tangent], [compute_expected(z), expected], rtol=1e-5)
        gradient = jax.grad(lambda z: jact.soft_sign(z).real)(z)
        assert (gradient * direction).real == pytest.approx(expected.real, abs=1e-6)


def test_python_complex_is_accepted_and_complex_parameter_raises():
    assert complex(jact.tanh(0.5 + 0.25j)) == pytest.approx(np.tanh(0.5 + 0.25j), 1e-6)
    with pytest.raises(TypeError, match="beta must be real"):
        jact.silu(1j, beta=1j)
