"""`kink_grad` sets the gradient at each kink in forward and reverse mode, and only there."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference.cases import ELEMENTWISE, KINKS, parametrize_cases

KINK_GRAD_OPTIONS = (None, "left", "right", "mean", 0.3, 0)


def test_exactly_the_functions_with_kinks_take_kink_grad():
    assert {c.id for c in ELEMENTWISE if c.has_parameter("kink_grad") and c.is_default} == {
        name for name in KINKS if "(" not in name
    }


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@parametrize_cases(case for case in ELEMENTWISE if case.id in KINKS)
@pytest.mark.sample(step=3)
def test_kink_grad_sets_gradient_only_at_kinks(case, dtype):
    kink_points, left, right, default = np.array(KINKS[case.id], np.float64).T
    x = np.concatenate([kink_points, [-8, -0.25, 0.25, 8]]).astype(dtype)

    @jax.jit
    def compute_values_and_gradients(x):
        with_kink_grad = [
            functools.partial(case.function, kink_grad=option) for option in KINK_GRAD_OPTIONS
        ]
        return jnp.array(
            [(f(x), jax.vmap(jax.grad(f))(x), jax.vmap(jax.jacfwd(f))(x)) for f in with_kink_grad]
        )

    values, reverse, forward = np.asarray(compute_values_and_gradients(x), np.float64).transpose(
        1, 0, 2
    )
    expected = [default, left, right, (left + right) / 2, 0 * kink_points + 0.3, 0 * kink_points]
    np.testing.assert_allclose(
        reverse[:, : len(kink_points)], expected, rtol=float(jnp.finfo(dtype).eps)
    )
    np.testing.assert_array_equal(forward, reverse)
    assert (values == values[0]).all()
    assert (reverse[:, len(kink_points) :] == reverse[0, len(kink_points) :]).all()


def test_kink_grad_is_ignored_at_differentiable_breakpoint():
    assert jax.grad(jact.hard_mish)(0.0, kink_grad=0.3) == 1


def test_reglu_and_crelu_forward_kink_grad():
    assert jax.grad(jact.reglu)(0.0, 4.0) == 0
    assert jax.grad(jact.reglu)(0.0, 4.0, kink_grad="mean") == 2
    assert jax.grad(jact.reglu, 1)(0.0, 4.0, kink_grad="mean") == 0
    jacobian = jax.jacobian(jact.crelu)(jnp.zeros(1), kink_grad=0.25)
    np.testing.assert_array_equal(jacobian, [[0.25], [-0.25]])


def test_clamped_swiglu_uses_kink_grad_at_limits():
    gradient_fn = jax.grad(jact.clamped_swiglu, (0, 1))
    inside = gradient_fn(6.9999, 6.9999)
    assert gradient_fn(7.0, 7.0) == (0, 0)
    assert gradient_fn(1.0, -7.0)[1] == 0
    with jact.portable():
        assert gradient_fn(7.0, 7.0) == (0, 0)
    np.testing.assert_allclose(gradient_fn(7.0, 7.0, kink_grad="left"), inside, rtol=1e-4)
    np.testing.assert_allclose(
        gradient_fn(7.0, 7.0, kink_grad="mean"), np.divide(inside, 2), rtol=1e-4
    )
    assert gradient_fn(7.0, 7.0, kink_grad="right") == (0, 0)


def test_maxout_splits_gradient_equally_among_ties():
    gradient = jax.grad(lambda x: jact.maxout(x, 3).sum())(jnp.array([2.0, 2, 1, 5, 5, 5]))
    np.testing.assert_allclose(gradient, [1 / 2, 1 / 2, 0, 1 / 3, 1 / 3, 1 / 3])
