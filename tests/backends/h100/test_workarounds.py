"""Each workaround for accelerators lowers a model's scratch memory on an H100."""

import jax
import pytest
from flax import linen

import jact
from jact._numerics.backend import MathBackend
from jact._numerics.native import NativeBackend
from jact._xla import accelerator
from tools.benchmarks import h100

MODELS = {step.model.id: step.model for step in h100.STEPS}


@pytest.fixture(autouse=True)
def clear_patched_traces():
    yield
    jax.clear_caches()


def measure_scratch_bytes(step, *arguments):
    jax.clear_caches()
    return h100.compile_for_h100(step, *arguments).memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    ("name", "model", "saving"),
    [
        ("depend_on", "Deep convnet, SiLU, bfloat16", 1.5),
        ("keep_rounding", "Language-model head, soft cap, bfloat16", 1.2),
        ("prevent_cse", "Poisson PINN, GELU, float32", 1.05),
        ("depend_on", "Deep convnet, leaky_relu, bfloat16", 1.5),
    ],
)
def test_scratch_memory_grows_without_the_workaround(name, model, saving, monkeypatch):
    step, arguments = MODELS[model].build(jact, large=True, abstract=True)
    with_workaround = measure_scratch_bytes(step, *arguments)
    monkeypatch.setattr(accelerator, name, lambda x, *_: x)
    assert measure_scratch_bytes(step, *arguments) >= saving * with_workaround


@pytest.mark.slow
def test_siren_needs_more_memory_with_a_clamp(monkeypatch):
    step, arguments = MODELS["SIREN, float32"].build(jact, large=True, abstract=True)
    with_workaround = measure_scratch_bytes(step, *arguments)
    monkeypatch.setattr(NativeBackend, "multiply_finite", MathBackend.multiply_finite)
    assert measure_scratch_bytes(step, *arguments) >= 1.4 * with_workaround


@pytest.mark.slow
def test_leaky_relu_gradient_is_stored_in_float32_without_keep_rounding(monkeypatch):
    layers = []
    for _ in range(3):
        layers += [linen.Conv(128, (3, 3), dtype="bfloat16"), linen.GroupNorm(8, dtype="bfloat16")]
        layers.append(jact.leaky_relu)
    model, x = linen.Sequential(layers), jax.ShapeDtypeStruct((32, 32, 32, 64), "bfloat16")
    variables = jax.eval_shape(model.init, jax.random.key(0), x)
    step = jax.grad(lambda variables, x: (model.apply(variables, x).astype("float32") ** 2).sum())
    with_workaround = measure_scratch_bytes(step, variables, x)
    monkeypatch.setattr(accelerator, "keep_rounding", lambda gradient: gradient)
    assert measure_scratch_bytes(step, variables, x) >= 1.05 * with_workaround
