"""The size of the residuals that the backward pass stores."""

import jax
import jax.numpy as jnp
import pytest

import jact
from tests.reference.cases import (
    BY_ID,
    ELEMENTWISE,
    GATED,
    PIECEWISE_LINEAR,
    SIMPLEX,
    parametrize_cases,
)

SHAPE = (16, 64)


def measure_residual_bytes_per_element(function, *inputs):
    """Returns residual bytes per input element, ignoring residuals of at most one row."""
    pullback = jax.eval_shape(lambda *inputs: jax.vjp(function, *inputs)[1], *inputs)
    large = [leaf for leaf in jax.tree.leaves(pullback) if leaf.size > max(SHAPE)]
    return sum(leaf.size * leaf.dtype.itemsize for leaf in large) / (SHAPE[0] * SHAPE[1])


@pytest.fixture(params=["float32", "bfloat16"])
def x(request):
    return jax.ShapeDtypeStruct(SHAPE, request.param)


@parametrize_cases([*ELEMENTWISE, *SIMPLEX, BY_ID["entmax_loss"]])
def test_residuals_are_at_most_one_array(case, x):
    max_bytes = 1 if case.name in PIECEWISE_LINEAR else x.dtype.itemsize
    assert measure_residual_bytes_per_element(case.function, x) <= max_bytes


@parametrize_cases(GATED)
def test_gated_unit_residuals_are_its_two_inputs(case, x):
    assert measure_residual_bytes_per_element(case.function, x, x) == 2 * x.dtype.itemsize


def test_kink_grad_and_rrelu_residuals_are_one_byte(x):
    assert measure_residual_bytes_per_element(lambda x: jact.relu6(x, kink_grad=0.5), x) == 1
    assert measure_residual_bytes_per_element(lambda x: jact.rrelu(x, jax.random.key(0)), x) == 1


@pytest.mark.parametrize("function", [jact.leaky_relu, jact.celu, jact.snake])
def test_learned_parameter_adds_no_residual(function, x):
    assert measure_residual_bytes_per_element(function, x, jnp.ones(SHAPE[1])) == x.dtype.itemsize


def test_glu_maxout_and_define_residuals_are_their_inputs(x):
    for function in (jact.glu, lambda x: jact.maxout(x, 2), jact.define(lambda x: x * jnp.cos(x))):
        assert measure_residual_bytes_per_element(function, x) == x.dtype.itemsize
    assert (
        measure_residual_bytes_per_element(lambda g, v: jact.gated(jnp.sin, g, v), x, x)
        == 2 * x.dtype.itemsize
    )


@pytest.mark.parametrize("function", [jact.softmax, jact.log_softmax])
def test_sink_adds_no_residual(function, x):
    sink = jnp.ones((SHAPE[0], 1))
    assert (
        measure_residual_bytes_per_element(lambda x, sink: function(x, sink=sink), x, sink)
        == x.dtype.itemsize
    )


def test_residual_measurement_detects_jax_nn_intermediates(x):
    assert measure_residual_bytes_per_element(jax.nn.gelu, x) >= 4 * x.dtype.itemsize


@parametrize_cases(SIMPLEX)
def test_mask_adds_no_full_size_residual(case, x):
    mask = jnp.arange(SHAPE[1]) < 5
    assert (
        measure_residual_bytes_per_element(lambda x: case.function(x, where=mask), x)
        <= x.dtype.itemsize
    )


@pytest.mark.polynomial
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["gelu", "silu", "relu", "swiglu"])
def test_compiled_scratch_memory_does_not_exceed_jax_nn(name, dtype):
    def measure_scratch_bytes(activation):
        def compute_loss(weights, x):
            for up, down in weights:
                x = x + activation(x @ up) @ down
            return x.astype(float).sum()

        x, up, down = (jax.ShapeDtypeStruct(s, dtype) for s in [(1024, 64), (64, 512), (512, 64)])
        step = jax.jit(jax.grad(compute_loss)).lower([(up, down)] * 6, x)
        return step.compile().memory_analysis().temp_size_in_bytes

    case = BY_ID[name]
    assert measure_scratch_bytes(case.apply_unary) <= 1.03 * measure_scratch_bytes(
        case.peer or (lambda x: jax.nn.silu(x) * x)
    )
