"""Elementwise and gated functions meet the contract's bounds, and `jax.nn` does not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference import accuracy
from tests.reference.cases import (
    BY_ID,
    ELEMENTWISE,
    GATED,
    PIECEWISE_LINEAR,
    Case,
    parametrize_cases,
)
from tests.reference.elementwise import EXACT, FLOAT64, mp

DTYPES = ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"]


def assert_errors_within(errors, bound, x, quantity):
    max_index = errors.argmax()
    assert errors[max_index] <= bound, (
        f"{quantity} is {errors[max_index]:.3g} ULP off at x = {x[max_index]!r}"
    )


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(d, marks=[pytest.mark.slow] * (d in ("float8_e5m2", "float64"))) for d in DTYPES],
)
@parametrize_cases(ELEMENTWISE)
def test_elementwise_error_is_within_ulp_bounds(case, dtype):
    x = case.filter_to_domain(accuracy.generate_inputs(dtype))
    value, gradient = accuracy.compute_elementwise_errors(case, case.function, x)
    assert_errors_within(value, accuracy.get_ulp_bounds(dtype).value, x, "the value")
    assert_errors_within(gradient, accuracy.get_ulp_bounds(dtype).gradient, x, "the gradient")


GATES = {
    "swiglu": BY_ID["silu"],
    "geglu": BY_ID["gelu"],
    "geglu(approximate=False)": BY_ID["gelu(approximate=False)"],
    "reglu": BY_ID["relu"],
    "gated": BY_ID["mish"],
    "clamped_swiglu": BY_ID["quick_gelu"],
    "situ_glu": Case("capped_silu"),
    "glu": BY_ID["sigmoid"],
    "gated(lambda)": BY_ID["tanh"],
}
GATED_FUNCTIONS = {case.id: case.function for case in GATED} | {
    "glu": lambda gate, value: jact.glu(jnp.stack([value, gate]))[0],
    "gated(lambda)": lambda gate, value: jact.gated(lambda x: jact.tanh(x), gate, value),
}


@pytest.mark.parametrize("dtype", DTYPES[2:])
@pytest.mark.parametrize("name", GATED_FUNCTIONS)
@pytest.mark.sample(step=3)
def test_gated_error_is_within_ulp_bounds(name, dtype):
    gate = accuracy.generate_inputs(dtype, 200_000 if dtype == "float32" else None)
    value = np.random.default_rng(1).normal(0, 4, gate.shape).astype(dtype)
    gate_float64, value_float64 = gate.astype(np.float64), value.astype(np.float64)
    # Subnormal gates may be flushed to zero. The elementwise test covers them.
    normal = (gate_float64 == 0) | (abs(gate_float64) >= float(jnp.finfo(dtype).tiny))
    gate, value, gate_float64, value_float64 = (
        a[normal] for a in (gate, value, gate_float64, value_float64)
    )
    with jax.enable_x64(dtype == "float64"):
        y, (gate_gradient, value_gradient) = jax.jit(
            jax.vmap(jax.value_and_grad(GATED_FUNCTIONS[name], (0, 1)))
        )(gate, value)

    limit, shift = (7, 1) if name == "clamped_swiglu" else (np.inf, 0)
    xp = EXACT if dtype == "float64" else FLOAT64
    limited = np.minimum(gate_float64, limit).astype(dtype)
    (gate_output, derivative), input_allowance = accuracy.compute_exact_with_allowance(
        GATES[name], limited
    )
    factor = xp.array(np.clip(value_float64, -limit, limit)) + shift
    factor_derivative = abs(value_float64) < limit
    cap_allowance = 0
    if name == "situ_glu":
        # This factor is a `soft_cap`, and has that function's allowance for its scaled argument.
        (factor, factor_derivative), (factor_allowance, _) = accuracy.compute_exact_with_allowance(
            Case("soft_cap", {"cap": 25}), value
        )
        cap_allowance = factor_allowance * abs(np.asarray(gate_output, np.float64))
    size = abs(np.asarray(factor, np.float64))
    bounds = accuracy.get_ulp_bounds(dtype)
    checks = [
        ("the value", y, gate_output * factor, input_allowance[0], size, bounds.value),
        (
            "d/dgate",
            gate_gradient,
            derivative * factor * (gate_float64 < limit),
            input_allowance[1],
            size,
            bounds.gradient,
        ),
        (
            "d/dvalue",
            value_gradient,
            gate_output * factor_derivative,
            input_allowance[0],
            1,
            bounds.gradient,
        ),
    ]
    for quantity, actual, exact, allowance, scale, bound in checks:
        extra = cap_allowance if actual is y else 0
        errors = accuracy.compute_ulp_errors(
            np.asarray(actual), exact, allowance * scale + extra, np.maximum(scale, 1)
        )
        assert_errors_within(errors, bound, gate, quantity)


@pytest.mark.slow
def test_jax_nn_exceeds_most_16_bit_bounds():
    is_within_bound = [
        error <= 1
        for case in ELEMENTWISE
        if case.peer and (case.is_default or case.name == "gelu")
        for dtype in ("bfloat16", "float16")
        for error in accuracy.measure_errors(case, case.peer, dtype)
    ]
    assert 0 < sum(is_within_bound) < len(is_within_bound) / 2


@pytest.mark.parametrize(
    ("faulty_function", "quantity"),
    [
        (lambda x: jact.silu(x) * (1 + 2e-6), "value"),
        (lambda x: jnp.where(x == 3, jnp.nan, jact.silu(x)), "value"),
        (lambda x: jnp.where(x == 3, jnp.inf, jact.silu(x)), "value"),
        (
            lambda x: jnp.where(x == 3, jax.lax.stop_gradient(jact.silu(x)), jact.silu(x)),
            "gradient",
        ),
    ],
)
def test_measure_errors_detects_injected_error(faulty_function, quantity):
    assert (
        getattr(accuracy.measure_errors(Case("silu"), faulty_function, "float32", 4000), quantity)
        > 8
    )


@parametrize_cases(ELEMENTWISE)
def test_reference_derivative_matches_finite_difference(case):
    for x in case.filter_to_domain(np.array([-4.3, -1.7, -0.2, 0.3, 0.9, 2.6, 7.1])):
        step = mp.mpf(2) ** -80
        values, derivatives = case.reference(EXACT, np.array([x - step, mp.mpf(x), x + step]))
        assert float((values[2] - values[0]) / (2 * step)) == pytest.approx(
            float(derivatives[1]), 1e-12
        )


@parametrize_cases(case for case in ELEMENTWISE if case.name not in PIECEWISE_LINEAR)
def test_loss_scaled_float16_gradient_is_within_one_ulp(case):
    x = case.filter_to_domain(accuracy.generate_inputs("float16"))
    scaled = jax.jit(lambda x: jax.vjp(case.function, x)[1](jnp.full_like(x, 2**15))[0])(x)
    (_, derivative), (_, input_allowance) = accuracy.compute_exact_with_allowance(case, x)
    with np.errstate(over="ignore"):
        errors = accuracy.compute_ulp_errors(
            np.asarray(scaled), 2**15 * derivative, 2**15 * input_allowance
        )
    assert_errors_within(errors, 1, x, "the gradient")
