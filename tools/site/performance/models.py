"""Whole models: their means, a chart of their times and a table of all their costs."""

import functools
import math

from tools.benchmarks import report

from .. import markup
from . import tables

COSTS = {
    tables.format_heading("Time"): report.compute_ratio,
    "Limit of time,<br>`jax.nn` ÷&nbsp;free": functools.partial(
        report.compute_ratio, bottom="free"
    ),
    tables.format_heading("Scratch memory"): report.compute_memory_ratio,
    tables.format_heading("Compile time"): report.compute_compile_ratio,
}


def render_means(run: dict) -> str:
    groups = {"All models": report.select_cells(run, "models"), **report.group_models(run)}
    counted = {f"{title} ({len(cells)})": cells for title, cells in groups.items()}
    return tables.render_means("Geometric mean", counted, COSTS)


def render_section(run: dict) -> str:
    if not (cells := report.select_cells(run, "models")):
        return ""
    each = {tables.format_name(cell, "case", "dtype"): [cell] for cell in cells}
    return markup.join_blocks(
        render_means(run),
        _render_chart(report.group_models(run)),
        markup.render_details(
            "Each model's time, memory and compile time", tables.render_means("Model", each, COSTS)
        ),
    )


def _render_chart(groups: dict[str, list[dict]]) -> str:
    """Bars from 1 on a log scale. It is HTML, so that its labels keep their size on a phone."""
    logs = [math.log2(report.compute_ratio(cell)) for cells in groups.values() for cell in cells]
    low, high = math.floor(min(*logs, 0)), math.ceil(max(*logs, 1))

    def format_percent(log: float) -> str:
        return f"{100 * (log - low) / (high - low):.2f}%"

    def render_row(label: str, track: str, figure: str = "") -> str:
        return f'<div><span>{label}</span><span class="track">{track}</span><b>{figure}</b></div>'

    def render_bar(cell: dict) -> str:
        log = math.log2(ratio := report.compute_ratio(cell))
        start, end = sorted((0, log))
        style = f"left: {format_percent(start)}; width: {format_percent(low + end - start)}"
        track = f'<i class="{"ahead" if log >= 0 else "behind"}" style="{style}"></i>'
        return render_row(
            tables.format_name(cell, "case", "dtype"), track, report.format_ratio(ratio)
        )

    ticks = (
        f'<small style="left: {format_percent(k)}">{2.0**k:g}</small>' for k in range(low, high + 1)
    )
    axis, body = "".join(ticks), ""
    for title, cells in groups.items():
        bars = "".join(map(render_bar, sorted(cells, key=report.compute_ratio, reverse=True)))
        body += f"<section>{render_row(title, axis)}{bars}</section>"
    caption = "<figcaption>Time of one step, jax.nn ÷ jact, on a log scale</figcaption>"
    style = f"--octaves: {high - low}; --one: {format_percent(0)}"
    return f'<figure class="bars" style="{style}">{caption}{body}</figure>'
