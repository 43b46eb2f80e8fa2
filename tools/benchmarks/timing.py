"""Times contenders against each other in shuffled rounds, so that they meet the same noise."""

import functools
import operator
import random
import statistics
import time
from collections.abc import Callable

import jax

from .jobs import Measurement, is_accelerator

type Calls = dict[str, Callable[[], object]]


def time_calls(calls: Calls, seconds: float = 0.5) -> dict[str, float]:
    """Returns the median microseconds of each call, over rounds that last about `seconds`."""
    # On an accelerator, waiting after every call would time the launch and not the kernels.
    is_enqueued = is_accelerator()
    round_seconds, min_repeats = (0.01, 3) if is_enqueued else (0.002, 1)

    def time_round(call: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats - 1):
            call() if is_enqueued else jax.block_until_ready(call())
        jax.block_until_ready(call())
        return (time.perf_counter() - start) / repeats

    estimates = {name: min(time_round(call, 1) for _ in range(3)) for name, call in calls.items()}
    repeats = {name: max(min_repeats, round(round_seconds / t)) for name, t in estimates.items()}
    total = sum(estimates[name] * repeats[name] for name in calls)
    times = {name: [] for name in calls}
    shuffler = random.Random(0)
    for _ in range(max(11, round(seconds / total))):
        for name in shuffler.sample(list(calls), len(calls)):
            times[name].append(time_round(calls[name], repeats[name]))
    return {name: round(1e6 * t, 2) for name, t in compute_paired_medians(times).items()}


def compute_paired_medians(times: dict[str, list[float]]) -> dict[str, float]:
    """Returns each contender's median time, after scaling every round to the median round's speed.

    The machine's speed drifts between rounds by more than the contenders differ.
    """
    levels = [statistics.geometric_mean(row) for row in zip(*times.values(), strict=True)]
    return {
        name: statistics.median(levels) * statistics.median(map(operator.truediv, row, levels))
        for name, row in times.items()
    }


def make_measurement(calls: Calls, seconds: float) -> Measurement:
    return lambda: {"microseconds": time_calls(calls, seconds)}


def compile_call(function: Callable, *arguments: object) -> Callable[[], object]:
    """Compiles `function` by calling it once, and returns it bound to `arguments`."""
    # A new function object each time, so that the control gets an executable of its own.
    call = functools.partial(jax.jit(functools.partial(function)), *arguments)
    jax.block_until_ready(call())
    return call


def with_backward(function: Callable) -> Callable:
    """`function(*inputs)` and its gradients, as a function of `(cotangent, *inputs)`."""

    def run_forward_and_backward(cotangent, *inputs):
        y, pullback = jax.vjp(function, *inputs)
        return y, pullback(cotangent)

    return run_forward_and_backward
