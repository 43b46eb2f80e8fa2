"""Measures each function's errors in ULP with the tests' method, and saves them to errors.json.

Measuring takes minutes, so `python -m tools.site.errors` measures only the functions whose record
is stale, or those named on the command line. The build measures any function that has no record.
"""

import functools
import hashlib
import inspect
import json
import math
import platform
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jact._core.registry import ACTIVATIONS
from tests.reference import accuracy, elementwise, row_accuracy, rows
from tests.reference.cases import BY_ID, CASES, Case

from .. import RECORDS

FILE = RECORDS / "errors.json"
DTYPES = ("float64", "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
FLOAT32_SAMPLES = 200_000
# The largest typical |x|: three standard deviations of a normalised input.
TYPICAL_LIMIT = 3

# Maps dtype, then library ("jact" or "jax.nn"), to [value measurement, gradient measurement], or to
# None if the function does not compile. A measurement has these keys:
#   worst: the maximum error, or None if a result is wrongly NaN or infinite.
#   ordinary: the maximum error for |x| <= TYPICAL_LIMIT. Absent for the softmax family.
#   at: the x of the maximum error. Absent for the softmax family.
#   gives: the result at that x. Present only if `worst` is None.
type ErrorsByDtype = dict[str, dict[str, list[dict] | None]]

# For each gated unit: its activation's case id, a call that reduces the unit to that activation,
# and the largest gate for which the reduction holds.
_GATES = {
    "clamped_swiglu": ("quick_gelu", lambda f, gate: f(gate, 0.0), 7),
    "gated": ("mish", lambda f, gate: f(gate, 1.0), math.inf),
    "geglu": ("gelu", lambda f, gate: f(gate, 1.0), math.inf),
    "geglu(approximate=False)": ("gelu(approximate=False)", lambda f, gate: f(gate, 1.0), math.inf),
    "glu": ("sigmoid", lambda f, gate: f(jnp.stack([jnp.ones_like(gate), gate]))[0], math.inf),
    "reglu": ("relu", lambda f, gate: f(gate, 1.0), math.inf),
    "situ_glu": ("capped_silu", lambda f, gate: f(gate, 1.0, value_cap=2.0**60), math.inf),
    "swiglu": ("silu", lambda f, gate: f(gate, 1.0), math.inf),
}


def _get_cases(name: str) -> list[Case]:
    """Returns the default case and its boolean variants, or [] if `name` is not measurable."""
    case = BY_ID[name]
    if not (case.kind in ("elementwise", "simplex") or name in _GATES) or "key" in case.kwargs:
        return []
    flag_variants = [c for c in CASES if any(isinstance(v, bool) for v in c.variant.values())]
    return [case, *(other for other in flag_variants if other.name == name)]


def _get_dtypes(case: Case) -> tuple[str, ...]:
    # The softmax family's reference is computed in float64, so it cannot measure float64.
    return DTYPES[1:4] if case.kind == "simplex" else DTYPES


def _reduce_to_elementwise(case: Case, function: Callable) -> tuple[Case, Callable, float]:
    """Returns the reference case, `function` as a scalar function, and its maximum input."""
    if case.id not in _GATES:
        return case, function, math.inf
    gate, call_with_gate, limit = _GATES[case.id]
    return BY_ID.get(gate, Case(gate)), functools.partial(call_with_gate, function), limit


def _round_significant(error: float) -> float | None:
    return float(f"{error:.3g}") if math.isfinite(error) else None


def _find_failing_input(
    case: Case, function: Callable, quantity_index: int, failing_inputs: np.ndarray
) -> dict:
    """Returns a failing input of small magnitude and few digits, and the result there."""
    smallest = sorted(failing_inputs.astype(float), key=abs)[:20]
    # 17 digits are exact, so at least one candidate fails.
    candidates = [float(f"{x:.{digits}g}") for digits in (3, 17) for x in smallest]
    candidates = [x for x in candidates if abs(x) <= float(jnp.finfo(failing_inputs.dtype).max)]
    x = np.array(candidates).astype(failing_inputs.dtype)
    index = np.isinf(
        accuracy.compute_elementwise_errors(case, function, x)[quantity_index]
    ).argmax()
    result = float(accuracy.compute_value_and_derivative(function, x)[quantity_index][index])
    return {"at": candidates[index], "gives": f"{result:.3g}"}


def _measure_case(case: Case, function: Callable, dtype) -> list[dict]:
    if case.kind == "simplex":
        return [
            {"worst": _round_significant(e)}
            for e in row_accuracy.measure_errors(case, function, dtype)
        ]
    case, function, limit = _reduce_to_elementwise(case, function)
    x = case.filter_to_domain(
        accuracy.generate_inputs(dtype, FLOAT32_SAMPLES if dtype == jnp.float32 else None)
    )
    x = x[x.astype(float) <= limit]
    x_float64, (low, high) = x.astype(float), case.domain
    is_typical = (abs(x_float64) <= TYPICAL_LIMIT) & (low < x_float64) & (x_float64 < high)
    measurements = []
    for quantity_index, errors in enumerate(accuracy.compute_elementwise_errors(case, function, x)):
        measurement = {
            "ordinary": _round_significant(errors[is_typical].max()),
            "worst": _round_significant(errors.max()),
            "at": _round_significant(x_float64[errors.argmax()]),
        }
        if len(failing := x[np.isinf(errors)]):
            measurement |= _find_failing_input(case, function, quantity_index, failing)
        measurements.append(measurement)
    return measurements


def measure_errors(name: str) -> dict[str, ErrorsByDtype]:
    def measure_libraries(case: Case, dtype: str) -> dict:
        by_library = {"jact": _measure_case(case, case.function, jnp.dtype(dtype))}
        if case.peer:
            try:
                by_library["jax.nn"] = _measure_case(case, case.peer, jnp.dtype(dtype))
            except jax.errors.JaxRuntimeError:  # Its exact GELU does not compile in float8.
                by_library["jax.nn"] = None
        return by_library

    return {
        c.id: {dtype: measure_libraries(c, dtype) for dtype in _get_dtypes(c)}
        for c in _get_cases(name)
    }


def compute_fingerprint(name: str) -> str:
    """Hashes the lowered programs, the reference and the method that determine the errors."""
    parts = [jax.__version__, FLOAT32_SAMPLES, TYPICAL_LIMIT, inspect.getsource(_measure_case)]
    for case in _get_cases(name):
        if case.kind == "simplex":
            parts += map(inspect.getsource, (row_accuracy, rows))
            scalar_function, shape = lambda x, f=case.function: (f(x) * x).sum(), (100,)
        else:
            reference_case, scalar_function, limit = _reduce_to_elementwise(case, case.function)
            parts += map(inspect.getsource, (accuracy, getattr(elementwise, reference_case.name)))
            parts += [reference_case.ill_conditioned, reference_case.domain, limit]
            shape = ()
        for dtype in _get_dtypes(case):
            with jax.enable_x64(dtype == "float64"):
                program = jax.jit(jax.vmap(jax.value_and_grad(scalar_function)))
                parts.append(program.lower(jax.ShapeDtypeStruct((200, *shape), dtype)).as_text())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@functools.cache
def load_record() -> dict:
    return json.loads(FILE.read_text())


@functools.cache
def get_errors(name: str) -> dict[str, ErrorsByDtype]:
    records = load_record()["functions"]
    return records[name]["cases"] if name in records else measure_errors(name)


def is_stale(name: str) -> bool:
    return load_record()["functions"].get(name, {}).get("fingerprint") != compute_fingerprint(name)


def describe_current_platform() -> str:
    return f"JAX {jax.__version__} on {platform.machine()} ({jax.default_backend()})"


def update_record(names: list[str]) -> None:
    if unknown := sorted(set(names) - set(ACTIVATIONS)):
        sys.exit(
            f"Unknown functions: {', '.join(unknown)}. Omit the names to update stale records."
        )
    functions = {n: record for n, record in load_record()["functions"].items() if n in ACTIVATIONS}
    for name in names or filter(is_stale, ACTIVATIONS):
        functions[name] = {"fingerprint": compute_fingerprint(name), "cases": measure_errors(name)}
        jax.clear_caches()
        print(name, flush=True)
    platform_name = describe_current_platform()
    lines = ",\n".join(f"{json.dumps(n)}: {json.dumps(functions[n])}" for n in sorted(functions))
    FILE.write_text(f'{{"platform": {json.dumps(platform_name)}, "functions": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    update_record(sys.argv[1:])
