"""Whole models compiled for an H100, beside `jax.nn`. Run with JAX_PLATFORMS=cpu.

All the steps take about a quarter of an hour on two cores. `-m ""` selects them.
"""

import functools
import re

import jax
import jax.numpy as jnp
import pytest

import jact
from tools.benchmarks import h100
from tools.benchmarks.models.parts import mean_square

from .known_misses import MORE_KERNELS, MORE_MEMORY, MORE_MEMORY_WITH_RECOMPUTE

BY_ID = {step.id: step for step in h100.STEPS}
# The steps that run by default. The others are marked as slow.
SAMPLE = re.compile(
    "(Deep convnet, SiLU|GELU feed-forward blocks, scanned|Language-model head), bf.*nothing"
)


def iter_parameters(misses, steps=h100.STEPS):
    for step in steps:
        marks = [pytest.mark.xdist_group(step.id)]
        marks += [pytest.mark.slow] * (not SAMPLE.match(step.id))
        marks += [pytest.mark.xfail(raises=AssertionError, reason="a known miss")] * (
            step.id in misses
        )
        yield pytest.param(step.id, id=step.id, marks=marks)


@functools.cache
def measure_step(name):
    return BY_ID[name].measure()


@pytest.mark.parametrize("name", list(iter_parameters(MORE_MEMORY)))
def test_scratch_memory(name):
    sizes = measure_step(name)["bytes"]
    # A tanh or sigmoid stores x beside y, which at most doubles what is stored.
    assert (
        sizes["jact"] <= (2 if BY_ID[name].model.stores_extra_array else 1) * 1.03 * sizes["jax.nn"]
    )


RECOMPUTING = [s for s in h100.STEPS if s.recomputes == "nothing" and s.model.can_recompute]


@pytest.mark.parametrize("name", list(iter_parameters(MORE_MEMORY_WITH_RECOMPUTE, RECOMPUTING)))
def test_scratch_memory_with_recompute(name):
    sizes = measure_step(name)["bytes"]
    assert sizes["recompute"] <= 1.03 * sizes["jax.nn"]


@pytest.mark.parametrize("name", list(iter_parameters((), RECOMPUTING)))
def test_scratch_memory_with_swap(name):
    sizes = measure_step(name)["bytes"]
    array_count = 2 if BY_ID[name].model.stores_extra_array else 1
    assert sizes["swap"] <= array_count * 1.03 * sizes["jax.nn"]


@pytest.mark.parametrize("name", list(iter_parameters(MORE_KERNELS)))
def test_kernels(name):
    counts = measure_step(name)["kernels"]
    assert counts["jact"] <= 1.05 * counts["jax.nn"]


@pytest.mark.parametrize(
    ("name", "saving"),
    [
        ("GELU feed-forward blocks, scanned, bfloat16", 2),
        ("Deep convnet, SiLU, bfloat16", 1.6),
        pytest.param("SwiGLU feed-forward blocks, scanned, bfloat16", 1.6, marks=pytest.mark.slow),
        pytest.param("Poisson PINN, GELU, float32", 1.3, marks=pytest.mark.slow),
        pytest.param(
            "Poisson PINN, SiLU, float32",
            1.3,
            marks=[
                pytest.mark.slow,
                pytest.mark.xfail(raises=AssertionError, reason="a known miss"),
            ],
        ),
    ],
)
def test_savings(name, saving):
    sizes = measure_step(f"{name}, recomputing nothing")["bytes"]
    assert sizes["jact"] * saving <= sizes["jax.nn"]


def test_saving_with_recompute():
    name = "GELU feed-forward blocks without normalisation, scanned, bfloat16, recomputing nothing"
    sizes = measure_step(name)["bytes"]
    assert sizes["recompute"] * 3.2 <= sizes["jax.nn"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("function", [jact.softmax, jact.log_softmax])
def test_softmax_is_one_triton_kernel(function, dtype):
    compiled = h100.compile_for_h100(function, jax.ShapeDtypeStruct((8192, 1024), dtype))
    assert h100.count_kernels(compiled) == compiled.as_text().count("__triton") == 1


def find_epilogues(activation):
    def layer(x, weights, bias):
        return activation(x @ weights + bias)

    shapes = [jax.ShapeDtypeStruct(s, "bfloat16") for s in ((8192, 1024), (1024, 4096), (4096,))]
    options = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_enable_cublaslt": True}
    return re.findall(
        r'"epilogue":"(\w+)"', h100.compile_for_h100(layer, *shapes, **options).as_text()
    )


def test_cublaslt_fuses_relu_but_fuses_gelu_only_when_portable():
    assert find_epilogues(jact.relu) == ["BIAS_RELU"]
    assert find_epilogues(jact.gelu) == ["BIAS"]
    with jact.portable():
        assert find_epilogues(jact.gelu) == ["BIAS_GELU"]


def measure_gradient_memory(loss, *arguments):
    return h100.compile_for_h100(jax.grad(loss), *arguments).memory_analysis().temp_size_in_bytes


def measure_mlp_memory(activation, transform):
    """The scratch memory of a deep MLP that takes one example, under `vmap` of `transform`."""

    def apply_layers(layers, x):
        for weights, bias in layers:
            x = activation(x @ weights + bias)
        return x.sum()

    def compute_loss(layers, xs):
        return jax.vmap(transform(apply_layers), (None, 0))(layers, xs).sum()

    weights, bias, xs = (jax.ShapeDtypeStruct(s, "f4") for s in ((256, 256), (256,), (65_536, 256)))
    return measure_gradient_memory(compute_loss, [(weights, bias)] * 8, xs)


def test_recompute_saves_memory_under_vmap():
    recomputing = measure_mlp_memory(jact.gelu, functools.partial(jact.swap, recompute=True))
    assert 1.5 * recomputing <= measure_mlp_memory(jact.gelu, jact.swap)


@pytest.mark.parametrize("is_causal", [False, True])
def test_float32_softmax_of_16_bit_logits_needs_no_more_memory(is_causal):
    def measure_memory(softmax):
        def compute_loss(layers, x):
            for weights in layers:
                q, k, v = (jnp.einsum("btc,chd->bthd", x, w) for w in weights)
                logits = jnp.einsum("bthd,bshd->bhts", q, k).astype("float32")
                if is_causal:
                    logits = jnp.where(jnp.tri(512, dtype=bool), logits, -1e30)
                probabilities = softmax(logits).astype(x.dtype)
                x += jnp.einsum("bhts,bshd->bthd", probabilities, v).reshape(x.shape)
            return mean_square(x)

        weights, x = (
            jax.ShapeDtypeStruct(s, "bfloat16") for s in ((3, 256, 4, 64), (16, 512, 256))
        )
        return measure_gradient_memory(compute_loss, [weights] * 3, x)

    assert measure_memory(jact.softmax) <= 1.03 * measure_memory(jax.nn.softmax)


@pytest.mark.parametrize("name", ["relu", "relu6", "hard_sigmoid", "leaky_relu"])
def test_piecewise_linear_gate_needs_no_more_memory(name):
    def measure_memory(activation):
        def compute_loss(layers, x):
            for gate, bias, value, down in layers:
                x += (activation(x @ gate + bias) * (x @ value)) @ down
            return mean_square(x)

        shapes = (256, 1024), (1024,), (256, 1024), (1024, 256), (16, 1024, 256)
        *layer, x = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
        return measure_gradient_memory(compute_loss, [layer] * 4, x)

    assert measure_memory(getattr(jact, name)) <= 1.03 * measure_memory(getattr(jax.nn, name))
