"""`swap(f)` agrees with `f` on random programs, and finds the activations in them."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import jact

from .programs import SHAPE, generate_expressions

EXPRESSION_COUNT = 6
SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 70))]
# A near miss may contain a real sigmoid or tanh, but none of these.
PATTERN_NAMES = {"softmax", "gelu", "silu"}


def evaluate_with_gradients(functions, x):
    """Returns each function's value, and the gradient of a weighted sum of that value."""

    def compute_loss(function, x):
        y = function(x)
        weights = np.cos(np.arange(y.size, dtype=np.float32)).reshape(y.shape)
        return (y.astype(jnp.float32) * weights).sum(), y

    def evaluate(x):
        return [jax.grad(compute_loss, 1, has_aux=True)(f, x)[::-1] for f in functions]

    return jax.jit(evaluate)(x)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("differentiable_scan")
def test_swap_preserves_values_gradients_dtypes_and_shardings(seed):
    axis_type = AxisType.Explicit if seed % 3 == 2 else AxisType.Auto
    mesh = jax.make_mesh((2,), ("data",), axis_types=(axis_type,))
    x = np.float32(np.random.default_rng(seed).normal(0, 2, SHAPE))
    expressions = generate_expressions(seed, EXPRESSION_COUNT, mesh)
    functions = [expression.compute for expression in expressions]
    with jax.set_mesh(mesh) if mesh.explicit_axes else contextlib.nullcontext():
        expected = evaluate_with_gradients(functions, x)
        actual = evaluate_with_gradients(list(map(jact.swap, functions)), x)
        listings = [jact.swap(function).list(x) for function in functions]

    for expression, actual_pair, expected_pair in zip(expressions, actual, expected, strict=True):
        # `jax.nn` rounds bfloat16 after every operation.
        tolerance = 4e-2 if expected_pair[0].dtype == jnp.bfloat16 else 2e-5
        # XLA chooses a gradient's sharding on Auto axes. On Explicit axes it is part of the type.
        y, sharding = actual_pair[0], expected_pair[0].sharding
        assert y.sharding.is_equivalent_to(sharding, y.ndim), expression.description
        for a, e in zip(actual_pair, expected_pair, strict=True):
            assert jax.typeof(a) == jax.typeof(e), expression.description
            np.testing.assert_allclose(
                np.float32(a), np.float32(e), tolerance, tolerance, err_msg=expression.description
            )

    for expression, listing in zip(expressions, listings, strict=True):
        names = {old for old, _ in listing.swapped}
        if expression.expected:
            assert expression.expected in names, expression.description
        else:
            assert names.isdisjoint(PATTERN_NAMES), expression.description
