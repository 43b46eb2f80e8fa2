"""Measures the error of a softmax-like map in ULP of each row's largest term."""

import jax
import numpy as np

from tests.reference import rows as row_references
from tests.reference.accuracy import Errors, ulp


def generate_logits(dtype, width: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns seeded logits, from nearly uniform to nearly one-hot, and their cotangents."""
    rng = np.random.default_rng(width)
    x = rng.normal(size=(rows, width)) * np.geomspace(0.05, 8, rows)[:, None]
    return x.astype(dtype), rng.normal(size=x.shape).astype(dtype)


def measure_errors(case, function, dtype, width: int = 100, rows: int = 200) -> Errors:
    x, cotangent = generate_logits(dtype, width, rows)

    @jax.jit
    def compute_value_and_gradient(x, cotangent):
        y, pullback = jax.vjp(function, x)
        return y, pullback(cotangent)[0]

    with jax.enable_x64(x.dtype == np.float64):
        value, gradient = (
            np.asarray(part).astype(np.float64) for part in compute_value_and_gradient(x, cotangent)
        )
    exact, direct, shared = row_references.value_and_gradient(
        case.name, x.astype(np.float64), cotangent.astype(np.float64), **case.kwargs
    )

    def compute_max_error(actual, exact, *terms):
        max_term = np.max([abs(term).max(-1, keepdims=True) for term in (exact, *terms)], 0)
        return float((abs(actual - exact) / ulp(max_term, dtype)).max())

    return Errors(
        compute_max_error(value, exact),
        compute_max_error(gradient, direct - shared, direct, shared),
    )
