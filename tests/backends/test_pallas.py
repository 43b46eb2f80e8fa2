"""Values and gradients run inside a Pallas kernel, and lower for each of its compilers."""

import subprocess
import sys
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas
from jax.experimental.pallas import mosaic_gpu

import jact
from tests.reference.cases import BY_ID, DEFAULTS, KINKS, SAMPLE_IDS, parametrize_cases
from tools.benchmarks.peers import EXPRESSIONS

SHAPE = (64, 128)
LOWERED = [
    case
    for case in DEFAULTS
    if case.kind in ("elementwise", "gated") or case.name in ("softmax", "log_softmax")
]


def make_value_and_gradient_sum(function):
    def compute_value_and_gradient(*inputs):
        y, pullback = jax.vjp(function, *inputs)
        return sum(pullback(y), y)

    return compute_value_and_gradient


def make_kernel(function, output_spec, **options):
    def run_kernel(*refs):
        refs[-1][...] = function(*(ref[...] for ref in refs[:-1]))

    return pallas.pallas_call(run_kernel, output_spec, **options)


def make_triton_kernel(function, output_spec):
    from jax.experimental.pallas import triton

    return make_kernel(function, output_spec, compiler_params=triton.CompilerParams())


def make_mosaic_gpu_kernel(function, output_spec):
    def run_kernel(*refs):
        refs[-1][...] = function(*(ref[...] for ref in refs[:-1]))

    return mosaic_gpu.kernel(run_kernel, out_type=output_spec)


COMPILERS = {"tpu": (make_kernel, "tpu"), "mosaic_gpu": (make_mosaic_gpu_kernel, "cuda")}
if jax.__version_info__ < (0, 12):  # Later releases have no Triton backend.
    COMPILERS["triton"] = (make_triton_kernel, "cuda")


# The `jax.nn` versions of these functions do not lower for Mosaic GPU either.
UNSUPPORTED_ON_MOSAIC_GPU = {"softmax", "log_softmax"}


def lower_kernel(compiler, function, input_count, dtype):
    wrap, platform = COMPILERS[compiler]
    x = jax.ShapeDtypeStruct(SHAPE, dtype)
    # Without a GPU, Triton needs to be told which device to lower for.
    device = jax.sharding.AbstractDevice("NVIDIA H100 80GB HBM3", None, "cuda")
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=device)
    with jax.sharding.use_abstract_mesh(mesh) if compiler == "triton" else nullcontext():
        traced = jax.jit(wrap(function, x)).trace(*[x] * input_count)
        return traced.lower(lowering_platforms=(platform,))


@pytest.mark.parametrize("compiler", COMPILERS)
@parametrize_cases(LOWERED)
@pytest.mark.sample(step=3)
def test_value_and_gradient_lower_for_each_compiler(case, compiler):
    input_count, peer = 1 + (case.kind == "gated"), case.peer or EXPRESSIONS[case.id]
    for wrap, dtype in (lambda f: f, "float32"), (make_value_and_gradient_sum, "bfloat16"):
        if compiler == "mosaic_gpu" and case.name in UNSUPPORTED_ON_MOSAIC_GPU:
            with pytest.raises((NotImplementedError, ValueError)):
                lower_kernel(compiler, wrap(peer), input_count, dtype)
        else:
            assert (
                "custom_call"
                in lower_kernel(compiler, wrap(case.function), input_count, dtype).as_text()
            )


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_traced_parameter_lowers(compiler):
    for function in (jact.leaky_relu, jact.elu):
        assert (
            "custom_call"
            in lower_kernel(compiler, make_value_and_gradient_sum(function), 2, "float32").as_text()
        )


def test_vmap_inside_a_kernel_lowers_for_tpu():
    assert "custom_call" in lower_kernel("tpu", jax.vmap(jact.swiglu), 2, "float32").as_text()


def test_a_kernel_lowers_when_only_the_newest_pallas_module_is_imported():
    module = "jax" if jax.__version_info__ >= (0, 12) else "jax.experimental"
    program = f"""
import jax, jact
from {module} import pallas

def kernel(x, y):
    y[...] = jact.gelu(x[...])

x = jax.ShapeDtypeStruct({SHAPE}, "float32")
traced = jax.jit(pallas.pallas_call(kernel, x)).trace(x)
print(traced.lower(lowering_platforms=("tpu",)).as_text())
"""
    assert b"tpu_custom_call" in subprocess.check_output([sys.executable, "-c", program])


def test_a_trace_from_outside_a_kernel_is_not_reused_inside():
    layer = jax.jit(lambda x: jact.gelu(x))
    layer(jnp.ones(SHAPE))
    assert "custom_call" in lower_kernel("tpu", layer, 1, "float32").as_text()


@parametrize_cases((case for case in DEFAULTS if case.name != "gumbel_softmax"), sample=SAMPLE_IDS)
def test_interpret_mode_matches_direct_call(case):
    x = np.random.default_rng(0).normal(0, 2, (8, 4)).astype(np.float32)
    x = case.map_into_domain(x)

    def compute_value_and_gradient(x):
        y, pullback = jax.vjp(case.apply_unary, x)
        return jnp.concatenate([y, *pullback(y)], 1)

    kernel = make_kernel(
        compute_value_and_gradient, jax.eval_shape(compute_value_and_gradient, x), interpret=True
    )
    np.testing.assert_allclose(
        *jax.jit(lambda x: (kernel(x), compute_value_and_gradient(x)))(x),
        rtol=2e-5,
        atol=2e-4 if case.name == "sine" else 2e-6,
    )


@pytest.mark.parametrize("inner", [lambda f: f, jax.jit], ids=["direct", "through jit"])
@pytest.mark.parametrize("name", KINKS)
@pytest.mark.sample(step=3)
def test_kink_gradients_are_preserved(name, inner):
    kink_points, _, _, default = np.array(KINKS[name], np.float32).T

    def compute_derivatives(x):
        return jax.vjp(inner(BY_ID[name].function), x)[1](jnp.ones_like(x))[0]

    np.testing.assert_allclose(
        make_kernel(compute_derivatives, kink_points, interpret=True)(kink_points),
        default,
        rtol=1e-6,
    )
