"""Suites that measure whole steps: their time, their scratch memory and their compilation."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jact
from tests.reference.cases import BY_ID

from .jobs import TRACING_LOCK, Job, Measurement, is_accelerator
from .kernels import DTYPES
from .models import JAX_NN, MODELS, Model
from .models.parts import Data, mean_square
from .timing import time_calls

LIBRARIES = {"jact": jact, "jax.nn": JAX_NN}
# The largest allowed difference from `jax.nn`'s results, as a fraction of their norm.
_TOLERANCES = {"bfloat16": 0.05, "float32": 2e-4, "float64": 1e-12}


@jax.jit
def compute_relative_error(actual, expected) -> jax.Array:
    def compute_norm(tree):
        return jnp.sqrt(sum(jnp.sum(x * x) for x in jax.tree.leaves(tree)))

    actual, expected = jax.tree.map(lambda x: x.astype(float), (actual, expected))
    return compute_norm(jax.tree.map(jnp.subtract, actual, expected)) / compute_norm(expected)


def check_agreement(model: Model, name: str, actual, expected) -> None:
    # By default an accelerator multiplies float32 matrices with 8 or 11 bits.
    dtype = "bfloat16" if model.dtype == "float32" and is_accelerator() else model.dtype
    if not (error := float(compute_relative_error(actual, expected))) <= _TOLERANCES[dtype]:
        raise AssertionError(f"{name}'s results differ from jax.nn's by a relative {error:.2g}.")


def _prepare_model(model: Model) -> Measurement:
    calls, scratch, seconds, large = {}, {}, {}, is_accelerator()
    builders = {name: functools.partial(model.build, nn) for name, nn in LIBRARIES.items()}
    builders |= {"swap": model.build_swapped, "free": model.build_free}
    if model.can_recompute:
        builders["recompute"] = model.build_recomputing
    # All read the same arrays, since where an array lies in memory can change a time by 15%.
    _, arguments = model.build(jact, large=large)
    for name, build in builders.items():
        step, _ = build(large=large, abstract=True)
        if not large:
            jax.clear_caches()
        start = time.perf_counter()
        with TRACING_LOCK:
            lowered = jax.jit(step).lower(*arguments)
        compiled = lowered.compile()
        seconds[name] = round(time.perf_counter() - start, 3)
        scratch[name] = compiled.memory_analysis().temp_size_in_bytes
        calls[name] = functools.partial(compiled, *arguments)
    for name in calls.keys() - {"jax.nn", "free"}:
        check_agreement(model, name, calls[name](), calls["jax.nn"]())
    # An accelerator's models are compiled in parallel, so those times mean nothing.
    figures = {"bytes": scratch} | ({} if large else {"compile seconds": seconds})
    calls["control"] = calls["jax.nn"]
    return lambda: {"microseconds": time_calls(calls, 0.5 if large else 4)} | figures


def make_model_jobs() -> Iterator[Job]:
    """One step of each model, at the size that suits the backend."""
    # The first compilation of a process also starts the compiler.
    jax.jit(lambda x: jax.nn.gelu(x) + jact.gelu(x))(np.ones(3, np.float32))
    for model in MODELS:
        labels = {
            "case": model.name,
            "dtype": model.dtype,
            "group": "derivatives" if model.has_derivatives else "first order",
            "beyond jax.nn": model.beyond_jax_nn,
        }
        yield Job(labels, functools.partial(_prepare_model, model))


def _make_residual_loss(activation: Callable, mode: str) -> Callable:
    def block(x, weights):
        return x + activation(x @ weights[0]) @ weights[1], None

    def loss(weights, x):
        if mode == "scanned":
            return mean_square(jax.lax.scan(block, x, weights)[0])
        for pair in zip(*weights, strict=True):
            x, _ = block(x, pair)
        return mean_square(x)

    return loss


def _make_block_arguments(data: Data, depth: int, tokens: int) -> tuple:
    return [data.matrix(depth, 256, 1024), data.matrix(depth, 1024, 256)], data.normal(tokens, 256)


def _prepare_memory(name: str, dtype: str, mode: str) -> Measurement:
    arguments, sizes = _make_block_arguments(Data(dtype, abstract=True), 12, 2048), {}
    case = BY_ID[name]
    losses = {
        "jact": _make_residual_loss(case.function, mode),
        "jax.nn": _make_residual_loss(case.peer, mode),
        "swap": jact.swap(_make_residual_loss(case.peer, mode)),
        "recompute": jact.swap(_make_residual_loss(case.peer, mode), recompute=True),
    }
    for contender, loss in losses.items():
        with TRACING_LOCK:
            step = jax.jit(jax.grad(loss)).lower(*arguments)
        sizes[contender] = step.compile().memory_analysis().temp_size_in_bytes
    return lambda: {"bytes": sizes}


def make_memory_jobs() -> Iterator[Job]:
    """The scratch memory of a training step of 12 residual MLP blocks."""
    names = ("gelu", "gelu(approximate=False)", "silu", "mish", "relu", "tanh", "sigmoid")
    for dtype, mode, name in itertools.product(DTYPES, ("scanned", "unrolled"), names):
        labels = {"case": name, "dtype": dtype, "mode": mode}
        yield Job(labels, functools.partial(_prepare_memory, name, dtype, mode))
