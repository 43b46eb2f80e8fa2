"""Derivatives up to order 6, and Hessians where JAX bypasses the custom JVP rule."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference.accuracy import get_allowances
from tests.reference.cases import (
    BY_ID,
    ELEMENTWISE,
    GATED,
    KINKS,
    PIECEWISE_LINEAR,
    SIMPLEX,
    parametrize_cases,
)
from tests.reference.elementwise import EXACT, FLOAT64, mp

# These points avoid every kink and zero crossing.
POINTS = np.array([-70, -38, -17, -9.5, -5.25, -1.875, -0.375, 0.125, 0.875, 4.25, 9.5, 17, 38, 70])
NONSMOOTH_AT_ZERO = {"celu", "elu", "selu", "xielu", "relu2", "star_relu", "soft_sign", "hard_mish"}
NONLINEAR_CASES = [case for case in ELEMENTWISE if case.name not in PIECEWISE_LINEAR]


def compute_exact_derivatives(case, x):
    with mp.workdps(150):
        step = mp.mpf(2) ** -60
        before, center, after = (
            case.reference(EXACT, EXACT.array(x) + k * step)[1] for k in (-1, 0, 1)
        )
        second, third = (after - before) / (2 * step), (after - 2 * center + before) / step**2
        return second.astype(np.float64), third.astype(np.float64)


@parametrize_cases(NONLINEAR_CASES)
@pytest.mark.sample(step=3)
def test_second_and_third_derivatives_match_reference(case):
    x = case.filter_to_domain(POINTS)
    if case.name not in NONSMOOTH_AT_ZERO and not case.is_restricted:
        x = np.append(x, 0)
    if case.period < np.inf:
        x = x[abs(x) < 2]  # At larger |x|, phase rounding dominates the error.
    second = jax.grad(jax.grad(case.function))
    derivatives = jax.jit(jax.vmap(jax.value_and_grad(second)))(x.astype(np.float32))
    exact_second, exact_third = compute_exact_derivatives(case, x)
    # Odd and even functions have a zero derivative at x = 0, so use an absolute tolerance there.
    floor = np.where(x == 0, 1e-6 * np.maximum(abs(exact_second), abs(exact_third)).max(), 1e-34)
    np.testing.assert_array_less(
        abs(derivatives[0] - exact_second), 1e-4 * abs(exact_second) + floor
    )
    scale = np.maximum(abs(exact_third), abs(exact_second))
    np.testing.assert_array_less(abs(derivatives[1] - exact_third), 1e-3 * scale + 10 * floor)


@parametrize_cases(
    BY_ID[name] for name in ("sigmoid", "tanh", "softplus", "silu", "gelu", "mish", "elu")
)
def test_bfloat16_second_derivative_is_within_epsilon(case):
    x = np.array([-5.25, -1.875, -0.375, 0.125, 0.875, 4.25])
    actual = jax.jit(jax.vmap(jax.grad(jax.grad(case.function))))(x.astype(jnp.bfloat16))
    np.testing.assert_allclose(
        np.asarray(actual, np.float64), compute_exact_derivatives(case, x)[0], 2**-7
    )


def iter_exact_derivatives(case, x, max_order):
    """Yields derivatives 1 to `max_order`, by central differences of the reference derivative."""
    with mp.workdps(150):
        step = mp.mpf(2) ** -60
        derivative_at = functools.cache(
            lambda k: case.reference(EXACT, EXACT.array(x) + k * step / 2)[1]
        )
        for n in range(max_order):
            terms = ((-1) ** k * math.comb(n, k) * derivative_at(n - 2 * k) for k in range(n + 1))
            yield (sum(terms) / step**n).astype(np.float64)


def make_forward_derivatives(function, max_order):
    def differentiate(f):
        return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]

    orders = [differentiate(function)]
    while len(orders) < max_order:
        orders.append(differentiate(orders[-1]))
    return lambda x: [order(x) for order in orders]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@parametrize_cases(NONLINEAR_CASES, sample=("tanh", "gelu", "elu"))
def test_derivatives_up_to_order_six_match_reference(case, dtype):
    x = case.filter_to_domain(np.arange(-4, 4, 1 / 16) + 1 / 32)
    x = x if case.name in NONSMOOTH_AT_ZERO or case.is_restricted else np.append(x, 0)
    with jax.enable_x64(dtype == "float64"):
        results = jax.jit(make_forward_derivatives(case.function, 6))(x.astype(dtype))
    tolerance = 4e-5 if case.id == "gelu" else 5e-6
    tolerance *= np.finfo(dtype).eps / np.finfo(np.float32).eps
    exact = list(iter_exact_derivatives(case, x, 7))
    for order, (actual, expected, next_derivative) in enumerate(
        zip(results, exact, exact[1:], strict=False), 1
    ):
        # The contract allows a relative perturbation of x for a periodic function.
        allowance = abs(x * next_derivative) * get_allowances(dtype)[1] * (case.period < np.inf)
        error = np.max(abs(np.asarray(actual) - expected) - allowance)
        assert error <= tolerance * abs(expected).max() + 1e-34, f"order {order}"


def wrap_in_scan(function):
    return lambda x: jax.lax.scan(lambda carry, _: (function(carry), None), x, length=1)[0]


@parametrize_cases(ELEMENTWISE)
@pytest.mark.usefixtures("differentiable_scan")
@pytest.mark.sample(step=4)
def test_hessian_through_scan_matches_direct_hessian(case):
    # The Hessian of f² / 2 is f'² + f f'', where JAX may take one f' from the primal body.
    kinks = [kink[0] for kink in KINKS.get(case.id, [])]
    x = case.filter_to_domain(np.array([-1.875, -0.375, 0.125, 0.875, *kinks]))
    x = x if case.is_restricted else np.append(x, 0)

    def make_objective(function):
        return jax.vmap(jax.hessian(lambda x: (function(x) + 1) ** 2 / 2))

    scanned, direct = jax.jit(
        lambda x: (make_objective(wrap_in_scan(case.function))(x), make_objective(case.function)(x))
    )(x.astype(np.float32))
    np.testing.assert_allclose(scanned, direct, rtol=1e-4, atol=1e-5)
    if case.name in PIECEWISE_LINEAR:
        np.testing.assert_allclose(direct, case.reference(FLOAT64, x)[1] ** 2, rtol=1e-6)


@pytest.mark.usefixtures("differentiable_scan")
def test_bfloat16_hessian_through_scan_matches_closed_form():
    def apply_softplus_twice(x):
        return jax.lax.scan(lambda x, _: (jact.softplus(x), None), x, length=2)[0]

    # softplus twice is log(2 + e^x).
    assert float(jax.hessian(apply_softplus_twice)(jnp.bfloat16(0))) == pytest.approx(
        2 / 9, rel=0.02
    )


@pytest.mark.parametrize("name", ["relu", "selu", "leaky_relu"])
@pytest.mark.usefixtures("differentiable_scan")
def test_hessian_through_scan_uses_kink_grad(name):
    with_kink_grad = wrap_in_scan(lambda x: BY_ID[name].function(x, kink_grad=0.3))
    assert jax.hessian(lambda x: with_kink_grad(x) ** 2 / 2)(0.0) == pytest.approx(0.09)


@parametrize_cases([*GATED, *SIMPLEX, BY_ID["entmax_loss"]])
@pytest.mark.usefixtures("differentiable_scan")
@pytest.mark.sample(step=4)
def test_vector_function_hessians_match_finite_differences(case):
    x, weights = np.array([0.3, -0.15, 0.6, -2.5]), np.array([1.0, -2.0, 0.5, 3.0])
    with jax.enable_x64(True):

        def make_objective(function):
            return lambda x: jnp.sum(weights * function(x) ** 2)

        steps = 1e-5 * np.eye(4)
        gradient = jax.vmap(jax.grad(make_objective(case.apply_unary)))

        @jax.jit
        def compute_hessians(x):
            differences = (gradient(x + steps) - gradient(x - steps)) / 2e-5
            scanned = wrap_in_scan(case.apply_unary)
            return differences, *(
                jax.hessian(make_objective(f))(x) for f in (case.apply_unary, scanned)
            )

        differences, direct, scanned = compute_hessians(x)
    np.testing.assert_allclose(direct, differences, atol=1e-6)
    np.testing.assert_allclose(scanned, differences, atol=1e-6)
