"""Identities that hold for any input. The profile in conftest.py seeds them."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jact
from tests.reference.cases import BY_ID, SIMPLEX, parametrize_cases

# The maximum error from reordering a sum of 16 terms, at one rounding per term.
SUM_ROUNDING = 16 * float(np.finfo(np.float32).eps)


def make_vector_strategy(limit=None):
    floats = st.floats(limit and -limit, limit, allow_nan=False, allow_infinity=False, width=32)
    return arrays(np.float32, 16, elements=floats)


@given(make_vector_strategy())
def test_odd_and_even_symmetries_hold(x):
    for odd in (jact.tanh, jact.soft_sign, jact.tanh_shrink, jact.soft_shrink, jact.hard_tanh):
        np.testing.assert_array_equal(odd(-x), -odd(x))
    np.testing.assert_array_equal(jact.lisht(-x), jact.lisht(x))


@given(make_vector_strategy())
def test_smooth_rectifier_minus_its_reflection_is_identity(x):
    for f in (jact.softplus, jact.silu, jact.gelu, jact.quick_gelu, jact.squareplus):
        np.testing.assert_allclose(f(x) - f(-x), x, rtol=1e-6, atol=3e-7)


@given(make_vector_strategy())
def test_bounded_functions_stay_in_range(x):
    assert (abs(jact.tanh(x)) <= 1).all()
    for f in (jact.sigmoid, jact.hard_sigmoid, jact.laplace, jax.vmap(jax.grad(jact.softplus))):
        assert ((f(x) >= 0) & (f(x) <= 1)).all()


@given(make_vector_strategy(40))
def test_sigmoid_identities_hold(x):
    np.testing.assert_allclose(2 * jact.sigmoid(2 * x) - 1, jact.tanh(x), atol=4e-7)
    np.testing.assert_allclose(jax.vmap(jax.grad(jact.softplus))(x), jact.sigmoid(x), rtol=1e-6)
    np.testing.assert_allclose(np.exp(jact.log_sigmoid(x)), jact.sigmoid(x), rtol=1e-5)


@parametrize_cases(case for case in SIMPLEX if case is not BY_ID["log_softmax"])
@given(x=make_vector_strategy(), mask=arrays(bool, 16))
def test_rows_are_probabilities(case, x, mask):
    p = np.asarray(case.function(x, where=mask))
    assert (p >= 0).all()
    assert (p[~mask] == 0).all()
    np.testing.assert_allclose(p.sum(), mask.any(), atol=SUM_ROUNDING)


@parametrize_cases(BY_ID[name] for name in ("softmax", "log_softmax", "sparsemax", "entmax15"))
@given(x=arrays(np.int8, 16), shift=st.integers(-1000, 1000), order=st.permutations(range(16)))
def test_rows_are_shift_invariant_and_permutation_equivariant(case, x, shift, order):
    x = (x / 16).astype(np.float32)
    transformed = case.function(x[order] + np.float32(shift))
    np.testing.assert_allclose(transformed, np.asarray(case.function(x))[order], atol=SUM_ROUNDING)
