"""Renders the recorded errors as tables, for the function pages and the accuracy page."""

import json
import math
import statistics

import jax.numpy as jnp

from jact._core.registry import ACTIVATIONS
from tests.reference import accuracy
from tests.reference.cases import BY_ID
from tools.benchmarks import report

from .. import RECORDS
from . import errors, examples, markup, speed, views

LOGITS = RECORDS / "smollm2.json"
_QUANTITIES = ("value", "gradient")
_TYPICAL_RANGE = f"x&nbsp;within ±{errors.TYPICAL_LIMIT}"
_ELEMENTWISE_METHOD = (
    "Each figure is the maximum error in units in the last place (ULP), apart from "
    "[two allowances](../accuracy.md#error-bounds). The inputs are every value of the 8-bit and "
    f"16-bit dtypes, {errors.FLOAT32_SAMPLES:,} random float32 values and a random float64 sample."
)
_GATED_METHOD = f"{_ELEMENTWISE_METHOD} They are used as the gate, with a constant value input."
_METHODS = {
    "elementwise": _ELEMENTWISE_METHOD,
    "simplex": (
        "Each figure is the maximum error in units in the last place (ULP) of "
        "[the row's largest term](../accuracy.md#softmax-and-its-family). The inputs are random "
        "rows, from nearly uniform to nearly one-hot."
    ),
}
# These only select among their inputs, so they have no rounding error to measure.
EXACT_FUNCTIONS = ("crelu", "maxout", "split_gate")
_UNMEASURED = {
    **dict.fromkeys(EXACT_FUNCTIONS, "It only selects among its inputs, so it is exact."),
    "entmax_loss": (
        "Not measured separately. Its gradient is [entmax](entmax.md) minus the target, so it has "
        "the error of `entmax`."
    ),
    "gumbel_softmax": (
        "Not measured separately. It is [softmax](softmax.md) of the logits plus random noise."
    ),
}


def format_ulp(error: float) -> str:
    if error >= 1e4:
        mantissa, exponent = f"{error:.0e}".split("e")
        return f"{mantissa}×10<sup>{int(exponent)}</sup>"
    return f"{error:.1f}" if error < 100 else f"{error:.0f}"


def _get_error(measurement: dict, span: str) -> float:
    return math.inf if measurement[span] is None else measurement[span]


def _describe_platform() -> str:
    platform = markup.escape_text(errors.load_record()["platform"])
    return f"Measured on arrays under `jit`, with {platform}."


def render_section(name: str) -> str:
    if not errors.get_errors(name):
        return _UNMEASURED.get(name, "Not measured.")
    method = _METHODS.get(BY_ID[name].kind, _GATED_METHOD)
    tables = markup.render_tabs(
        {case: _render_table(by_dtype) for case, by_dtype in errors.get_errors(name).items()}
    )
    sentences = [
        f"{method} A correctly rounded result has an error of at most 0.5.",
        "A figure in bold exceeds jact's error bound." * ("poor" in tables),
        views.describe_assumptions(name),
        _describe_platform(),
    ]
    return markup.join_blocks(tables, markup.render_note(" ".join(filter(None, sentences))))


def _render_table(by_dtype: errors.ErrorsByDtype) -> str:
    libraries = by_dtype["float32"]
    spans = {"ordinary": _TYPICAL_RANGE, "worst": "any&nbsp;x"}
    columns = [(s, library) for s in spans if s in libraries["jact"][0] for library in libraries]
    header = [
        f"{library},<br>{spans[s]}" if columns[0][0] == "ordinary" else library
        for s, library in columns
    ]
    rows = (
        [
            f"{dtype} {title}",
            *(_render_cell(dtype, by_dtype[dtype], index, *column) for column in columns),
        ]
        for dtype in by_dtype
        for index, title in enumerate(_QUANTITIES)
    )
    return markup.render_table(["Error in ULP", *header], rows)


def _render_cell(dtype: str, libraries: dict, quantity_index: int, span: str, library: str) -> str:
    if libraries[library] is None:
        return '<span class="poor">does not compile</span>'
    measurement = libraries[library][quantity_index]
    error = measurement[span]
    bound = max(
        accuracy.get_ulp_bounds(jnp.dtype(dtype))[quantity_index],
        libraries["jact"][quantity_index][span] or 0,
    )
    if error is not None and error <= bound:
        return format_ulp(error)
    text = (
        f"gives {markup.format_number(float(measurement['gives']))}"
        if error is None
        else format_ulp(error)
    )
    text = f'<span class="poor">{text}</span>'
    if error is None or (span == "worst" and "at" in measurement):
        position = str(measurement["at"]).removesuffix(".0").replace("-", "−")
        text += f' <small class="nowrap">{"at" if error is None else "near"} x = {position}</small>'
    return text


def _get_elementwise_records(dtype: str) -> list[dict]:
    names = (name for name, activation in ACTIVATIONS.items() if activation.kind == "elementwise")
    return [by_dtype[dtype] for name in names for by_dtype in errors.get_errors(name).values()]


def render_worst_errors() -> str:
    """Renders the maximum error of any elementwise function, on each recorded platform."""
    rows = []
    for dtype in errors.DTYPES:
        measurements = [libraries["jact"] for libraries in _get_elementwise_records(dtype)]
        maxima = (max(pair[index]["worst"] for pair in measurements) for index in (0, 1))
        rows.append([dtype, *(f"{error:.2f}" for error in maxima)])
    for run in report.load_runs():
        cells = report.select_cells(run, "accuracy") if run["backend"] != "cpu" else []
        for dtype in dict.fromkeys(cell["dtype"] for cell in cells):
            measurements = [cell["ulp"] for cell in cells if cell["dtype"] == dtype]
            maxima = (
                f"{max(ulp[quantity] for ulp in measurements):.2f}" for quantity in _QUANTITIES
            )
            rows.append([f"{dtype} on {speed.describe_platform(run)}", *maxima])
    table = markup.render_table(("dtype", "Value, ULP", "Gradient, ULP"), rows)
    return markup.join_blocks(table, markup.render_note(_describe_platform()))


def render_jax_nn_comparison() -> str:
    """Renders each library's median error, and how many of its functions exceed the bounds."""
    rows = []
    for dtype in errors.DTYPES[1:4]:
        pairs = [
            libraries for libraries in _get_elementwise_records(dtype) if "jax.nn" in libraries
        ]
        for index, bound in enumerate(accuracy.get_ulp_bounds(jnp.dtype(dtype))):
            measurements = [
                [libraries[library][index] for libraries in pairs] for library in ("jact", "jax.nn")
            ]
            medians = (
                statistics.median(_get_error(f, "ordinary") for f in group)
                for group in measurements
            )
            exceeding_counts = (
                sum(_get_error(f, "worst") > bound for f in group) for group in measurements
            )
            counts = (f"{count} of {len(pairs)}" for count in exceeding_counts)
            rows.append([f"{dtype} {_QUANTITIES[index]}", *map(format_ulp, medians), *counts])
    columns = (f"median ULP, {_TYPICAL_RANGE}", "functions over the bound, any x")
    header = (f"{library},<br>{column}" for column in columns for library in ("jact", "jax.nn"))
    table = markup.render_table(("Elementwise drop-ins", *header), rows)
    return markup.join_blocks(table, markup.render_note(_describe_platform()))


def render_logit_errors() -> str:
    """Renders the error of SmolLM2's bfloat16 logits against float32, with each library."""
    record = json.loads(LOGITS.read_text())
    results = record["bfloat16"]
    by_text = [results[library]["rms error by text"] for library in ("jact", "jax.nn")]
    closer_count = sum(
        jact_error < jax_nn_error for jact_error, jax_nn_error in zip(*by_text, strict=True)
    )
    rows = (
        [library, f"{result['rms error']:.2f}", f"{result['same top token']} of {record['tokens']}"]
        for library, result in results.items()
    )
    is_closer = closer_count == record["texts"]
    return markup.join_blocks(
        f"On {markup.escape_text(record['model'])} in bfloat16, the logits were "
        f"{'closer' if is_closer else 'no closer'} to the float32 logits with jact than with "
        f"`jax.nn`. jact had the smaller error on {closer_count} of {record['texts']} short texts.",
        markup.render_table(("Library", "RMS error of the logits", "Same top token"), rows),
        markup.render_note(
            f"Recorded with JAX {record['jax']} ({record['platform']}). "
            + examples.describe_command("examples/smollm2.py", examples.LANGUAGE_MODEL_PACKAGES)
        ),
    )
