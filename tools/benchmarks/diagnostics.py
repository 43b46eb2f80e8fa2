"""What `watch` and `reviving` add to a training step, and how `diagnose` grows with depth."""

import functools
import time
from collections.abc import Callable, Iterator

import jax
import optax

import jact
from jact import diagnostics

from .jobs import Job, Measurement, is_accelerator
from .models import MODELS, Model
from .models.parts import Data, mean_square, mlp
from .timing import compile_call, make_measurement, time_calls

_WATCHED = (
    "GPT",
    "Llama",
    "GPT, scanned",
    "LSTM",
    "Convnet, ReLU",
    "Convnet, SiLU",
    "Policy, tanh",
)
_STEPS = 100


def _prepare_watch(model: Model) -> Measurement:
    """The model's step, with and without all the statistics."""
    step, arguments = model.build(jact, large=is_accelerator())
    steps = {"jact": step, "watch": jax.value_and_grad(diagnostics.watch(step.loss), has_aux=True)}
    return make_measurement({name: compile_call(f, *arguments) for name, f in steps.items()}, 2)


def _make_training_loop(tx, loss: Callable, is_watched: bool) -> Callable:
    def step(carry, x):
        params, state = carry
        if is_watched:
            grads, stats = jax.grad(diagnostics.watch(loss), has_aux=True)(params, x)
            updates, state = tx.update(grads, state, params, stats=stats)
        else:
            updates, state = tx.update(jax.grad(loss)(params, x), state, params)
        return (optax.apply_updates(params, updates), state), None

    return jax.jit(lambda params, xs: jax.lax.scan(step, (params, tx.init(params)), xs)[0])


def _prepare_reviving(batch: int, width: int) -> Measurement:
    """Adam on a ReLU network in a compiled loop, which revives units once in its 100 steps."""
    data, adam = Data("float32"), optax.adam(1e-4)
    params, xs = data.dense(64, width, width, 10), data.normal(_STEPS, batch, 64)

    def loss(layers, x):
        return mean_square(mlp(jact.relu, layers, x) - 1)

    def init(key):
        return jax.tree.map(lambda x: jax.random.normal(key, x.shape) / len(x) ** 0.5, params)

    tx = diagnostics.reviving(adam, loss, init, xs[0], key=jax.random.key(0), every=_STEPS)
    loops = {
        "jact": _make_training_loop(adam, loss, False),
        "reviving": _make_training_loop(tx, loss, True),
    }
    calls = {name: compile_call(loop, params, xs) for name, loop in loops.items()}
    return lambda: {
        "microseconds": {name: round(t / _STEPS, 2) for name, t in time_calls(calls, 2).items()}
    }


def make_overhead_jobs() -> Iterator[Job]:
    for model in MODELS:
        if model.name in _WATCHED:
            labels = {"case": model.name, "dtype": model.dtype}
            yield Job(labels, functools.partial(_prepare_watch, model))
    for batch, width in ((32, 32), (64, 128), (256, 256), (256, 1024)):
        labels = {"case": f"ReLU network, width {width}, batch {batch}", "dtype": "float32"}
        yield Job(labels, functools.partial(_prepare_reviving, batch, width))


def _compute_scanned_loss(layers, x):
    def block(x, weights):
        return x + jact.relu(x @ weights[0] - 1) @ weights[1] / 100, None

    return mean_square(jax.lax.scan(block, x, layers)[0])


def _prepare_first_diagnose(depth: int) -> Measurement:
    data = Data("float32")
    layers, x = [data.matrix(depth, 64, 64) for _ in range(2)], data.normal(32, 64)

    def measure() -> dict:
        start = time.perf_counter()
        str(diagnostics.diagnose(_compute_scanned_loss, layers, [x]))
        return {"microseconds": {"jact": round(1e6 * (time.perf_counter() - start))}}

    return measure


def make_depth_jobs() -> Iterator[Job]:
    """The first `diagnose` of a model, which compiles it, with its printed report."""
    for depth in (4, 40, 400):
        labels = {"case": f"first diagnose, {depth} scanned layers"}
        yield Job(labels, functools.partial(_prepare_first_diagnose, depth))
