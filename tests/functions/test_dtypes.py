"""Result dtypes and weak types, under strict promotion."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference.cases import CASES, ELEMENTWISE, parametrize_cases
from tests.reference.elementwise import FLOAT64

KEEP_INTEGERS = ("relu", "hard_tanh", "identity")


@pytest.fixture(autouse=True)
def _enable_strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.mark.parametrize("x64", [False, True])
@parametrize_cases(CASES)
@pytest.mark.sample(step=3)
def test_float_dtype_and_weak_type_are_preserved(case, x64):
    def compute_value_and_gradient(x):
        y, pullback = jax.vjp(case.apply_unary, x)
        return y, pullback(y)[0]

    with jax.enable_x64(x64):
        for dtype in ("float16", "float64") if x64 else ("float8_e4m3fn", "bfloat16", "float32"):
            y, dx = jax.eval_shape(compute_value_and_gradient, jax.ShapeDtypeStruct((3, 4), dtype))
            assert (y.dtype, y.weak_type, dx.dtype) == (dtype, False, dtype)
        weak = jax.eval_shape(
            case.apply_unary, jax.ShapeDtypeStruct((4,), jnp.result_type(float), weak_type=True)
        )
        assert (weak.dtype, weak.weak_type) == ("float64" if x64 else "float32", True)


@parametrize_cases(case for case in CASES if case.kind != "layout")
def test_integers_and_booleans_promote_to_default_float(case):
    preserves_integers = case.name in KEEP_INTEGERS and case.is_default
    for x64, dtype in [(False, "uint8"), (False, "bool"), (True, "int32")]:
        with jax.enable_x64(x64):
            y = jax.eval_shape(case.apply_unary, jax.ShapeDtypeStruct((4,), dtype))
        assert y.dtype == (
            dtype if preserves_integers and dtype != "bool" else "float64" if x64 else "float32"
        )


@parametrize_cases(case for case in ELEMENTWISE if case.is_default)
@pytest.mark.sample(step=3)
def test_integer_inputs_do_not_overflow(case):
    inputs = [
        np.array([0, 1, 2, 80], np.uint8),
        case.filter_to_domain(np.array([-128, -1, 50], np.int8)),
    ]
    for x, y in zip(inputs, jax.jit(lambda xs: list(map(case.function, xs)))(inputs), strict=True):
        expected = case.reference(FLOAT64, x.astype(np.float64))[0]
        np.testing.assert_allclose(
            y, expected, rtol=1e-6, atol=1e-3 if case.name == "sine" else 1e-34
        )


def test_python_float_stays_weakly_typed():
    assert (jact.gelu(1.0) * jnp.ones(2, jnp.bfloat16)).dtype == jnp.bfloat16
    assert jact.swiglu(jnp.ones(2, jnp.bfloat16), 2.0).dtype == jnp.bfloat16


def test_gated_inputs_promote_like_a_product():
    with jax.numpy_dtype_promotion("standard"):
        assert jact.swiglu(jnp.ones(2, jnp.bfloat16), jnp.ones(2)).dtype == jnp.float32


def test_numpy_input_is_accepted():
    np.testing.assert_array_equal(jact.relu(np.array([-1.0, 2.0])), [0, 2])
    assert jact.relu(np.float16(2)).dtype == np.float16
