"""Tables of the benchmark's ratios."""

import math
from collections.abc import Callable

from tools.benchmarks import report

from .. import markup

type Measure = Callable[[dict], float]


def format_name(cell: dict, *keys: str) -> str:
    return markup.escape_text(report.format_label(cell, *keys))


def format_heading(what: str, peer: str = "`jax.nn`") -> str:
    """A column's heading, which says which way its ratio points."""
    return f"{what},<br>{peer} ÷&nbsp;jact"


def render_means(first: str, rows: dict[str, list[dict]], measures: dict[str, Measure]) -> str:
    """A table with a row for each group of cells, and a column for each recorded measure."""
    cells = [cell for group in rows.values() for cell in group]
    measures = {
        name: m for name, m in measures.items() if not math.isnan(report.compute_mean(cells, m))
    }
    body = (
        [
            title,
            *(
                report.format_ratio(report.compute_mean(cells, measure))
                for measure in measures.values()
            ),
        ]
        for title, cells in rows.items()
    )
    return markup.render_table([first, *measures], body)


def render_grid(
    corner: str,
    cells: list[dict],
    row_keys: tuple[str, ...],
    column_keys: tuple[str, ...],
    measure: Measure = report.compute_ratio,
) -> str:
    """One ratio for each cell that has it, or nothing if none has."""
    rows: dict[str, dict[str, str]] = {}
    for cell in cells:
        if not math.isnan(measure(cell)):
            row = rows.setdefault(format_name(cell, *row_keys), {})
            row[format_name(cell, *column_keys)] = report.format_ratio(measure(cell))
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    body = ([title, *(row.get(column, "–") for column in columns)] for title, row in rows.items())
    return markup.render_table([corner, *columns], body) if rows else ""
