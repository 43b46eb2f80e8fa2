"""Every function under JAX's transformations, on any shape and for every platform."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jact
from tests.reference.cases import BY_ID, DEFAULTS, ELEMENTWISE, SAMPLE_IDS, parametrize_cases

X = np.random.default_rng(0).normal(0, 2, (8, 4)).astype(np.float32)
COLLECTIVES = re.compile("all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter")


def get_sample_input(case):
    return case.map_into_domain(X)


def add_gradient(function):
    def compute_value_and_gradient(x):
        y, pullback = jax.vjp(function, x)
        return y, pullback(y)[0]

    return compute_value_and_gradient


@parametrize_cases((case for case in DEFAULTS if case.name != "gumbel_softmax"), sample=SAMPLE_IDS)
@pytest.mark.usefixtures("differentiable_scan")
def test_vmap_scan_checkpoint_and_jvp_agree(case):
    def apply_scanned(x):
        return jax.lax.scan(lambda _, row: (None, jax.checkpoint(case.apply_unary)(row)), None, x)[
            1
        ]

    @jax.jit
    def compute_variants(x):
        y, tangent = jax.jvp(case.apply_unary, (x,), (x,))
        variants = [
            add_gradient(f)(x)
            for f in (case.apply_unary, jax.vmap(case.apply_unary), apply_scanned)
        ]
        return variants, jnp.vdot(y, tangent)

    (direct, *others), inner_product = compute_variants(get_sample_input(case))
    for other in others:
        for actual, expected in zip(other, direct, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    assert inner_product == pytest.approx(
        np.vdot(direct[1], get_sample_input(case)), rel=1e-4, abs=1e-5
    )


@parametrize_cases(DEFAULTS)
def test_empty_and_scalar_shapes_are_supported(case):
    shapes = [(0, 4), (2, 0)] + [()] * (case.kind in ("elementwise", "gated"))
    for shape in shapes:
        y, dx = jax.eval_shape(
            add_gradient(case.apply_unary), jax.ShapeDtypeStruct(shape, "float32")
        )
        assert (y.size, dx.shape) == (np.prod(shape), shape)
    assert case.apply_unary(np.zeros((2, 0), np.float32)).shape == (2, 0)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [pytest.param(case, "float32", id=case.id) for case in DEFAULTS]
    + [(BY_ID[name], "bfloat16") for name in ("gelu", "leaky_relu", "swiglu", "log_softmax")],
)
@pytest.mark.sample(step=4)
def test_explicit_sharding_matches_shard_map_without_collectives(case, dtype):
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    value_and_gradient = add_gradient(case.apply_unary)
    with jax.set_mesh(mesh):
        x = jax.device_put(
            jnp.asarray(get_sample_input(case), dtype), NamedSharding(mesh, P("data"))
        )
        per_shard = jax.shard_map(value_and_gradient, out_specs=P("data"))
        compiled = jax.jit(lambda x: (value_and_gradient(x), per_shard(x))).lower(x).compile()
        explicit, manual = compiled(x)
    assert all(part.sharding.spec[0] == "data" for part in explicit)
    # A solver's loop condition reduces over all rows, which needs a collective.
    assert (
        "entmax" in case.name
        or case.name == "sparsemax"
        or not COLLECTIVES.search(compiled.as_text())
    )
    if case.name != "gumbel_softmax":  # Its noise depends on the per-shard shape.
        for actual, expected in zip(manual, explicit, strict=True):
            np.testing.assert_allclose(
                np.float32(actual), np.float32(expected), rtol=1e-5, atol=1e-5
            )


@parametrize_cases(DEFAULTS)
@pytest.mark.sample(step=3)
def test_symbolic_shapes_export_for_every_platform(case):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 2*half"), jnp.bfloat16)
    platforms = ("cpu", "cuda", "rocm", "tpu")
    exported = jax.export.export(jax.jit(add_gradient(case.apply_unary)), platforms=platforms)(spec)
    assert exported.platforms == platforms
    assert exported.out_avals[1].shape == spec.shape
    assert "stablehlo.custom_call @__" not in exported.mlir_module()


@pytest.mark.polynomial
@parametrize_cases(case for case in ELEMENTWISE if case in DEFAULTS and case.name != "identity")
def test_each_pass_is_one_fusion(case):
    # A second fusion means an intermediate array written to memory.
    with jax.default_device(jax.devices("cpu")[0]):
        x = jnp.ones((256, 256))

    def compute_value_and_gradient(x, cotangent):
        y, pullback = jax.vjp(case.function, x)
        return y, pullback(cotangent)

    compiled = jax.jit(compute_value_and_gradient).lower(x, x).compile()
    assert len(re.findall(r"\[256,256\]\S* fusion\(", compiled.as_text())) == 2


def test_a_small_sharded_array_stays_sharded_in_an_eager_call():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,), devices=jax.devices("cpu"))
    x = jax.device_put(X, NamedSharding(mesh, P(None, "data")))
    assert jact.gelu(x).sharding == x.sharding


def test_a_sharded_training_step_adds_no_communication():
    mesh = jax.make_mesh(
        (2, 2), ("data", "model"), (AxisType.Auto,) * 2, devices=jax.devices("cpu")
    )
    shapes = {(32, 16): P("data"), (16, 64): P(None, "model"), (64, 16): P("model")}
    inputs = [
        jax.ShapeDtypeStruct(shape, jnp.float32, sharding=NamedSharding(mesh, spec))
        for shape, spec in shapes.items()
    ]

    def find_collectives(library):
        def compute_loss(x, up, down):
            return library.log_softmax(library.gelu(x @ up) @ down)[:, 0].sum()

        text = jax.jit(jax.grad(compute_loss, (1, 2))).lower(*inputs).compile().as_text()
        return sorted(re.findall(rf" ({COLLECTIVES.pattern})\(", text))

    assert find_collectives(jact) == find_collectives(jax.nn) != []


def test_trace_count_is_independent_of_depth():
    def count_traces(depth):
        traced_inputs = []
        activation = jact.define(lambda x: traced_inputs.append(x) or jnp.sin(x))

        def apply_network(x):
            for _ in range(depth):
                x = activation(2 * x)
            return x.sum()

        jax.jit(jax.grad(apply_network)).lower(X)
        return len(traced_inputs)

    assert count_traces(12) == count_traces(1)
