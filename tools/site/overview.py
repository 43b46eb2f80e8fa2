"""The gallery, the comparison table and the explorer's list of functions."""

import math

from jact._core.registry import ACTIVATIONS
from tests.reference.cases import BY_ID
from tools.benchmarks import report

from . import error_tables, errors, facts, markup, speed, views
from .function_page import FunctionPage

# Families in reading order. An unlisted family comes last, titled with its module's name.
_FAMILIES = {
    "rectifiers": "Rectifiers",
    "self_gated": "Self-gated",
    "exponential_units": "Exponential units",
    "sigmoids": "Sigmoids",
    "softplus": "Softplus family",
    "clipped": "Clipped",
    "shrinks": "Thresholds and shrinks",
    "periodic": "Periodic",
    "logarithms": "Logarithms and inverses",
    "gated": "Gated units",
    "reshaping": "Reshaping",
    "softmax": "Softmax family",
    "sparse": "Sparse probabilities",
    "losses": "Losses",
}


_NOT_APPLICABLE = "–"
# sortable.js sorts a cell last if its `data-order` is the dash.
_NOT_MEASURED = f'<span data-order="{_NOT_APPLICABLE}">not measured</span>'


def group_by_family() -> dict[str, list[str]]:
    """Returns the function names by family title."""
    grouped = {title: [] for title in _FAMILIES.values()}
    for name, activation in ACTIVATIONS.items():
        title = _FAMILIES.get(activation.family, activation.family.replace("_", " ").capitalize())
        grouped.setdefault(title, []).append(name)
    return {title: names for title, names in grouped.items() if names}


def render_gallery(function_pages: dict[str, FunctionPage]) -> str:
    def render_tile(page: FunctionPage) -> str:
        tooltip = markup.escape_text(page.summary.replace("`", ""))
        label = page.name.replace("_", "_<wbr>")
        return f'<a href="functions/{page.name}/" title="{tooltip}">{page.thumbnail}{label}</a>'

    def render_family(title: str, names: list[str]) -> str:
        tiles = "".join(render_tile(function_pages[name]) for name in names)
        return f'<section><h2>{title}</h2><div class="gallery">{tiles}</div></section>'

    sections = "".join(render_family(*family) for family in group_by_family().items())
    return f'<div class="families">{sections}</div>'


def render_comparison(function_pages: dict[str, FunctionPage]) -> str:
    header = ("Function", "Family", "Range", "Monotonic", "Zero-centred", "Saturates")
    header += ("Smoothness", "Value, ULP", "Gradient, ULP", "Time, ns")
    rows = [
        [
            f"[{name}]({name}.md)",
            family,
            *_format_properties(function_pages[name]),
            *_format_measurements(name),
        ]
        for family, names in group_by_family().items()
        for name in names
    ]
    return markup.join_blocks(
        markup.render_div("sortable", markup.render_table(header, rows)),
        markup.render_note(
            "The errors are the maximum in float32, in units in the last place (ULP). The time is "
            "per float32 element, for the forward and backward passes together, "
            f"on {speed.describe_platform(report.load_runs()[0])}."
        ),
    )


def _format_properties(page: FunctionPage) -> list[str]:
    if (properties := page.facts) is None:
        return [_NOT_APPLICABLE] * 5
    monotonic, centred = (
        "Yes" if x else "No" for x in (properties.monotonic, properties.zero_centred)
    )
    if math.isnan(properties.mean):
        centred = _NOT_APPLICABLE
    is_curve = ACTIVATIONS[page.name].kind == "elementwise"
    smoothness = f'<span data-order="{properties.continuity}">{properties.smoothness}</span>'
    return [
        properties.range if facts.curve_covers_range(page.name) else _NOT_APPLICABLE,
        *((monotonic, centred, properties.saturates) if is_curve else [_NOT_APPLICABLE] * 3),
        smoothness + _format_assumptions(page.name) * bool(BY_ID[page.name].function.args),
    ]


def _format_measurements(name: str) -> list[str]:
    if by_dtype := errors.get_errors(name).get(name):
        error_cells = [error_tables.format_ulp(m["worst"]) for m in by_dtype["float32"]["jact"]]
    elif name in error_tables.EXACT_FUNCTIONS:
        error_cells = [error_tables.format_ulp(0)] * 2
    else:
        error_cells = [_NOT_MEASURED] * 2
    time = speed.get_time_per_element(name)
    time_cell = _NOT_MEASURED if math.isnan(time) else f"{time:.2f}{_format_assumptions(name)}"
    return [*error_cells, time_cell]


def _format_assumptions(name: str) -> str:
    """Returns a label for the arguments that a cell's value strongly depends on."""
    arguments = [function.__name__ for function in BY_ID[name].function.args]
    arguments += ["no key"] * views.omits_key(name)
    return f" <small>with {markup.join_with_and(arguments)}</small>" if arguments else ""


def render_options() -> str:
    groups = ""
    for title, names in group_by_family().items():
        elementwise_names = [name for name in names if ACTIVATIONS[name].kind == "elementwise"]
        items = "".join(f"<option>{name}</option>" for name in elementwise_names)
        groups += f'<optgroup label="{title}">{items}</optgroup>' if elementwise_names else ""
    return groups
