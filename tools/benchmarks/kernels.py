"""Suites that time one function at a time, under `jit`."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jact
from tests.reference.cases import BY_ID, CASES, Case

from . import peers
from .jobs import Job, Measurement, is_accelerator
from .timing import compile_call, time_calls, with_backward

MILLION = (1024, 1024)
DTYPES = ("float32", "bfloat16")
MODES = ("forward", "backward")


def sample_array(
    shape: tuple[int, ...], dtype: str, seed: int = 0, heavy: bool = False
) -> jax.Array:
    rng = np.random.default_rng(seed)
    with jax.enable_x64(dtype == "float64"):
        if heavy:
            return jnp.asarray((3 * rng.standard_t(1.5, shape)).clip(-6e4, 6e4), dtype)
        return jnp.asarray(2 * rng.standard_normal(shape, np.float32), dtype)


def make_labels(case: str, x: jax.Array, mode: str) -> dict:
    name, shape = case.partition("(")[0], list(x.shape)
    return {"name": name, "case": case, "dtype": x.dtype.name, "mode": mode, "shape": shape}


def make_job(
    case: str,
    function: Callable,
    peer: Callable | None,
    inputs: list,
    mode: str,
    seconds: float,
    time_torch: Callable[[jax.Array, bool], dict] = lambda x, backward: {},
) -> Job:
    """Times jact, its peer, the peer again as the control, and the memory floor."""
    is_backward = mode.endswith("backward")

    def prepare() -> Measurement:
        contenders = {"jact": function} | ({"jax.nn": peer, "control": peer} if peer else {})
        result, arguments = jax.eval_shape(function, *inputs), inputs
        if len(inputs) == 1 and getattr(result, "shape", None) == inputs[0].shape:
            contenders["floor"] = lambda x: x * 1.5
        if is_backward:
            cotangent = jax.tree.map(lambda y: sample_array(y.shape, y.dtype, seed=9), result)
            contenders = {name: with_backward(f) for name, f in contenders.items()}
            arguments = [cotangent, *inputs]
        calls = {name: compile_call(f, *arguments) for name, f in contenders.items()}
        return lambda: {
            "microseconds": time_calls(calls, seconds) | time_torch(inputs[0], is_backward)
        }

    return Job(make_labels(case, inputs[0], mode), prepare)


def iter_cases_with_peers() -> Iterator[tuple[Case, Callable | None]]:
    """Every function, and what a user would call without jact."""
    for case in CASES:
        if case.is_default or "approximate" in case.variant:
            yield case, case.peer or peers.EXPRESSIONS.get(case.id)


def make_inputs(case: Case, shape: tuple[int, ...], dtype: str, heavy: bool = False) -> list:
    inputs = [sample_array(shape, dtype, seed, heavy) for seed in range(1 + (case.kind == "gated"))]
    with jax.enable_x64(dtype == "float64"):
        return [case.map_into_domain(x) for x in inputs]


def make_function_jobs() -> Iterator[Job]:
    """Every function, at about a million elements."""
    for case, peer in iter_cases_with_peers():
        seconds, time_torch = (
            0.3 if case.peer else 0.15,
            functools.partial(peers.time_torch, case.id),
        )
        for dtype in DTYPES:
            inputs = make_inputs(case, MILLION, dtype)
            for mode in MODES:
                yield make_job(case.id, case.function, peer, inputs, mode, seconds, time_torch)


def make_floor_jobs() -> Iterator[Job]:
    """Each elementwise function's forward pass, on an array far larger than the caches."""
    shape = (16_384, 8192) if is_accelerator() else (2048, 2048)
    for dtype in DTYPES:
        x = abs(sample_array(shape, dtype)) / 16  # Within every domain.
        for case, peer in iter_cases_with_peers():
            if case.kind == "elementwise":
                yield make_job(case.id, case.function, peer, [x], "forward", 0.1)


def make_vmap_jobs() -> Iterator[Job]:
    """Each function that has a peer, under `vmap` and with backward, in the other dtypes."""
    for case, peer in iter_cases_with_peers():
        for dtype in ("float16", "float64") if peer else ():
            inputs = make_inputs(case, (11, 197, 126), dtype, heavy=True)
            pair = jax.vmap(case.function), jax.vmap(peer)
            yield make_job(case.id, *pair, inputs, "vmap backward", 0.15)


def make_row_jobs() -> Iterator[Job]:
    """The softmaxes on short, medium, long and masked rows, gated units and a parameter."""
    causal = jnp.tri(256, dtype=bool)[None]
    for dtype in DTYPES:
        cases = [
            (name, getattr(jact, name), getattr(jax.nn, name), [sample_array(shape, dtype)])
            for name in ("softmax", "log_softmax")
            for shape in ((87_381, 12), (1638, 640), (21, 50_257))
        ]
        for name in ("softmax", "log_softmax"):
            masked = (functools.partial(getattr(m, name), where=causal) for m in (jact, jax.nn))
            cases.append((f"{name}(where=causal)", *masked, [sample_array((16, 256, 256), dtype)]))
        x, other = sample_array(MILLION, dtype), sample_array(MILLION, dtype, seed=1)
        cases += [
            (n, BY_ID[n].function, peers.EXPRESSIONS[n], [x, other]) for n in ("swiglu", "geglu")
        ]
        sunk = (functools.partial(f, sink=0.5) for f in (jact.softmax, peers.softmax_with_sink))
        cases.append(("softmax(sink=0.5)", *sunk, [sample_array((1638, 640), dtype)]))
        alpha = jnp.linspace(0.5, 1.5, MILLION[1], dtype=dtype)
        for name in ("elu", "celu"):
            pair = getattr(jact, name), getattr(jax.nn, name)
            cases.append((f"{name}(alpha=array)", *pair, [x, alpha]))
        for case in cases:
            for mode in MODES:
                yield make_job(*case, mode, 0.3)


def make_sparse_jobs() -> Iterator[Job]:
    """The sparse maps, beside Optax's projection and the `entmax` package for PyTorch."""
    for shape in ((4096, 64), (256, 1024), (8, 32_768)):
        x = sample_array(shape, "float32")
        for alpha in (1.25, 1.5, 1.75, 2.0, 3.0):
            function = functools.partial(jact.entmax, alpha=alpha)
            peer = jax.vmap(optax.projections.projection_simplex) if alpha == 2 else None
            time_torch = functools.partial(peers.time_entmax_package, alpha)
            for mode in MODES:
                yield make_job(f"entmax(alpha={alpha})", function, peer, [x], mode, 0.1, time_torch)


def make_shape_jobs() -> Iterator[Job]:
    """Other dtypes, sizes and shapes, on heavy-tailed input."""
    sizes = [(100,), (37, 271), (50_021, 3), (120_027,), (7, 333, 129), (5003, 6007)]
    types = [(MILLION, "float16"), (MILLION, "float64")]
    for shape, dtype in types + [(shape, dtype) for shape in sizes for dtype in DTYPES]:
        x = sample_array(shape, dtype, heavy=True)
        is_largest = shape == sizes[-1]
        for name in ("tanh", "gelu") if is_largest else ("relu", "sigmoid", "tanh", "silu", "gelu"):
            for mode in MODES:
                yield make_job(name, BY_ID[name].function, BY_ID[name].peer, [x], mode, 0.2)
