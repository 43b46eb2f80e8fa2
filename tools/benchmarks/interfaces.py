"""Suites that time each way of calling a function, and the tools."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from flax import nnx
from matplotlib.figure import Figure

import jact

from . import diagnostics
from .jobs import Job
from .kernels import MILLION, iter_cases_with_peers, make_inputs, make_labels, sample_array
from .timing import compile_call, make_measurement


def _make_job(case: str, mode: str, function, peer, *inputs) -> Job:
    bind = functools.partial if mode.startswith("eager") else compile_call

    def prepare():
        contenders = {"jact": function, "jax.nn": peer, "control": peer}
        return make_measurement({name: bind(f, *inputs) for name, f in contenders.items()}, 0.2)

    return Job(make_labels(case, inputs[0], mode), prepare)


def make_eager_jobs() -> Iterator[Job]:
    """Each function without `jit`, on 100 elements, where the call itself is the cost."""
    for case, peer in iter_cases_with_peers():
        if peer:
            is_unbound = case.peer and case.is_default  # A `partial` would show in these times.
            pair = (
                [getattr(m, case.name) for m in (jact, jax.nn)]
                if is_unbound
                else [case.function, peer]
            )
            mode = "eager" if case.peer else "eager expression"
            yield _make_job(case.id, mode, *pair, *make_inputs(case, (100,), "float32"))
    for name in ("leaky_relu", "celu"):
        pair = getattr(jact, name), getattr(jax.nn, name)
        yield _make_job(f"{name}(0.2)", "eager", *pair, sample_array((100,), "float32"), 0.2)


def _make_nnx_layer(beta):
    graph, state = nnx.split(jact.nnx.Learnable(jact.silu, beta=beta))
    return lambda x, beta: nnx.merge(graph, jax.tree.map(lambda _: beta, state))(x)


def make_interface_jobs() -> Iterator[Job]:
    """SiLU through each interface, beside the same thing written with `jax.nn`."""

    def make_gradient(function):
        return jax.grad(lambda x: function(x).sum())

    def plain_silu(x, beta=1.0):
        return x * jax.nn.sigmoid(beta * x)

    def plain_narrow_silu(x, beta):
        return plain_silu(x, beta).astype(x.dtype)

    def make_parameter_gradient(apply):
        return jax.grad(lambda x, beta: apply(x, beta).astype(float).sum(), (0, 1))

    for shape in ((100,), MILLION):
        x = sample_array(shape, "bfloat16")
        beta = jnp.ones(shape[-1])
        linen = jact.linen.Learnable(jact.silu, beta=beta)
        layer = jact.equinox.Learnable(jact.silu, beta=beta)

        def apply_linen(x, beta, linen=linen):
            return linen.apply({"params": {"beta": beta}}, x)

        def apply_equinox(x, beta, layer=layer):
            return jax.tree.map(lambda _: beta, layer)(x)

        peer = make_parameter_gradient(plain_narrow_silu)
        cases = [
            ("eager", jact.silu, jax.nn.silu, x),
            ("eager grad", make_gradient(jact.silu), make_gradient(jax.nn.silu), x),
            ("eager get", jact.get("SiLU", "torch"), jax.nn.silu, x),
            ("eager define", jact.define(plain_silu), plain_silu, x),
            ("jit vmap", jax.vmap(jact.silu), jax.vmap(jax.nn.silu), x),
            ("jit grad", make_gradient(jact.silu), make_gradient(jax.nn.silu), x),
            ("jit grad get", make_gradient(jact.get("silu")), make_gradient(jax.nn.silu), x),
            (
                "jit grad define",
                make_gradient(jact.define(plain_silu)),
                make_gradient(plain_silu),
                x,
            ),
            ("jit grad Linen layer", make_parameter_gradient(apply_linen), peer, x, beta),
            ("jit grad Equinox layer", make_parameter_gradient(apply_equinox), peer, x, beta),
            ("jit grad NNX layer", make_parameter_gradient(_make_nnx_layer(beta)), peer, x, beta),
        ]
        for case in cases:
            yield _make_job("silu", *case)


_IMPORT = "import time, jax; t = time.perf_counter(); import jact; print(time.perf_counter() - t)"


def _time_import() -> dict:
    command = [sys.executable, "-c", _IMPORT]
    # With bytecode, as after an install.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    seconds = sorted(float(subprocess.check_output(command, env=environment)) for _ in range(5))
    return {"microseconds": {"jact": round(1e6 * seconds[2])}}


def make_tool_jobs() -> Iterator[Job]:
    """What is called once: the import, and the tools."""
    yield Job({"case": "import jact"}, lambda: _time_import)

    weights = [sample_array((64, 64), "float32", seed) for seed in range(2)]
    batches = [abs(sample_array((256, 64), "float32", seed)) for seed in range(20)]

    def model(weights, x):
        return (jact.relu(x @ weights[0]) @ weights[1]).mean()

    dead_unit_weights = [weights[0].at[:, :8].set(-1.0), weights[1]]
    report = jact.diagnostics.diagnose(model, dead_unit_weights, batches)
    calls = {
        "get": functools.partial(jact.get, "gelu_new", "huggingface"),
        "names": jact.names,
        "gain": functools.partial(jact.gain, jact.silu),
        "initializer": lambda: jact.initializer(jact.silu)(jax.random.key(0), (256, 256)),
        "plot": lambda: jact.plot(jact.silu, ax=Figure().subplots()),
        "check_activation": functools.partial(jact.testing.check_activation, jact.silu),
        "diagnose, 20 batches": lambda: jact.diagnostics.diagnose(
            model, dead_unit_weights, batches
        ),
        "revive": functools.partial(jact.diagnostics.revive, report, dead_unit_weights, weights),
    }
    for name, call in calls.items():
        yield Job({"case": name}, functools.partial(make_measurement, {"jact": call}, 0.1))
    yield from diagnostics.make_depth_jobs()
