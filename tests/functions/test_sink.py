"""A sink is one more logit in the row, whose own output is dropped."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference import accuracy, row_accuracy
from tests.reference import rows as row_references

NAMES = ["softmax", "log_softmax"]


@pytest.mark.parametrize(("dtype", "bound"), [("bfloat16", 1), ("float16", 1), ("float32", 8)])
@pytest.mark.parametrize("name", NAMES)
def test_value_and_gradients_match_extended_row(name, dtype, bound):
    x, cotangent = row_accuracy.generate_logits(dtype, 40, 60)
    sink = np.linspace(-10, 10, 60, dtype=np.float32)[:, None]
    y, pullback = jax.vjp(lambda x, sink: getattr(jact, name)(x, sink=sink), x, sink)
    extended_logits, extended_cotangent = (
        np.append(a.astype(float), b, 1) for a, b in ((x, sink), (cotangent, 0 * sink))
    )
    exact, direct, shared = row_references.value_and_gradient(
        name, extended_logits, extended_cotangent
    )
    gradient = np.concatenate([np.float64(part) for part in pullback(cotangent)], 1)
    for actual, expected, terms in (
        (y, exact[:, :-1], exact),
        (gradient, direct - shared, abs(direct) + abs(shared)),
    ):
        unit = accuracy.ulp(abs(terms).max(1, keepdims=True), dtype)
        assert (abs(np.float64(actual) - expected) <= bound * unit).all()


@pytest.mark.parametrize("name", NAMES)
def test_extreme_sinks_and_masked_rows_give_limits(name):
    function, x = getattr(jact, name), jnp.array([[1.0, 2.0]] * 2 + [[-jnp.inf] * 2])
    y, pullback = jax.vjp(lambda x, s: function(x, sink=s), x, jnp.array([[-jnp.inf], [1e4], [0]]))
    large_sink_output = [0, 0] if name == "softmax" else [-9999, -9998]
    np.testing.assert_allclose(y, [function(x[0]), large_sink_output, function(x[2])], atol=1e-34)
    x_gradient, sink_gradient = pullback(jnp.ones_like(y))
    assert np.isfinite(x_gradient).all()
    np.testing.assert_allclose(
        sink_gradient[:, 0], [0, 0 if name == "softmax" else -2, 0], atol=1e-34
    )


@pytest.mark.parametrize("name", NAMES)
def test_hessian_matches_extended_row(name):
    def apply_with_sink(z):
        return getattr(jact, name)(z[:-1], sink=z[-1])

    z = jnp.array([0.3, -1.0, 0.8, 0.5])
    expected = jax.hessian(lambda z: getattr(jax.nn, name)(z)[:-1])(z)
    np.testing.assert_allclose(jax.hessian(apply_with_sink)(z), expected, atol=1e-6)


def test_sink_with_wrong_shape_raises():
    with pytest.raises(ValueError, match="softmax: sink must have one value for each row"):
        jact.softmax(jnp.ones((2, 3)), sink=jnp.ones(3))
