"""Softmax and related maps: accuracy, axes, masks and non-finite rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import jact
from tests.reference import accuracy, row_accuracy
from tests.reference import rows as row_references
from tests.reference.cases import BY_ID, SIMPLEX, parametrize_cases

DETERMINISTIC = [case for case in SIMPLEX if case.name != "gumbel_softmax"]
SPARSE = [case for case in SIMPLEX if "entmax" in case.name or case.name == "sparsemax"]
WITH_PEER = [BY_ID["softmax"], BY_ID["log_softmax"]]
SIZES = [(12, 400), (640, 60)]
X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)


def get_masked_values(case):
    """Returns the output at a masked index, and the logit that is equivalent to masking."""
    return (
        -np.inf if case.name == "log_softmax" else 0,
        np.inf if case.name == "softmin" else -np.inf,
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@parametrize_cases(DETERMINISTIC)
@pytest.mark.sample(step=3)
def test_16_bit_error_is_within_one_ulp(case, dtype):
    for size in SIZES:
        assert max(row_accuracy.measure_errors(case, case.function, dtype, *size)) <= 1


@parametrize_cases(WITH_PEER)
def test_float32_error_does_not_exceed_jax_nn(case):
    jact_errors, jax_errors = (
        np.max([row_accuracy.measure_errors(case, f, "float32", *size) for size in SIZES], 0)
        for f in (case.function, case.peer)
    )
    assert (jact_errors <= jax_errors).all()


@parametrize_cases(SPARSE)
@pytest.mark.sample(step=3)
def test_sparse_map_float32_error_is_bounded_on_long_rows(case):
    for size in [*SIZES, (50_000, 4)]:
        errors = row_accuracy.measure_errors(case, case.function, "float32", *size)
        assert errors.value <= 8
        # The root of a probability near the edge of the support magnifies its error.
        assert errors.gradient <= 64


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_each_16_bit_probability_is_within_one_ulp(dtype):
    x, _ = row_accuracy.generate_logits(dtype, 640, 60)
    exact = scipy.special.softmax(x.astype(np.float64), -1)
    assert accuracy.compute_ulp_errors(np.asarray(jact.softmax(x)), exact).max() <= 1


@pytest.mark.parametrize("axis", [0, (2, 0), None])
@parametrize_cases(DETERMINISTIC)
@pytest.mark.sample(step=5)
def test_axis_argument_matches_reference(case, axis):
    axes = {0: (0,), None: (0, 1, 2)}.get(axis, (0, 2))
    trailing_axes = tuple(range(-len(axes), 0))
    transposed = np.moveaxis(X, axes, trailing_axes).astype(np.float64)
    flat = transposed.reshape(*transposed.shape[: -len(axes)], -1)
    rows = row_references.value_and_gradient(case.name, flat, flat, **case.kwargs)[0]
    expected = np.moveaxis(rows.reshape(transposed.shape), trailing_axes, axes)
    np.testing.assert_allclose(case.function(X, axis=axis), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@parametrize_cases(SIMPLEX)
@pytest.mark.sample(step=3)
def test_masked_entries_are_excluded_and_nonfinite_rows_give_nan(case, dtype):
    masked_output, masked_logit = get_masked_values(case)
    nan, inf = np.nan, np.inf
    rows = [
        ([0.5, nan, 0.25, inf], [1, 0, 1, 0]),
        ([1, 2, 3, 4], [0, 0, 0, 0]),
        ([masked_logit] * 4, [1, 1, 1, 1]),
        ([1, -masked_logit, 2, 3], [1, 1, 1, 0]),
        ([1, nan, 2, 3], [1, 1, 1, 0]),
    ]
    x, mask = np.array([r[0] for r in rows], dtype), np.array([r[1] for r in rows], bool)
    cotangent = np.where(mask, [1, 2, -1, 3], [nan, inf, nan, nan]).astype(dtype)

    @jax.jit
    def compute_value_and_gradient(x, cotangent):
        y, pullback = jax.vjp(lambda x: case.function(x, where=mask), x)
        return y, pullback(cotangent)[0]

    y, gradient = (
        np.asarray(part, np.float64) for part in compute_value_and_gradient(x, cotangent)
    )
    np.testing.assert_array_equal(y[~mask], masked_output)
    np.testing.assert_array_equal(gradient[~mask], 0)
    np.testing.assert_array_equal(y[2], masked_output)
    np.testing.assert_array_equal(gradient[2], 0)
    assert np.isnan(y[3:, :3]).all()
    assert np.isfinite(gradient[0]).all()
    if case in DETERMINISTIC:
        p, direct, shared = row_references.value_and_gradient(
            case.name, np.array([0.5, 0.25]), np.array([1.0, -1.0]), **case.kwargs
        )
        tolerance = 2 * float(jnp.finfo(dtype).eps)
        np.testing.assert_allclose(y[0, ::2], p, atol=tolerance)
        np.testing.assert_allclose(gradient[0, ::2], direct - shared, atol=tolerance)


@parametrize_cases(SIMPLEX)
def test_fully_masked_row_does_not_raise_under_debug_nans(case):
    with jax.debug_nans(True), jax.disable_jit():
        y, pullback = jax.vjp(lambda x: case.function(x, where=np.zeros(8, bool)), jnp.ones(8))
        np.testing.assert_array_equal(pullback(jnp.ones(8))[0], 0)
    np.testing.assert_array_equal(y, get_masked_values(case)[0])


@parametrize_cases(WITH_PEER)
def test_large_all_minus_inf_row_is_treated_as_masked(case):
    # The array is large enough for XLA to call its softmax library kernel.
    x = np.zeros((64, 1024), np.float32)
    x[0], x[1, 5], x[2, 5] = -np.inf, np.inf, np.nan
    y = np.asarray(case.function(x))
    np.testing.assert_array_equal(y[0], get_masked_values(case)[0])
    assert np.isnan(y[1:3]).all()
    assert np.isfinite(y[3:]).all()


@pytest.mark.parametrize("alpha", [1.0, 1.001, 1.3, 1.5, 2.0, 2.5])
def test_entmax_value_and_alpha_gradient_match_reference(alpha):
    x, weights = X[0].astype(np.float64), X[1].astype(np.float64)

    def compute_reference(alpha):
        return (weights * row_references.value_and_gradient("entmax", x, x, alpha)[0]).sum(-1)

    per_row = np.full((4, 1), alpha, np.float32)
    y, pullback = jax.vjp(lambda alpha: (X[1] * jact.entmax(X[0], alpha)).sum(-1), per_row)
    np.testing.assert_allclose(y, compute_reference(alpha), atol=2e-6)
    step = 1e-4
    difference = (
        4 * compute_reference(alpha + step)
        - 3 * compute_reference(alpha)
        - compute_reference(alpha + 2 * step)
    ) / 2
    np.testing.assert_allclose(pullback(jnp.ones(4))[0][:, 0], difference / step, atol=1e-4)


def test_gumbel_sample_frequencies_match_softmax():
    logits = jnp.log(jnp.array([0.1, 0.2, 0.7]))
    samples = jact.gumbel_softmax(jnp.tile(logits, (20_000, 1)), jax.random.key(0), hard=True)
    assert set(np.unique(samples)) == {0, 1}
    np.testing.assert_allclose(samples.mean(0), [0.1, 0.2, 0.7], atol=0.01)


def test_gumbel_softmax_is_a_tempered_softmax_and_straight_through_when_hard():
    key, x = jax.random.key(1), jnp.array([0.5, -jnp.inf, -1.0, 0.0])
    expected = scipy.special.softmax((x + jax.random.gumbel(key, x.shape)) / 0.5)
    np.testing.assert_allclose(jact.gumbel_softmax(x, key, 0.5), expected, rtol=1e-5)
    soft, hard = (jax.jacobian(jact.gumbel_softmax, (0, 2))(x, key, 0.5, h) for h in (False, True))
    np.testing.assert_allclose(
        soft[0], (np.diag(expected) - np.outer(expected, expected)) / 0.5, atol=1e-6
    )
    for straight_through, direct in zip(hard, soft, strict=True):
        assert np.isfinite(direct).all()
        np.testing.assert_allclose(straight_through, direct, atol=1e-7)
