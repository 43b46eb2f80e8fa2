"""`gain` and `initializer`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jact

EXACT_GELU = functools.partial(jact.gelu, approximate=False)


@pytest.mark.parametrize(
    ("fn", "centered", "expected"),
    [
        (jact.relu, False, 1.414214),
        (EXACT_GELU, False, 1.53353),
        (jact.silu, False, 1.676532),
        (jact.mish, False, 1.486848),
        (jact.elu, False, 1.245198),
        (jact.tanh, False, 1.592537),
        (jact.selu, False, 1),
        (jact.relu, True, 1.712859),
        (EXACT_GELU, True, 1.700926),
        (jact.silu, True, 1.787187),
        (jnp.exp, False, 1 / np.e),
    ],
)
def test_gain_matches_known_value(fn, centered, expected):
    assert jact.gain(fn, centered=centered) == pytest.approx(expected, abs=1e-6)


def test_gain_is_accurate_at_undeclared_kink_or_discontinuity():
    threshold, normal = 0.37, scipy.stats.norm
    kink = (1 + threshold**2) * normal.sf(threshold) - threshold * normal.pdf(threshold)
    assert jact.gain(lambda x: jnp.maximum(x - threshold, 0)) == pytest.approx(kink**-0.5, rel=1e-7)
    assert jact.gain(lambda x: x > threshold) == pytest.approx(
        normal.sf(threshold) ** -0.5, rel=1e-5
    )


@pytest.mark.parametrize("fn", [jact.silu, jact.define(lambda x: x * jnp.cos(x))])
def test_initializer_preserves_unit_variance(fn):
    @jax.jit
    def apply_layer(key):
        first, second = jax.random.split(key)
        return fn(jax.random.normal(first, (500, 400))) @ jact.initializer(fn)(second, (400, 800))

    assert apply_layer(jax.random.key(0)).std() == pytest.approx(1, abs=0.02)


def test_relu_initializer_matches_he_uniform():
    key = jax.random.key(0)
    actual = jact.initializer(jact.relu, distribution="uniform")(key, (3, 3, 4, 8))
    np.testing.assert_allclose(actual, jax.nn.initializers.he_uniform()(key, (3, 3, 4, 8)), 1e-6)


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        ("relu", TypeError, "fn must be a function"),
        (jact.log1mexp, ValueError, "log1mexp must be finite"),
        (jact.softmax, ValueError, "softmax: axis -1 is out of range"),
        (lambda x: 0 * x, ValueError, "must not be constant"),
        (lambda x: jact.elu(x, jnp.ones(2)), ValueError, "scalar to a scalar"),
    ],
)
def test_function_with_undefined_gain_raises(fn, error, message):
    with pytest.raises(error, match=message):
        jact.gain(fn)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_random_slope_is_averaged(seed):
    rrelu = jact.get("rrelu", key=jax.random.key(seed), lower=0.0, upper=1.0)
    assert jact.gain(rrelu) == pytest.approx(1.5**0.5, abs=2e-3)
