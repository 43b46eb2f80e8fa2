"""GPU and TPU lowerings have no CPU workarounds, and tolerate inexact division."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference import accuracy
from tests.reference.cases import BY_ID, DEFAULTS, parametrize_cases

from . import native

CPU_TUNING = re.compile(
    "bitcast_convert|optimization_barrier|stablehlo.map|inlineable|update_slice"
)
# Each bounded function, with its lower and upper limit.
BOUNDED = {
    "sigmoid": (jact.sigmoid, 0, 1),
    "tanh": (jact.tanh, -1, 1),
    "soft_sign": (jact.soft_sign, -1, 1),
    "soft_cap": (lambda x: jact.soft_cap(x, 30.0), -30, 30),
    "laplace": (jact.laplace, 0, 1),
    "hard_sigmoid": (jact.hard_sigmoid, 0, 1),
    "hard_sigmoid with a slope": (
        lambda x: jact.hard_sigmoid(x, slope=1 / 3 + 0 * jnp.sign(x)),
        0,
        1,
    ),
    "glu": (lambda x: jact.glu(jnp.stack([jnp.ones_like(x), x]), 0)[0], 0, 1),
    "elu": (lambda x: jnp.minimum(jact.elu(x), 0), -1, 0),
    "celu": (lambda x: jnp.minimum(jact.celu(x, 0.75), 0), -0.75, 0),
    "softmax": (
        lambda x: jact.softmax(jnp.stack([x.clip(-1e4, 1e4), 0 * jnp.sign(x)]), 0)[0],
        0,
        1,
    ),
    "softplus's slope": (jax.vmap(jax.grad(jact.softplus)), 0, 1),
}


def lower_to_text(case, dtype, platform):
    def compute_value_and_gradient(x):
        y, pullback = jax.vjp(case.apply_unary, x)
        return y, pullback(y)

    with jax.enable_x64(dtype == "float64"):
        traced = jax.jit(compute_value_and_gradient).trace(jax.ShapeDtypeStruct((64, 64), dtype))
        return traced.lower(lowering_platforms=(platform,)).as_text()


@parametrize_cases(
    case for case in DEFAULTS if case.name != "gumbel_softmax"
)  # Its sampler uses bitcasts.
def test_accelerator_lowering_has_no_cpu_workarounds(case):
    for dtype, platform in ("bfloat16", "cuda"), ("float64", "tpu"):
        assert not CPU_TUNING.search(lower_to_text(case, dtype, platform))


@pytest.mark.polynomial
def test_workaround_pattern_matches_cpu_lowering():
    assert CPU_TUNING.search(lower_to_text(BY_ID["gelu"], "float32", "cpu"))


@pytest.mark.parametrize("name", ["gelu", "leaky_relu", "swiglu", "softmax"])
def test_lowering_is_independent_of_host_backend(name, monkeypatch):
    programs = set()
    for host in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda host=host: host)
        jax.clear_caches()
        programs.add(lower_to_text(BY_ID[name], "bfloat16", "cuda"))
    assert len(programs) == 1


def compute_extrema_with_shifted_quotients(ulps):
    """Returns each bounded function's minimum, maximum and values at -inf and inf."""
    native.use_native_lowering_on_cpu()
    native.shift_quotients(ulps)
    results = {"1 / 1": float(jax.jit(jnp.divide)(1.0, 1.0))}
    for dtype in ("float32", "bfloat16", "float64"):
        edges = np.linspace(1.5, 1.5 - 1e-6, 9)
        x = np.concatenate(
            [[-np.inf, np.inf], edges, accuracy.generate_inputs(dtype, 40_000)]
        ).astype(dtype)
        with jax.enable_x64(dtype == "float64"):
            for name, (function, *_) in BOUNDED.items():
                y = np.asarray(jax.jit(function)(x), np.float64)
                results[name, dtype] = (y.min(), y.max(), y[0], y[1])
    return results


@pytest.mark.parametrize("ulps", [-2, 2])
@pytest.mark.sample(step=2)
def test_bounded_functions_stay_in_range_and_saturate_with_an_inexact_division(ulps, monkeypatch):
    # Use a subprocess, since a lowering rule cannot be unregistered.
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        results = pool.submit(compute_extrema_with_shifted_quotients, ulps).result()
    assert np.sign(results.pop("1 / 1") - 1) == np.sign(ulps)
    assert results == {key: BOUNDED[key[0]][1:] * 2 for key in results}
