"""The times of single functions, and of the tools."""

from tools.benchmarks import report

from .. import markup
from . import tables

_JAX, _TORCH = tables.format_heading("Time", "JAX"), tables.format_heading("Time", "PyTorch")
_CASE, _PASS = ("case",), ("dtype", "mode")


def render_section(run: dict) -> str:
    if not (groups := report.group_kernels(run)):
        return ""

    def render_suite(suite: str, row_keys: tuple, column_keys: tuple, corner: str = _JAX) -> str:
        measure = report.compute_ratio if corner == _JAX else report.compute_torch_ratio
        return tables.render_grid(
            corner, report.select_cells(run, suite), row_keys, column_keys, measure
        )

    shaped = ("case", "shape")
    lists = {
        "Each function, against JAX": render_suite("functions", _CASE, _PASS),
        "Each function, against PyTorch": render_suite("functions", _CASE, _PASS, _TORCH),
        "Softmaxes, gated units and an array parameter": render_suite("rows", shaped, _PASS),
        "The sparse maps, against PyTorch's entmax package and Optax's projection": (
            markup.join_blocks(
                render_suite("sparse", shaped, _PASS, _TORCH), render_suite("sparse", shaped, _PASS)
            )
        ),
        "Other sizes, shapes and dtypes": render_suite("shapes", ("shape", *_PASS), _CASE),
        "Under vmap": render_suite("mapped", _CASE, ("dtype", "shape")),
        "Without jit": render_suite("eager", _CASE, ("dtype", "shape")),
        "SiLU in bfloat16 through each interface": render_suite(
            "interfaces", ("mode",), ("shape",)
        ),
    }
    measures = {_JAX: report.compute_ratio, _TORCH: report.compute_torch_ratio}
    return markup.join_blocks(
        tables.render_means("Geometric mean", groups, measures),
        *(markup.render_details(title, table) for title, table in lists.items() if table),
    )


def render_floor(run: dict) -> str:
    """Each elementwise function's time as a multiple of the time of `x * 1.5`."""
    if not (cells := report.select_cells(run, "floor")):
        return ""

    def compute_multiple(cell: dict, library: str = "jact") -> float:
        return report.compute_ratio(cell, library, "floor")

    rows = []
    for dtype in dict.fromkeys(cell["dtype"] for cell in cells):
        group = [cell for cell in cells if cell["dtype"] == dtype]
        worst = max(group, key=compute_multiple)
        peer_mean = report.compute_mean(group, lambda cell: compute_multiple(cell, "jax.nn"))
        rows.append(
            [
                dtype,
                *map(
                    report.format_ratio, (report.compute_mean(group, compute_multiple), peer_mean)
                ),
                f"{sum(compute_multiple(cell) <= 1.1 for cell in group)} of {len(group)}",
                f"{compute_multiple(worst):.2f} ({tables.format_name(worst, 'case')})",
            ]
        )
    header = ("Time ÷ floor", "jact,<br>mean", "JAX,<br>mean", "jact within 10%", "jact's slowest")
    each = tables.render_grid("Time, jact ÷ floor", cells, _CASE, ("dtype",), compute_multiple)
    return markup.join_blocks(
        markup.render_table(header, rows), markup.render_details("Each function", each)
    )


def render_tools(run: dict) -> str:
    def format_milliseconds(cell: dict) -> str:
        time = cell["microseconds"]["jact"] / 1000
        return f"{time:.3g}" if time < 100 else f"{time:,.0f}"

    rows = [
        [tables.format_name(cell, "case"), format_milliseconds(cell)]
        for cell in report.select_cells(run, "tools")
    ]
    table = markup.render_table(("Call", "Milliseconds"), rows)
    return markup.render_details("The time of the import and of each tool", table) if rows else ""
