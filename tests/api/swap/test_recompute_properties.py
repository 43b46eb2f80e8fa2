"""On random layers, `recompute` changes no value or gradient, and repeats no matmul."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import jact

from . import programs
from .programs import SHAPE, choose_option

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 120))]
MASK = np.random.default_rng(0).random(SHAPE) < 0.7
LABELS = np.random.default_rng(0).integers(SHAPE[-1], size=(*SHAPE[:-1], 1))
ACTIVATIONS = {
    **{f"jax.nn.{f.__name__}": f for f in (nn.gelu, nn.relu, nn.sigmoid, nn.tanh, nn.softmax)},
    **{f"jact.{f.__name__}": f for f in (jact.mish, jact.softmax)},
    "formula": lambda y: y * nn.sigmoid(1.7 * y),
    "jit": jax.jit(lambda y: nn.silu(y) * y[:1]),
    "glu": lambda y: nn.glu(jnp.concatenate([y, y.T], -1)),
}
# Each maps the running value y and the layer's input x to an array of the same shape.
OPERATIONS = {
    "bias": lambda y, x: y + x[0, 0],
    "outer factor": lambda y, x: y * (x[..., :1] * x[:1, :1]),
    "normalize": lambda y, x: y * lax.rsqrt(jnp.mean(y * y, -1, keepdims=True) + 1),
    "gate": lambda y, x: y * x,
    "gate by activation": lambda y, x: nn.silu(x) * y,
    "square": lambda y, x: jnp.square(y),
    "dropout": lambda y, x: jnp.where(MASK, y / 0.7, 0),
    "transpose": lambda y, x: y.transpose(2, 0, 1),
    "pad": lambda y, x: jnp.pad(y[1:], ((1, 0), (0, 0), (0, 0)), constant_values=x[0, 0, 0]),
    "concatenate": lambda y, x: jnp.concatenate([y[:2], x[2:]]),
    "broadcast": lambda y, x: jnp.broadcast_to(y.mean(0), SHAPE),
    "skip": lambda y, x: y + x,
    "stop gradient": lambda y, x: y * lax.stop_gradient(y),
}
# Each ends the layer with a product, and some use y a second time.
PRODUCTS = {
    "matmul": lambda y, x: y @ x,
    "both operands": lambda y, x: y @ y,
    "two matmuls": lambda y, x: y @ x + x @ y,
    "matmul and skip": lambda y, x: y @ x + y,
    "elementwise": lambda y, x: y * x.T,
    "cross-entropy": lambda y, x: x * jnp.take_along_axis(nn.log_softmax(y), LABELS, -1),
}


def generate_layer(rng, mesh):
    activation, product = choose_option(rng, list(ACTIVATIONS)), choose_option(rng, list(PRODUCTS))
    before, after = (rng.choice(list(OPERATIONS), rng.integers(count)) for count in (3, 4))

    def compute(x):
        y = x @ x / 4
        for name in before:
            y = OPERATIONS[name](y, x)
        y = ACTIVATIONS[activation](y)
        for name in after:
            y = OPERATIONS[name](y, x)
        return PRODUCTS[product](y, x)

    nestings = [*programs.INNER_NESTINGS, programs.nest_in_scan, programs.nest_in_shard_map]
    nest = choose_option(rng, nestings)
    description = f"{before}, {activation}, {after}, {product}, {nest.__name__}"
    return nest(rng, compute, mesh), description


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("differentiable_scan")
def test_recompute_preserves_results_and_matmul_count(seed):
    rng = np.random.default_rng(seed)
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    layer, description = generate_layer(rng, mesh)
    x, weights = np.float32(rng.normal(0, 0.7, (2, *SHAPE)))

    actual, expected = (
        jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) * weights).sum())).lower(x)
        for f in (jact.swap(layer, recompute=True), layer)
    )
    actual_count, expected_count = (s.as_text().count("dot_general") for s in (actual, expected))
    assert 0 < actual_count <= expected_count, description
    for a, e in zip(actual.compile()(x), expected.compile()(x), strict=True):
        np.testing.assert_allclose(a, e, 1e-4, 1e-4 * max(1, abs(e).max()), err_msg=description)
