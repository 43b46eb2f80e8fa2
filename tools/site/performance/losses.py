"""Where jact is behind: a row for each kind of cost, and then every such case."""

import math

from tools.benchmarks import report

from .. import markup
from . import tables

_MARGIN = 1.1


def _group_by_cost(run: dict) -> dict[str, tuple[list[dict], tables.Measure]]:
    """The cells and the measure of each kind of cost."""

    def cells(*suites: str) -> list[dict]:
        return [cell for suite in suites for cell in report.select_cells(run, suite)]

    calls = cells("functions", "rows", "shapes", "mapped", "interfaces", "eager")
    eager = [cell for cell in calls if cell["suite"] == "eager" and cell["mode"] == "eager"]
    kinds = {
        "A model's time": (cells("models"), report.compute_ratio),
        "A model's compile time": (cells("models"), report.compute_compile_ratio),
        "A model's scratch memory": (cells("models", "memory"), report.compute_memory_ratio),
        "One function's time, against JAX": (
            [c for c in calls if c not in eager],
            report.compute_ratio,
        ),
        "One function's time, against PyTorch": (cells("functions"), report.compute_torch_ratio),
        "A drop-in's time without `jit`": (eager, report.compute_ratio),
    }
    measured = {
        title: ([cell for cell in group if not math.isnan(measure(cell))], measure)
        for title, (group, measure) in kinds.items()
    }
    return {title: kind for title, kind in measured.items() if kind[0]}


def _select_losses(cells: list[dict], measure: tables.Measure) -> list[dict]:
    return sorted((cell for cell in cells if measure(cell) < 1 / _MARGIN), key=measure)


def _format_case(cell: dict) -> str:
    return tables.format_name(cell, "case", "dtype", "mode", "shape")


def render_overview(run: dict) -> str:
    rows = []
    for title, (cells, measure) in _group_by_cost(run).items():
        worst = min(cells, key=measure)
        count = f"{len(_select_losses(cells, measure))} of {len(cells)}"
        rows.append([title, count, report.format_ratio(measure(worst)), _format_case(worst)])
    header = ("Cost", f"Cases where jact's is over {_MARGIN - 1:.0%} higher")
    return markup.render_table(
        (*header, tables.format_heading("Lowest ratio", "other"), "Where"), rows
    )


def render_section(run: dict) -> str:
    lists = [
        markup.render_table(
            (title, tables.format_heading("Ratio", "other")),
            ([_format_case(cell), report.format_ratio(kind[1](cell))] for cell in losses),
        )
        for title, kind in _group_by_cost(run).items()
        if (losses := _select_losses(*kind))
    ]
    details = markup.render_details("Every such case", markup.join_blocks(*lists)) if lists else ""
    return markup.join_blocks(render_overview(run), details) if _group_by_cost(run) else ""
