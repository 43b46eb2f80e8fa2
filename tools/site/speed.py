"""Timings from the benchmark's results file."""

import math

from tests.reference.cases import DROP_INS
from tools.benchmarks import report

from . import markup, views

_MODES = {"forward": "forward", "backward": "forward and backward"}


def _select_cells(run: dict, name: str) -> list[dict]:
    return report.select_cells(run, "functions", name=[name])


def format_title(run: dict) -> str:
    return run["backend"].upper()


def describe_platform(run: dict) -> str:
    return markup.escape_text(
        f"{run['hardware']} ({run['backend']}), JAX {run['jax']}, {run['date']}"
    )


def get_time_per_element(name: str) -> float:
    """Returns the CPU's nanoseconds per float32 element with the backward pass, or NaN."""
    for cell in _select_cells(report.load_runs()[0], name):
        if (cell["case"], cell["dtype"], cell["mode"]) == (name, "float32", "backward"):
            return 1000 * cell["microseconds"]["jact"] / math.prod(cell["shape"])
    return math.nan


def render_section(name: str) -> str:
    runs = (run for run in report.load_runs() if _select_cells(run, name))
    tables = {format_title(run): _render_table(run, name) for run in runs}
    return markup.render_tabs(tables) if tables else "Not measured."


def _render_table(run: dict, name: str) -> str:
    cells = _select_cells(run, name)
    titles = {"jact": "jact", "jax.nn": "jax.nn" if name in DROP_INS else "plain JAX"}
    titles["torch"] = "PyTorch"
    libraries = [key for key in titles if any(key in cell["microseconds"] for cell in cells)]
    has_variants = len({cell["case"] for cell in cells}) > 1
    rows = [
        [
            markup.escape_text(
                ", ".join([cell["case"]] * has_variants + [cell["dtype"], _MODES[cell["mode"]]])
            ),
            *(_format_time(cell["microseconds"].get(key)) for key in libraries),
        ]
        for cell in cells
    ]
    shapes = " or ".join(sorted({" × ".join(map(str, cell["shape"])) for cell in cells}))
    return markup.join_blocks(
        markup.render_table(["Microseconds", *map(titles.get, libraries)], rows),
        markup.render_note(
            f"For an input of {shapes}, on {describe_platform(run)}. "
            f"{views.describe_assumptions(name)} [Performance](../performance.md) gives the method."
        ),
    )


def _format_time(microseconds: float | None) -> str:
    return "not measured" if microseconds is None else f"{microseconds:,.0f}"
