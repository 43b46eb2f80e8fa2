"""Inputs from public bug reports against activation functions, and published values."""

import pickle

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad
from jax.experimental import checkify
from jax.sharding import AxisType

import jact

f16, bf16, f32 = jnp.float16, jnp.bfloat16, jnp.float32
T, F = True, False

# Each entry is (call, expected result, rtol). rtol reflects the dtype or the published digits.
FAULTS = {
    "gelu overflows float16": (lambda: grad(jact.gelu)(f16(256)), 1, 0),
    "gelu overflows float32": (lambda: grad(jact.gelu)(f32(1e20)), 1, 0),
    "celu's unused branch": (lambda: grad(jact.celu)(200.0, alpha=2), 1, 0),
    "squareplus overflows": (lambda: jact.squareplus(f16(-300)), 0.003333, 2**-10),
    "silu's limit": (lambda: jact.silu(-np.inf), 0, 0),
    "sigmoid's tail": (lambda: grad(jact.sigmoid)(bf16(7)), 9.1022e-4, 2**-7),
    "gelu's float32 tail": (lambda: jact.gelu(f32(-6)), -8.43965e-11, 1e-5),
    "gelu's bfloat16 tail": (lambda: jact.gelu(bf16(-3)), -3.6374e-3, 2**-7),
    "gelu's bfloat16 slope": (lambda: grad(jact.gelu)(bf16(-3)), -1.15842e-2, 2**-7),
    "softplus's slope at 0": (lambda: grad(jact.softplus)(0.0), 0.5, 0),
    "softplus's curvature at 0": (lambda: grad(grad(jact.softplus))(0.0), 0.25, 1e-6),
    "softmax of uint8": (lambda: jact.softmax(jnp.uint8([10, 2])), [0.999665, 0.000335], 2e-3),
    "hard_tanh of uint8": (lambda: jact.hard_tanh(jnp.uint8(1)), 1, 0),
    "squareplus of int32": (lambda: jact.squareplus(jnp.int32(50000)), 50000.00002, 1e-7),
    "sigmoid of an int": (lambda: jact.sigmoid(1), 0.731059, 1e-6),
    "a long float16 sum": (lambda: jact.softmax(jnp.zeros(70_000, f16)), float(f16(1 / 70_000)), 0),
    "sigmoid in float8": (lambda: jact.sigmoid(jnp.float8_e4m3fn(-7)), 0, 0),
    "a mask larger than x": (
        lambda: jact.softmax(jnp.array([1.0, 2, 3]), where=[[T, T, F], [F, T, T]]),
        [[0.268941, 0.731059, 0], [0, 0.268941, 0.731059]],
        2e-6,
    ),
    "a parameter under jit": (lambda: jax.jit(grad(jact.leaky_relu, 1))(-2.0, 0.1), -2, 0),
    "sparsemax": (lambda: jact.sparsemax(jnp.array([0, 0.5, 1])), [0, 0.25, 0.75], 0),
    "tanh_shrink near 0": (lambda: jact.tanh_shrink(1e-4), 1e-12 / 3, 1e-6),
    "exact gelu's fourth derivative": (
        lambda: grad(grad(grad(grad(jact.gelu))))(-1.85, approximate=False),
        0.5941024,
        1e-6,
    ),
    "xielu's slope at 0": (lambda: grad(jact.xielu)(0.0), 0.5, 0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_reported_input_gives_expected_value(fault):
    call, expected, rounding = FAULTS[fault]
    np.testing.assert_allclose(np.asarray(call()).astype(np.float64), expected, rtol=rounding)


def test_softplus_second_derivative_is_accurate_in_float64_tail():
    with jax.enable_x64(True):
        curvature = float(grad(grad(jact.softplus))(37.42994775023705))
    assert curvature == pytest.approx(5.5511e-17, rel=1e-4, abs=0)


def test_fully_masked_row_is_zero_under_debug_nans():
    with jax.debug_nans(True):
        np.testing.assert_array_equal(jact.softmax(jnp.ones(3), where=jnp.zeros(3, bool)), 0)


@pytest.mark.parametrize("name", ["relu", "gelu", "softmax", "sparsemax"])
def test_gradient_is_unchanged_under_remat3(name):
    def compute_loss(x):
        return jax.checkpoint(getattr(jact, name))(x)[0]

    x = jnp.array([0.5, 0.25])
    expected, before = grad(compute_loss)(x), jax.config.jax_remat3
    jax.config.update("jax_remat3", True)
    try:
        jax.clear_caches()
        np.testing.assert_allclose(grad(compute_loss)(x), expected, rtol=1e-6)
    finally:
        jax.config.update("jax_remat3", before)


@pytest.mark.parametrize("size", [50, 5000])
def test_checkify_reports_no_error(size):
    x = jnp.linspace(-3, 3, size)
    checks = checkify.index_checks | checkify.float_checks
    error, _ = checkify.checkify(lambda: (jact.tanh(x), jax.vmap(grad(jact.gelu))(x)), checks)()
    assert error.get() is None


def test_eager_calls_preserve_explicit_sharding():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    x, key = np.linspace(-3, 3, 40, dtype=np.float32), jax.random.key(0)

    def add_gradient(x):
        y, pullback = jax.vjp(lambda x: jact.rrelu(x, key), x)
        return y, pullback(y)[0]

    expected = add_gradient(x)
    with jax.set_mesh(mesh):
        np.testing.assert_allclose(jact.silu(jnp.asarray(x)), x / (1 + np.exp(-x)), rtol=1e-6)
        key = jax.random.key(0)
        actual = add_gradient(jax.device_put(x, jax.P("data")))
    assert all(part.sharding.spec == jax.P("data") for part in actual)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_eager_call_supports_float4():
    x = jnp.tile(jnp.array([-6, -1, 0, 2, 6], jnp.float4_e2m1fn), 8)
    np.testing.assert_array_equal(jact.silu(x).astype(f32), np.tile([0, -0.5, 0, 2, 6], 8))


def test_float64_array_is_accepted_after_x64_is_disabled():
    with jax.enable_x64(True):
        x = jnp.ones(40, jnp.float64)
    np.testing.assert_allclose(jact.silu(x), 0.7310586, rtol=1e-6)


def test_identity_returns_a_key():
    key = jax.random.key(0)
    assert jact.identity(key) == jax.jit(jact.identity)(key) == key


def test_pytorch_approximate_string_raises():
    with pytest.raises(TypeError, match="approximate=False"):
        jact.gelu(1.0, approximate="none")


def test_glu_raises_for_odd_axis_size():
    with pytest.raises(ValueError, match=r"axis -1 .* \(3,\)"):
        jact.glu(jnp.ones(3))


def test_an_equinox_model_pickles():
    mlp = equinox.nn.MLP(2, 2, 4, 1, jact.relu, jact.identity, key=jax.random.key(0))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(mlp))(jnp.ones(2)), mlp(jnp.ones(2)))


def test_rectifiers_match_published_values():
    numbers = [1, -10, 0, 15, -20]
    assert [jact.relu(n) for n in numbers] == [1, 0, 0, 15, 0]
    assert [float(jact.leaky_relu(n)) for n in numbers] == pytest.approx([1, -0.1, 0, 15, -0.2])


def test_sigmoid_and_tanh_match_published_tensorflow_values():
    x = jnp.linspace(-7, 7, 10)
    sigmoid = [9.1102719e-4, 4.3017268e-3, 2.0057559e-2, 8.8399708e-2, 0.31479907]
    sigmoid += [0.68520093, 0.91160035, 0.97994250, 0.99569833, 0.99908900]
    tanh = np.array([-0.99999833, -0.99996257, -0.9991625, -0.9813682, -0.65142936])
    np.testing.assert_allclose(jact.sigmoid(x), sigmoid, atol=1e-6)
    np.testing.assert_allclose(jact.tanh(x), [*tanh, *-tanh[::-1]], atol=1e-6)
