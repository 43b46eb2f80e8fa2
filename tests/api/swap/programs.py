"""Random programs of activations and near misses, written with JAX alone.

Every expression preserves the shape (4, 4, 4), so that an incorrect axis still has a valid shape.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax, nn
from jax.sharding import NamedSharding

SHAPE = (4, 4, 4)


class Expression(NamedTuple):
    """`expected` is the name that `swap` must list for it, or None for a near miss."""

    description: str
    compute: Callable
    expected: str | None = None


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def make_mask(rng):
    # Index 0 of each axis is unmasked, so no row is fully masked.
    mask = rng.random(SHAPE) < 0.6
    mask[0], mask[:, 0], mask[:, :, 0] = True, True, True
    return mask


def make_library_call(rng):
    name = choose_option(
        rng,
        [
            "relu",
            "relu6",
            "selu",
            "silu",
            "mish",
            "softplus",
            "soft_sign",
            "hard_silu",
            "log_sigmoid",
        ],
    )
    dtype = choose_option(
        rng, [jnp.float32, jnp.bfloat16 if name in ("relu", "silu") else jnp.float32]
    )
    return Expression(f"{name}, {dtype}", lambda x: getattr(nn, name)(x.astype(dtype)), name)


def make_keyword_call(rng):
    pairs = [("leaky_relu", "negative_slope"), ("elu", "alpha"), ("celu", "alpha")]
    name, parameter = choose_option(rng, [*pairs, ("squareplus", "b")])
    value = np.float32(rng.uniform(0.2, 2, choose_option(rng, [(), (4,), (4, 1), SHAPE])))
    form = choose_option(rng, ["keywords", "keywords", "positional", "mapped"])

    def compute(x):
        function = getattr(nn, name)
        if form == "mapped":
            parameters = jnp.broadcast_to(value, SHAPE)
            return jax.vmap(lambda x, p: function(**{"x": x, parameter: p}), (1, 2))(x, parameters)
        return function(x, value) if form == "positional" else function(x=x, **{parameter: value})

    return Expression(f"{name}, {form}, {np.shape(value)}", compute, name)


def make_library_softmax(rng):
    name, axis = (
        choose_option(rng, ["softmax", "log_softmax"]),
        choose_option(rng, [0, 1, -1, (0, 2), None]),
    )
    mask, has_rule = choose_option(rng, [None, make_mask(rng)]), choose_option(rng, [False, True])

    def compute(x):
        with jax.softmax_custom_jvp(has_rule):
            y = getattr(nn, name)(x=x, axis=axis, where=mask)
        return y if mask is None else jnp.where(mask, y, 0)

    return Expression(f"{name}, {axis=}, masked={mask is not None}, {has_rule=}", compute, name)


def make_written_softmax(rng):
    """The maximum and the sum are each reduced over, and broadcast along, a random axis."""
    axis, other = map(int, rng.permutation(3)[:2])
    fault = choose_option(
        rng, [None, "global", "max axis", "sum broadcast", "min", "transposed", "cast"]
    )

    def compute(x):
        reduce = jnp.min if fault == "min" else jnp.max
        shift = reduce(x, {"global": None, "max axis": other}.get(fault, axis), keepdims=True)
        weights = jnp.exp((x.swapaxes(axis, other) if fault == "transposed" else x) - shift)
        terms = weights.astype(jnp.bfloat16).astype(x.dtype) if fault == "cast" else weights
        total = jnp.expand_dims(terms.sum(axis), other if fault == "sum broadcast" else axis)
        return weights / total

    return Expression(f"softmax, {axis=}, {fault=}", compute, None if fault else "softmax")


def make_masked_softmax(rng):
    axis, masks = int(rng.integers(3)), [make_mask(rng)] * 3
    fault = choose_option(
        rng, ["integer mask", "float mask", "other mask", "logit fill", "result fill"]
    )
    if fault == "other mask":
        masks[rng.integers(3)] = make_mask(rng)
    dtype = {"integer mask": jnp.int32, "float mask": jnp.float32}.get(fault, bool)

    def compute(x):
        arrays = {id(mask): jnp.asarray(mask, dtype) for mask in masks}
        first, second, third = (arrays[id(mask)] for mask in masks)
        logits = jnp.where(first, x, -1.0 if fault == "logit fill" else -jnp.inf)
        weights = jnp.exp(logits - logits.max(axis, keepdims=True))
        total = jnp.where(second, weights, 0.0).sum(axis, keepdims=True)
        return jnp.where(third, weights / total, 0.5 if fault == "result fill" else 0.0)

    return Expression(f"masked softmax, {axis=}, {fault}", compute)


def make_written_gelu(rng):
    fault = choose_option(rng, [None, "half", "one", "cubic", "power", "operand", "stop_gradient"])

    def compute(x):
        inner = x[::-1] if fault == "operand" else x
        cube = lax.stop_gradient(x) ** 3 if fault == "stop_gradient" else x**3
        term = (0.1 if fault == "cubic" else 0.044715) * (x**2 if fault == "power" else cube)
        tanh = jnp.tanh(np.float32(math.sqrt(2 / math.pi)) * (inner + term))
        return x * ((0.6 if fault == "half" else 0.5) * ((1.1 if fault == "one" else 1.0) + tanh))

    return Expression(f"gelu, {fault=}", compute, None if fault else "gelu")


def make_written_silu(rng):
    forms = {
        "commuted": (lambda x: nn.sigmoid(x) * x, "silu"),
        "shared sigmoid": (lambda x: (lambda s: x * s + s)(nn.sigmoid(x)), "silu"),
        "scaled": (lambda x: x * nn.sigmoid(1.7 * x), None),
        "transposed": (lambda x: x.T * nn.sigmoid(x), None),
        "stopped": (lambda x: x * lax.stop_gradient(nn.sigmoid(x)), None),
        "rounded": (lambda x: x.astype(jnp.bfloat16).astype(x.dtype) * nn.sigmoid(x), None),
    }
    form = choose_option(rng, list(forms))
    return Expression(f"silu, {form}", *forms[form])


def make_gated_product(rng):
    cast = choose_option(rng, [None, bool, jnp.int8, jnp.float8_e4m3fn, jnp.bfloat16, "shared"])

    def compute(x):
        gate = nn.relu(x)
        if cast == "shared":
            return gate * x.T + gate
        return (gate.astype(cast).astype(x.dtype) if cast else gate) * x.T

    return Expression(f"product, {cast=}", compute, "relu" if cast else "relu(gate) * value")


def make_gelu_product(rng):
    is_approximate = choose_option(rng, [False, True])
    return Expression(
        f"geglu, {is_approximate=}",
        lambda x: x[::-1] * nn.gelu(x, is_approximate),
        "gelu(gate) * value",
    )


# Generators that can produce near misses are weighted more than plain library calls.
GENERATORS = [
    *(make_library_call, make_keyword_call, make_library_softmax, make_gelu_product),
    *[make_written_softmax, make_masked_softmax, make_written_gelu] * 2,
    *(make_written_silu, make_gated_product),
]


def nest_in_vmap(rng, compute, mesh):
    axis = int(rng.integers(4))
    return lambda x: jax.vmap(compute, axis)(jnp.stack([x, -x], axis))[1]


def nest_in_scan(rng, compute, mesh):
    options = {"reverse": choose_option(rng, [False, True]), "unroll": choose_option(rng, [1, 2])}
    body = lambda carry, x: (carry + x, compute(carry))  # noqa: E731
    return lambda x: lax.scan(body, x, jnp.stack([x, -x / 2]), **options)[1][0]


def nest_in_cond(rng, compute, mesh):
    return lambda x: lax.cond(x[0, 0, 0] > 0, compute, lambda x: compute(-x), x)


def nest_in_platform_dependent(rng, compute, mesh):
    return lambda x: lax.platform_dependent(x, tpu=lambda x: -compute(x), default=compute)


def nest_in_jit(rng, compute, mesh):
    return jax.jit(compute)


def nest_in_checkpoint(rng, compute, mesh):
    return jax.checkpoint(compute, prevent_cse=choose_option(rng, [False, True]))


def nest_in_shard_map(rng, compute, mesh):
    mapped = jax.shard_map(
        lambda x: compute(x[0])[None], mesh=mesh, in_specs=P("data"), out_specs=P("data")
    )
    return lambda x: mapped(jnp.stack([x, -x]))


def nest_in_sharded_jit(rng, compute, mesh):
    sharding = NamedSharding(mesh, choose_option(rng, [P("data"), P(None, "data")]))
    # With explicit axes, the result's type must have the sharding too.
    reshard = jax.sharding.reshard if mesh.explicit_axes else lambda y, _: y
    return jax.jit(lambda x: reshard(compute(x), sharding), out_shardings=sharding)


def nest_in_explicit_vmap(rng, compute, mesh):
    return lambda x: jax.vmap(compute)(jax.sharding.reshard(jnp.stack([x, -x]), P("data")))


INNER_NESTINGS = [
    *(nest_in_vmap, nest_in_scan, nest_in_cond, nest_in_platform_dependent),
    *(nest_in_jit, nest_in_checkpoint),
]


def generate_expressions(seed, count, mesh):
    """Returns nested expressions. Consecutive seeds go through all the generators in turn."""
    rng, expressions = np.random.default_rng(seed), []
    outer_nestings = [nest_in_jit, nest_in_sharded_jit]
    outer_nestings.append(nest_in_explicit_vmap if mesh.explicit_axes else nest_in_shard_map)
    for index in range(seed * count, (seed + 1) * count):
        description, compute, expected = GENERATORS[index % len(GENERATORS)](rng)
        nestings = [choose_option(rng, INNER_NESTINGS) for _ in range(rng.integers(3))]
        for nest in [*nestings, choose_option(rng, outer_nestings)]:
            compute = nest(rng, compute, mesh)
            description += f", {nest.__name__}"
        expressions.append(Expression(description, compute, expected))
    return expressions
