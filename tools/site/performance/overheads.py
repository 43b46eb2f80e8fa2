"""What `swap` and the diagnostics cost, against the same model with jact and without them."""

import functools

from tools.benchmarks import report

from .. import markup
from . import tables

_UNITS = {"Time": "", "Scratch memory": "bytes", "Compile time": "compile seconds"}


def _make_cost_columns(baseline_title: str, contender: str) -> dict[str, tables.Measure]:
    """Returns a column for each cost: the plain jact model's divided by the contender's."""
    return {
        f"{title},<br>{baseline_title} ÷&nbsp;`{contender}`": functools.partial(
            report.compute_ratio, top="jact", bottom=contender, unit=unit
        )
        for title, unit in _UNITS.items()
    }


def render_swap(run: dict) -> str:
    cells = [cell for cell in report.select_cells(run, "models") if "swap" in cell["microseconds"]]
    costs = _make_cost_columns("by hand", "swap")
    groups = {
        "Models that `jax.nn` has every function for": [c for c in cells if not c["beyond jax.nn"]],
        "Models with `sine`, `soft_cap` or a sharp `softplus`": [
            c for c in cells if c["beyond jax.nn"]
        ],
    }
    means = {f"{title} ({len(group)})": group for title, group in groups.items() if group}
    each = {tables.format_name(cell, "case", "dtype"): [cell] for cell in cells}
    details = markup.render_details(
        "Each model under swap", tables.render_means("Model", each, costs)
    )
    return (
        markup.join_blocks(tables.render_means("Geometric mean", means, costs), details)
        if cells
        else ""
    )


def render_recompute(run: dict) -> str:
    cells = [cell for cell in report.select_cells(run, "models") if "recompute" in cell["bytes"]]
    costs = _make_cost_columns("default", "recompute")
    means = tables.render_means("Geometric mean", {f"Training steps ({len(cells)})": cells}, costs)
    each = tables.render_means(
        "Model", {tables.format_name(c, "case", "dtype"): [c] for c in cells}, costs
    )
    details = markup.render_details("Each model with recompute", each)
    return markup.join_blocks(means, details) if cells else ""


def render_diagnostics(run: dict) -> str:
    rows = [
        [
            f"`{tool}`",
            tables.format_name(cell, "case", "dtype"),
            f"{cell['microseconds']['jact'] / 1000:.3g}",
            f"{report.compute_ratio(cell, tool, 'jact') - 1:+.0%}",
        ]
        for cell in report.select_cells(run, "watch")
        for tool in cell["microseconds"].keys() - {"jact"}
    ]
    return markup.render_table(("Tool", "Model", "Step in ms", "Added time"), rows) if rows else ""
