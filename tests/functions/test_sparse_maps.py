"""The sparse maps on adversarial rows against mpmath, their loss, and Gumbel's samples."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import jact
from tests.reference import exact_entmax
from tests.reference.accuracy import ulp

# Python floats can select a specialised solver. Arrays always use the general solver.
ALPHAS = [1.5, 2.0, *map(np.float32, (1, 1.0078125, 1.25, 1.5, 1.625, 1.9375, 2, 2.5, 6, 30))]
LONG_ROW_SIZE = 50_000


@jax.jit
def _compute_with_traced_alpha(x, cotangent, alpha):
    y, pullback = jax.vjp(lambda x: jact.entmax(x, alpha), x)
    return y, *pullback(cotangent)


def compute_value_and_gradient(x, cotangent, alpha):
    if type(alpha) is not float:
        return _compute_with_traced_alpha(x, cotangent, alpha)
    y, pullback = jax.vjp(lambda x: jact.entmax(x, alpha), x)
    return y, *pullback(cotangent)


def generate_rows(rng, a):
    """Yields adversarial rows for `a` = alpha - 1. The support has a width of about 1 / a."""
    support_width = 1 / max(a, 0.1)
    yield rng.normal(0, support_width * 10 ** rng.uniform(-3, 0), 8)
    yield rng.integers(0, 3, 8) * support_width / 8 * rng.uniform()  # Ties.
    yield 1e7 + rng.integers(0, 3, 8)
    yield -3e4 + rng.normal(0, support_width / 4, 8)
    # The maximum logit puts the other entries just inside or just outside the support.
    max_logit = support_width * (1 - rng.choice([-1, 1, 1]) * 10 ** rng.uniform(-3, -1))
    yield np.append(max_logit, rng.normal(0, 1e-9, 7))
    yield np.append(max_logit, np.zeros(LONG_ROW_SIZE - 1))
    yield np.append(max_logit, rng.integers(0, 3, LONG_ROW_SIZE - 1) * 1e-9)
    yield np.zeros(LONG_ROW_SIZE)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("alpha", ALPHAS, ids=repr)
@pytest.mark.sample(step=5)
def test_adversarial_rows_match_mpmath(alpha, seed):
    rng = np.random.default_rng([seed, int(100 * alpha)])
    for row_index, row in enumerate(generate_rows(rng, float(alpha) - 1)):
        x = rng.permutation(row).astype(np.float32)
        cotangent = rng.normal(size=x.shape).astype(np.float32)
        with np.errstate(all="ignore"):
            p, gradient, max_term = exact_entmax.compute_value_and_gradient(
                x, cotangent, float(alpha)
            )
        actual = [
            np.asarray(part, np.float64) for part in compute_value_and_gradient(x, cotangent, alpha)
        ]
        assert abs(actual[0] - p).max() <= 8 * ulp(p.max(), "float32"), f"row {row_index}"
        assert not np.isnan(actual[1]).any(), f"row {row_index}"
        if alpha >= 2:
            np.testing.assert_array_equal(actual[0] > 0, p > 0, f"row {row_index}")
        # For alpha > 2 the gradient has a negative power of p, which amplifies the error of a tiny
        # p.
        if alpha <= 2 or p[p > 0].min() > 0.05:
            assert abs(actual[1] - gradient).max() <= 64 * ulp(max_term, "float32"), (
                f"row {row_index}"
            )


def test_sparsemax_is_accurate_with_49999_small_probabilities():
    x = jnp.zeros(LONG_ROW_SIZE).at[0].set(0.999)
    first, gradient = jax.value_and_grad(lambda x: jact.sparsemax(x)[0])(x)
    assert (first, gradient[0]) == pytest.approx((0.99900002, 0.99998), rel=2e-7)


@pytest.mark.parametrize(
    ("max_logit", "alpha", "derivative"), [(0.19, 6, 1.0419), (0.01, 30, 3.304)]
)
def test_entmax_gradient_is_accurate_above_alpha_2(max_logit, alpha, derivative):
    gradient = jax.grad(lambda x: jact.entmax(x, alpha)[1])(jnp.array([max_logit, 0]))
    np.testing.assert_allclose(gradient, [-derivative, derivative], rtol=2e-4)


def test_a_traced_alpha_below_1_gives_nan():
    value_and_grad = jax.value_and_grad(lambda x, alpha: jact.entmax(x, alpha)[0], (0, 1))
    assert all(
        np.isnan(part).all() for part in jax.tree.leaves(jax.jit(value_and_grad)(jnp.ones(2), 0.75))
    )


@pytest.mark.parametrize("alpha", [1, 1.25, 1.5, 2, 3.0])
@pytest.mark.sample(step=3)
def test_loss_and_gradients_match_reference(alpha):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(4, 5)), np.array([0, 4, 2, 2])
    soft = rng.dirichlet(np.ones(5), 4)

    def compute_expected(target, alpha=alpha):
        p = np.array([exact_entmax.compute_value_and_gradient(row, row, alpha)[0] for row in x])

        def entropy(p):
            if alpha == 1:
                return scipy.special.entr(p).sum(-1)
            return (1 - (p**alpha).sum(-1)) / (alpha * (alpha - 1))

        return ((p - target) * x).sum(-1) + entropy(p) - entropy(target), p - target

    for label_argument, target in (labels, np.eye(5)[labels]), (soft, soft):
        loss = functools.partial(jact.entmax_loss, labels=label_argument, alpha=alpha)
        y, pullback = jax.vjp(loss, x.astype(np.float32))
        np.testing.assert_allclose(y, compute_expected(target)[0], atol=2e-6)
        np.testing.assert_allclose(pullback(jnp.ones(4))[0], compute_expected(target)[1], atol=1e-6)
    alpha_gradient = jax.grad(lambda alpha: jact.entmax_loss(x, soft, alpha).sum())(float(alpha))
    shifted_losses = [compute_expected(soft, alpha + k * 1e-4)[0].sum() for k in range(3)]
    assert alpha_gradient == pytest.approx(
        (4 * shifted_losses[1] - 3 * shifted_losses[0] - shifted_losses[2]) / 2e-4, abs=1e-4
    )


def test_loss_handles_axis_mask_and_invalid_labels():
    x = np.float32([[0, 0.5, 1, np.nan]] * 3)
    loss = jact.entmax_loss(x.T, np.array([2, 3, 4]), 2, axis=0, where=~np.isnan(x.T))
    np.testing.assert_array_equal(loss, [0.0625, np.inf, np.nan])
    with pytest.raises(ValueError, match="one class for each row"):
        jact.entmax_loss(x, np.eye(3, 4, dtype=int))
    with pytest.raises(ValueError, match="Pass classes as integers"):
        jact.entmax_loss(x, np.float32([0, 1, 2]))


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("temperature", [0.0, 1e-30, 1e-15])
@pytest.mark.sample(step=5)
def test_gumbel_softmax_is_one_hot_at_zero_temperature(temperature, hard):
    def sample_gumbel_softmax(x, temperature):
        return jact.gumbel_softmax(x, jax.random.key(0), temperature, hard)

    x = jnp.array([0.0, 60, -3])
    np.testing.assert_array_equal(jax.jit(sample_gumbel_softmax)(x, temperature), [0, 1, 0])
    assert not np.concatenate(
        jax.jacobian(sample_gumbel_softmax, (0, 1))(x, temperature), None
    ).any()
    assert np.isnan(jax.jit(sample_gumbel_softmax)(x, -1.0)).all()


def test_gumbel_softmax_is_uniform_for_large_equal_logits():
    samples = jact.gumbel_softmax(jnp.full((20_000, 4), 1e7), jax.random.key(0), hard=True)
    np.testing.assert_allclose(samples.mean(0), 0.25, atol=0.012)
