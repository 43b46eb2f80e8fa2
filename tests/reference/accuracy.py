"""Measures the error of an elementwise function as the contract defines it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tests.reference.elementwise import EXACT, FLOAT64


class Errors(NamedTuple):
    """The maximum errors in ULP, after subtracting the contract's two allowances."""

    value: float
    gradient: float


def get_ulp_bounds(dtype) -> Errors:
    return Errors(4, 8) if jnp.finfo(dtype).bits >= 32 else Errors(1, 1)


def get_allowances(dtype) -> tuple[float, float]:
    """Returns the absolute error tolerance and the allowed relative perturbation of x."""
    return (1e-305, 2.0**-50) if jnp.dtype(dtype) == np.float64 else (1e-34, 2.0**-21)


@functools.cache
def generate_inputs(dtype, samples: int | None = None) -> np.ndarray:
    """Returns all finite values of a dtype of at most 16 bits, or samples from every binade."""
    info = jnp.finfo(dtype)
    if info.bits <= 16:
        x = np.arange(2**info.bits, dtype=f"uint{info.bits}").view(jnp.dtype(dtype))
    else:
        quarter = (samples or (1_000_000 if info.bits == 32 else 600)) // 4
        rng = np.random.default_rng(info.bits)
        bits_dtype = f"uint{info.bits}"
        patterns = rng.integers(0, 2**info.bits, quarter, bits_dtype).view(dtype)
        # Sample near ±log(max), where exp overflows or becomes subnormal.
        log_max = np.log(float(info.max))
        boundary_values = rng.choice([-1, 1], quarter // 4) * rng.uniform(
            log_max - 8, log_max + 8, quarter // 4
        )
        special = [0, 0.5, 1, 2, 3, 6, float(info.max), float(info.tiny)]
        parts = [
            rng.uniform(-100, 100, quarter),
            rng.normal(0, 3, 2 * quarter),
            boundary_values,
            special,
        ]
        x = np.concatenate(
            [patterns, *(np.asarray(p, dtype) for p in (*parts, -np.array(special)))]
        )
    with np.errstate(invalid="ignore"):
        return x[np.isfinite(x.astype(np.float64))]


def compute_value_and_derivative(function, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with jax.enable_x64(x.dtype == np.float64):
        value, derivative = jax.jit(jax.vmap(jax.value_and_grad(function)))(x)
    assert value.dtype == derivative.dtype == x.dtype
    return np.asarray(value), np.asarray(derivative)


def ulp(exact: np.ndarray, dtype) -> np.ndarray:
    info = jnp.finfo(dtype)
    size = np.clip(abs(exact), float(info.tiny), float(info.max))
    return np.ldexp(1.0, np.frexp(size)[1] - 1 - info.nmant)


def compute_ulp_errors(
    actual: np.ndarray, exact: np.ndarray, allowance=0.0, scale=1.0
) -> np.ndarray:
    """Returns each element's error in ULP. `exact` may contain floats or mpmath numbers."""
    dtype = actual.dtype
    max_finite = float(jnp.finfo(dtype).max)
    has_inf = np.isinf(np.array(np.inf).astype(dtype))
    actual = actual.astype(np.float64)
    with np.errstate(all="ignore"):
        rounded = np.asarray(exact, np.float64)
        is_out_of_range = abs(rounded) >= max_finite
        # inf is correct if the exact result overflows. Otherwise it counts as max + 1 ULP.
        distance = np.asarray(abs(np.clip(actual, -max_finite, max_finite) - exact), np.float64)
        distance = distance + np.isinf(actual) * ulp(rounded, dtype)
        overflowed = actual == np.copysign(np.inf if has_inf else max_finite, rounded)
        distance = np.where(is_out_of_range & overflowed, 0, distance)
        excess = np.where(distance <= allowance, 0, distance - allowance) / ulp(rounded, dtype)
        excess = np.where(distance < get_allowances(dtype)[0] * scale, 0, excess)
    return np.where(np.isnan(excess), np.inf, excess)


def _compute_perturbation_allowance(
    case, xp, x: np.ndarray, step: float, exact: tuple
) -> list[np.ndarray]:
    """Returns the change in value and derivative when an ill-conditioned x is perturbed."""
    regions = [(x >= low) & (x <= high) for low, high in case.ill_conditioned]
    is_ill_conditioned = regions[0] | regions[1]
    allowance = [np.zeros(x.shape), np.zeros(x.shape)]
    # A periodic function can be equal at both endpoints, so also sample the interior.
    for fraction in np.linspace(-1, 1, 2 if case.period == np.inf else 8):
        shifted = case.reference(
            xp, xp.array(x[is_ill_conditioned]) * (1 + xp.number(fraction * step))
        )
        for max_change, original, perturbed in zip(allowance, exact, shifted, strict=True):
            change = np.asarray(abs(perturbed - original[is_ill_conditioned]), np.float64)
            max_change[is_ill_conditioned] = np.fmax(max_change[is_ill_conditioned], change)
    whole_period = abs(x) * step * 2 > case.period
    return [np.where(whole_period, 1e300, m * r) for m, r in zip(allowance, regions, strict=True)]


def compute_exact_with_allowance(case, x: np.ndarray) -> tuple[tuple, list[np.ndarray]]:
    xp = EXACT if x.dtype == np.float64 else FLOAT64
    x_float64 = x.astype(np.float64)
    with np.errstate(all="ignore"):
        exact = case.reference(xp, xp.array(x_float64))
        return exact, _compute_perturbation_allowance(
            case, xp, x_float64, get_allowances(x.dtype)[1], exact
        )


def compute_elementwise_errors(case, function, x: np.ndarray) -> list[np.ndarray]:
    actual = compute_value_and_derivative(function, x)

    def compute_errors_at(points, selection):
        exact, allowance = compute_exact_with_allowance(case, points)
        return [
            compute_ulp_errors(g[selection], e, m)
            for g, e, m in zip(actual, exact, allowance, strict=True)
        ]

    errors = compute_errors_at(x, slice(None))
    info = jnp.finfo(x.dtype)
    subnormal = abs(x.astype(np.float64)) < float(info.tiny)
    if info.minexp < -100 and subnormal.any():
        flushed = compute_errors_at(np.zeros_like(x[subnormal]), subnormal)
        for error, alternative in zip(errors, flushed, strict=True):
            error[subnormal] = np.minimum(error[subnormal], alternative)
    return errors


def measure_errors(case, function, dtype, samples: int | None = None) -> Errors:
    """Returns the maximum errors of `function` against the reference of `case`."""
    x = case.filter_to_domain(generate_inputs(dtype, samples))
    return Errors(
        *(float(errors.max()) for errors in compute_elementwise_errors(case, function, x))
    )
