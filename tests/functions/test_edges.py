"""Infinities, NaN, zero-derivative intervals and `debug_nans`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import jact
from tests.reference.cases import (
    CASES,
    ELEMENTWISE,
    GATED,
    KINKS,
    PIECEWISE_LINEAR,
    parametrize_cases,
)
from tests.reference.elementwise import FLOAT64


def estimate_limits(case, sign):
    """Estimates the limits of value and derivative from the reference at `sign` * 1e30."""
    limits = []
    for part in case.reference(FLOAT64, sign * np.array([1e30, 1.7e30])):
        near, far = np.asarray(part, np.float64)
        if abs(far) > 1e10:
            limits.append(np.copysign(np.inf, far))
        elif abs(far) < 1e-10:
            limits.append(0.0)
        else:
            limits.append(far if abs(near - far) < 1e-10 else np.nan)
    return limits


@parametrize_cases(ELEMENTWISE)
@pytest.mark.sample(step=2)
def test_limits_are_exact_and_nan_propagates(case):
    signs = np.sign(case.filter_to_domain(np.array([-np.inf, np.inf])))
    inputs = [
        np.append(signs * np.inf, np.nan).astype(d) for d in ("bfloat16", "float16", "f4", "f8")
    ]
    both = jax.vmap(jax.value_and_grad(case.function))
    with jax.enable_x64(True):
        results = jax.jit(lambda xs: [both(x) for x in xs])(inputs)
    expected = np.array([estimate_limits(case, sign) for sign in signs]).reshape(-1, 2).T
    for x, (value, derivative) in zip(inputs, results, strict=True):
        actual = np.array([value, derivative]).astype(np.float64)
        np.testing.assert_array_equal(actual[:, :-1], expected.astype(x.dtype).astype(np.float64))
        assert np.isnan(actual[0, -1])
        assert np.isnan(actual[1, -1]) or case.name in PIECEWISE_LINEAR


@pytest.mark.parametrize("cotangent", [np.inf, np.nan])
@parametrize_cases(
    c for c in ELEMENTWISE if c.id in KINKS or c.name in ("relu2", "star_relu", "sparse_plus")
)
def test_zero_derivative_masks_nonfinite_cotangent(case, cotangent):
    x = np.array([-9, -0.25, 0.25, 9], np.float32)
    flat = np.asarray(case.reference(FLOAT64, x.astype(np.float64))[1]) == 0
    (gradient,) = jax.vjp(case.function, x)[1](np.full(4, cotangent, np.float32))
    np.testing.assert_array_equal(np.asarray(gradient)[flat], 0)
    assert not np.isfinite(np.asarray(gradient)[~flat]).any()


@parametrize_cases(CASES)
@pytest.mark.sample(step=3)
def test_debug_nans_does_not_raise_with_jit_disabled(case):
    x = np.array([-1e30, -200, -3, -0.0, 1e-30, 1, 200, 1e30], np.float32)
    x = np.minimum(abs(x) + np.float32(1e-20), 0.75 * case.domain[1]) if case.is_restricted else x
    x = np.clip(x, -1e10, 1e10) if case in GATED else x
    with jax.debug_nans(True), jax.disable_jit():
        y, pullback = jax.vjp(case.apply_unary, x)
        assert not np.isnan(pullback(jnp.ones_like(y))[0]).any()


def test_gelu_negative_tail_is_exactly_zero():
    assert jact.gelu(-50.0) == 0
    assert jact.gelu(-50.0, approximate=False) == 0


@pytest.mark.parametrize(
    ("function", "x", "value", "derivative"),
    [
        (lambda x: jact.leaky_relu(x, 0.0), -np.inf, 0, 0),
        (lambda x: jact.star_relu(x, 0.0, 2.0), np.inf, 2, 0),
        (lambda x: jact.xielu(x, alpha_p=0.0), np.inf, np.inf, 0.5),
        (lambda x: jact.xielu(x, alpha_n=0.5), -np.inf, -0.5, 0),
        (lambda x: jact.silu(x, beta=0.0), np.inf, np.inf, 0.5),
        (lambda x: jact.silu(x, beta=0.0), -np.inf, -np.inf, 0.5),
        (lambda x: jact.celu(x, 2.0**99), -np.inf, -(2.0**99), 0),
    ],
)
def test_limits_are_exact_when_a_coefficient_is_zero(function, x, value, derivative):
    assert jax.value_and_grad(function)(x) == (value, derivative)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_silu_is_accurate_for_tiny_beta_and_huge_inputs(dtype):
    info = np.finfo(dtype)
    x = np.outer([-1, 1], info.max / np.geomspace(1, 1e9, 30)).astype(dtype)
    for beta in float(info.tiny) * np.array([0, 1, -4, 1e3, 1e4, 1e7]):
        with jax.enable_x64(True):
            actual = jact.silu(x, beta=beta)
        exact = x * scipy.special.expit(beta * x.astype(np.float64))
        np.testing.assert_allclose(actual, exact, rtol=1e-4, atol=1e3)


def test_parameters_at_domain_boundary_give_exact_results():
    x = jnp.array([-2.0, 0.0, 3.0])
    np.testing.assert_array_equal(jact.squareplus(x, 0), [0, 0, 3])
    np.testing.assert_array_equal(jact.silu(x, beta=0.0), x / 2)
    assert jax.grad(lambda beta: jact.silu(3.0, beta=beta))(0.0) == pytest.approx(9 / 4)


@parametrize_cases(case for case in ELEMENTWISE if case.is_restricted)
def test_result_is_infinite_at_domain_boundary_and_nan_outside(case):
    low, high = case.domain
    outside = np.float32([-np.inf, -9, -1e-3, *([high + 1e-3, np.inf] if high < np.inf else [])])
    orders = [case.function, jax.grad(case.function), jax.grad(jax.grad(case.function))]
    for order, at_low in zip(orders, (-np.inf, np.inf, -np.inf), strict=True):
        actual = jax.jit(jax.vmap(order))(np.append(outside, np.float32(low)))
        np.testing.assert_array_equal(actual, [*outside * np.nan, at_low])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_traced", [False, True])
def test_sine_is_accurate_for_tiny_omega_and_huge_inputs(dtype, is_traced):
    info = np.finfo(dtype)
    x = np.outer([-1, 1], [info.max, info.max / 3]).astype(dtype)
    for omega in (0.0, 4 * float(info.tiny), -5 * float(info.tiny)):
        with jax.enable_x64(True):
            actual = jax.jit(jact.sine, static_argnums=() if is_traced else 1)(x, omega)
        np.testing.assert_allclose(actual, np.sin(omega * x.astype(np.float64)), rtol=1e-4)
